"""A text file as blocks of whole lines."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple

from stream.errors import StreamError
from stream.input.formats.settings import MAX_RECORD_BYTES

BLOCK_CHARACTERS = 16 * 2**20
# A rejected row takes some hundred bytes, however short it is.
BLOCK_LINES = 2**18
# Bytes that are not text survive as lone surrogates, so that only their own rows are rejected.
UNDECODABLE = "surrogateescape"


class Block(NamedTuple):
    line: int  # the number of its first line
    text: str  # every line ends with a line feed

    def head(self, count: int) -> list[str]:
        """The first lines."""
        return self.text.split("\n", count)[:-1]


def _read_block(text: IO[str]) -> str:
    pieces, size, lines = [], 0, 0
    while lines < BLOCK_LINES and (piece := text.read(min(BLOCK_LINES // 2, BLOCK_CHARACTERS - size))):
        pieces.append(piece)
        size, lines = size + len(piece), lines + piece.count("\n")
    return "".join(pieces)


def read_blocks(content: IO[bytes], encoding: str) -> Iterator[Block]:
    """A line over the size limit is cut short, but stays over the limit."""
    text = io.TextIOWrapper(content, encoding, UNDECODABLE)
    not_text = StreamError(
        f"it is not {encoding.removesuffix('-sig')} text; give its --encoding, such as utf-16"
    )
    line = 1
    try:
        while block := _read_block(text):
            if line == 1 and "\0" in block[:8]:
                raise not_text
            if not block.endswith("\n"):
                rest = text.readline(MAX_RECORD_BYTES + 1)
                block += rest.removesuffix("\n") + "\n"
                while rest and not rest.endswith("\n"):
                    rest = text.readline(MAX_RECORD_BYTES)
            yield Block(line, block)
            line += block.count("\n")
    except UnicodeError:
        raise not_text from None
    finally:
        with suppress(ValueError):  # the caller may be done with it already
            text.detach()  # the stream is the caller's to close
