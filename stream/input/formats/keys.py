"""Users from the keys of records."""

from collections.abc import Callable
from typing import Any

from sketchcf.events import Reason
from stream.input.formats.records import Refused, load_json
from stream.input.formats.settings import FormatSettings
from stream.input.formats.shape import Shape


def key_reader(settings: FormatSettings) -> Callable[[bytes | None], Any]:
    """A function from a key to its user. It raises `Refused`."""
    shape = Shape({"user": settings.user_field})
    load: Callable[[bytes], Any]
    if settings.key_format == "registry":
        from stream.input.formats.registry import Registry

        load = Registry(settings, {"user": settings.user_field}, only=None).load
    else:
        load = {"text": _text, "integer": _integer, "json": load_json}[settings.key_format]

    def read(key: bytes | None) -> Any:
        try:
            user = load(key) if key else None
        except Refused as refusal:
            raise Refused(str(refusal).replace("the record", "the key", 1), Reason.BAD_USER) from None
        if isinstance(user, dict):
            user = shape.getters["user"](shape.row(user))
        return "" if user is None else user

    return read


def _text(key: bytes) -> str:
    try:
        # Binary integers and the registry's framing both start with a zero byte.
        if key[0]:
            return key.decode()
    except UnicodeDecodeError:
        pass
    raise Refused("the key is not UTF-8 text; give its --key-format")


def _integer(key: bytes) -> int:
    if len(key) not in (4, 8):
        raise Refused(f"the key has {len(key):,} bytes, but a binary integer has 4 or 8")
    return int.from_bytes(key, "big", signed=True)
