"""Records of a topic, in any format, turned into checked events."""

from typing import TYPE_CHECKING

from stream.input.formats.settings import FormatSettings

if TYPE_CHECKING:
    from stream.input.decoded import Decoder

__all__ = ["FormatSettings", "make_decoder"]


def make_decoder(settings: FormatSettings) -> Decoder:
    # Imported late, so that reading the settings loads neither Numba nor the registry's client.
    from stream.input.formats.debezium import DebeziumDecoder
    from stream.input.formats.plain import PlainDecoder

    return DebeziumDecoder(settings) if settings.format == "debezium" else PlainDecoder(settings)
