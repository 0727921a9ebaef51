"""Opening files, and handing each to the reader of its kind."""

import gzip
import io
import os
import re
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import IO, Any

from sketchcf.events import ReadingClock
from stream.errors import StreamError
from stream.input.decoded import Decoded
from stream.input.files.blocks import Block, read_blocks
from stream.input.files.settings import FileSettings
from stream.input.formats.settings import REGISTRY_FORMATS, FormatSettings
from stream.observability.logs import printable

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_UNREAD_KINDS = {
    b"PK\x03\x04": "it is a zip archive or a workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "it is an Excel workbook; save it as CSV",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd; pipe it through zstdcat",
    b"\xfd7zX": "it is compressed with xz; pipe it through xzcat",
    b"BZh9": "it is compressed with bzip2; pipe it through bzcat",
    b"Obj\x01": "it is an Avro container; convert it to Parquet or JSON Lines",
}
_JSON_START = re.compile(r'\s*(\[\s*\]|(\[\s*)?\{\s*["}])')


def read_all(
    paths: Sequence[str], formats: FormatSettings, files: FileSettings
) -> Iterator[tuple[str, Decoded]]:
    if formats.format in REGISTRY_FORMATS:
        raise StreamError(f"--format {formats.format} is for topics; files are text, JSON Lines or Parquet")
    for path in paths:  # a mistyped name is found before anything is applied
        with _naming(path):
            if path != "-" and stat.S_ISDIR(os.stat(path).st_mode):
                raise StreamError("it is a directory; name the files in it")
    clock = ReadingClock()
    for path in paths:
        name = "<stdin>" if path == "-" else str(path)
        with _naming(name), ExitStack() as opened:
            source: Any = sys.stdin.buffer if path == "-" else opened.enter_context(open(path, "rb"))
            advance = opened.enter_context(_progress(name))
            size = os.fstat(source.fileno()).st_size if path != "-" and source.seekable() else 0
            rows = 0
            for batch, share in _read(source, opened, formats, files, clock):
                rows += batch.events.size
                advance(rows, source.tell() / size if share is None and size else share)
                yield name, batch


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise StreamError(f"cannot read {name}: its gzip data is damaged or cut short ({error})") from None
    except OSError as error:
        raise StreamError(f"cannot read {name}: {error.strerror or error}") from None
    except StreamError as error:
        raise StreamError(f"cannot read {name}: {error}") from None


def _read(
    source: Any, opened: ExitStack, formats: FormatSettings, files: FileSettings, clock: ReadingClock
) -> Iterator[tuple[Decoded, float | None]]:
    """Batches, each with the share of the file that is done if its position does not tell that."""
    content, start = _peek(source, opened)
    zipped = start.startswith(_GZIP)
    if zipped:
        content, start = _peek(gzip.GzipFile(fileobj=content), opened)
    if start in _UNREAD_KINDS:
        raise StreamError(_UNREAD_KINDS[start])
    if start == _PARQUET:
        from stream.input.files.parquet import read_parquet

        if zipped or not content.seekable():  # Parquet is read from its end
            copy = opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(content, copy)
            content = copy
        yield from read_parquet(content, formats, files, clock)
        return
    blocks = read_blocks(content, files.encoding)
    first = next((block for block in blocks if not block.text.isspace()), None)
    if first is None:
        return
    if formats.format == "debezium" or _is_json(first):
        from stream.input.files.json_lines import read_json as read_text
    else:
        from stream.input.files.delimited import read_delimited as read_text
    for batch in read_text(chain([first], blocks), formats, files, clock):
        yield batch, None


def _is_json(start: Block) -> bool:
    """By the first line, or by most of the first lines if that one is damaged."""
    lines = [line for line in start.head(20) if line.strip()]
    return (
        bool(_JSON_START.match(start.text))
        or 2 * sum(line.startswith('{"') for line in lines) >= len(lines) > 0
    )


def _peek(source: Any, opened: ExitStack) -> tuple[IO[bytes], bytes]:
    """The whole of a stream, and its first four bytes."""
    content = io.BufferedReader(source)
    opened.callback(content.detach)  # or it would close standard input
    return content, content.peek(4)[:4]


@contextmanager
def _progress(name: str) -> Iterator[Callable[[int, float | None], None]]:
    """On a terminal, a bar to tell the events read and the share of the file that is done."""
    if not sys.stderr.isatty():
        yield lambda rows, share: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    label, count = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[rows]:,} events")
    parts = label, BarColumn(), count, TimeElapsedColumn()
    # Standard output may be the command's data, and must not be drawn above the bar.
    with Progress(*parts, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(printable(name), total=None, rows=0)
        yield lambda rows, share: progress.update(task, total=share and 1, completed=share, rows=rows)
