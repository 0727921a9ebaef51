"""Results on standard output, as a table or as JSON."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import click
import msgspec

from stream.cli.options import option
from stream.observability.logs import printable

json_option = option("--json", "as_json", is_flag=True, help="Print JSON in place of a table.")


def print_json(value: Any) -> None:
    click.echo(msgspec.json.encode(value))


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else printable(value)


def _width(text: str) -> int:
    """Columns on a terminal."""
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(char) in "WF") - bool(unicodedata.combining(char)) for char in text
    )


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Plain text that is never wrapped or cut, so IDs can be copied. Numbers are aligned right."""
    rows = list(rows)
    columns = []
    for heading, *values in zip(headings, *rows, strict=True):
        cells = [heading, *map(cell, values)]
        width, is_text = max(map(_width, cells)), any(isinstance(value, str | bool) for value in values)
        padded = ((text, " " * (width - _width(text))) for text in cells)
        columns.append([text + padding if is_text else padding + text for text, padding in padded])
    top, *lines = ("  ".join(line).rstrip() for line in zip(*columns, strict=True))
    click.echo("\n".join([click.style(top, bold=True), *lines]))
