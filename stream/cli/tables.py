"""Results on standard output, as a table or as JSON."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click
import msgspec
from rich.cells import cell_len

from stream.cli.options import option
from stream.observability.logs import printable

json_option = option("--json", "as_json", is_flag=True, help="Print JSON in place of a table.")


def print_json(value: Any) -> None:
    click.echo(msgspec.json.encode(value))


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, tuple):
        return ", ".join(map(printable, value))
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else printable(value)


def print_structs(rows: Sequence[msgspec.Struct]) -> None:
    """A column for each field that is not empty in all rows."""
    fields = [name for name in rows[0].__struct_fields__ if any(getattr(row, name) != () for row in rows)]
    print_table(fields, ([getattr(row, name) for name in fields] for row in rows))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Plain text that is never wrapped or cut, so IDs can be copied. Numbers are aligned right."""
    rows = list(rows)
    columns = []
    for heading, *values in zip(headings, *rows, strict=True):
        cells = [heading, *map(cell, values)]
        width, is_text = (
            max(map(cell_len, cells)),
            any(isinstance(value, str | bool | tuple | datetime) for value in values),
        )
        padded = ((text, " " * (width - cell_len(text))) for text in cells)
        columns.append([text + padding if is_text else padding + text for text, padding in padded])
    top, *lines = ("  ".join(line).rstrip() for line in zip(*columns, strict=True))
    click.echo("\n".join([click.style(top, bold=True), *lines]))
