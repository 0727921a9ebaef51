"""Which of a file's columns, or keys, hold the parts of an event."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from sketchcf.events import shown
from stream.errors import StreamError
from stream.input.files.settings import FileSettings
from stream.input.files.spellings import is_date
from stream.input.formats.settings import FormatSettings

_USERS = "user customer member visitor reviewer account client reader"
_ITEMS = (
    "item movie product book anime song track artist business article video game joke recipe film content"
)


def _ids(nouns: str) -> str:
    return " ".join(f"{noun}id" for noun in nouns.split())


# Each role's usual names, without case or punctuation, from the surest group to the least sure.
_USUAL = {
    "user": ["user", "userid", f"uid {_ids(_USERS)}", f"username {_USERS}"],
    "item": ["item", "itemid", f"iid isbn asin sku {_ids(_ITEMS)}", _ITEMS],
    "rating": ["rating", "ratings stars starrating bookrating movierating userrating overall", "score"],
    "timestamp": [
        "timestamp",
        "ts unixtime unixtimestamp unixreviewtime timestampms eventtime eventtimestamp ratedat ratingtime",
        "datetime ratingdate reviewdate daterated updatedat",
        "time date createdat",
        "occurredat occurredon happenedat eventdate viewedat purchasedat playedat watchedat",
    ],
    "op": ["op"],
    "event": ["event", "eventtype"],
}
_TIME_LIKE = re.compile(
    r"(?i:timestamp|(\b|_)(date|time|datetime|when)(\b|_)|[_ ](at|on)$)|[a-z](Date|Time|At)$"
)
_UNIX_TIME = re.compile(r"([89]|1\d|2[01])\d{8}(\d{3}){0,3}(\.\d+)?")  # 1995 to 2039, in any unit


@lru_cache(maxsize=1024)
def _bare(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def _is_chosen(role: str, formats: FormatSettings) -> bool:
    return getattr(formats, f"{role}_field") != getattr(FormatSettings, f"{role}_field")


def _candidates(role: str, names: Sequence[str], formats: FormatSettings) -> list[int]:
    wanted = formats.fields[role]
    if wanted in names:
        return [index for index, name in enumerate(names) if name == wanted]
    for group in [_bare(wanted)] if _is_chosen(role, formats) else _USUAL[role]:
        if found := [index for index, name in enumerate(names) if _bare(name) in group.split()]:
            return found
    return []


def roles_named(names: Sequence[str], formats: FormatSettings) -> int:
    """How many roles a row names, which tells a header from a title and from data."""
    return sum(bool(_candidates(role, names, formats)) for role in formats.fields)


def match_columns(names: Sequence[str], formats: FormatSettings) -> dict[str, int]:
    """The column of each role that has one."""
    matched = {}
    for role in formats.fields:
        found = _candidates(role, names, formats)
        if len(found) > 1:
            rivals = " and ".join(shown(names[index]) for index in found[:4])
            raise StreamError(f"both {rivals} could be the {role}; name one with --{role}-field")
        if found:
            matched[role] = found[0]
    chosen = {matched[role] for role in matched if _is_chosen(role, formats)}
    return {role: at for role, at in matched.items() if _is_chosen(role, formats) or at not in chosen}


def require_columns(names: Sequence[str], formats: FormatSettings) -> dict[str, int]:
    """The same for a table, all of whose columns are known."""
    if formats.user_from_key:
        raise StreamError("its rows have no keys; name the user's column with --user-field")
    matched = match_columns(names, formats)
    optional = ["timestamp", "op"]
    if "op" in matched or ("event" in matched and "erase" in formats.event_table.values()):
        optional += ["item", "rating"]  # an erase has neither
    for role, wanted in formats.fields.items():
        if role in matched or (role in optional and not _is_chosen(role, formats)):
            continue
        remedy = f"name the {role}'s column with --{role}-field"
        if role == "rating":
            remedy += ", or give --constant-rating"
        listed = ", ".join(shown(name) for name in names[:20])
        raise StreamError(f"it has no column {wanted!r}, only {listed}; {remedy}")
    return matched


def refuse_unread_dates(unread: Mapping[str, Sequence[Any]], files: FileSettings) -> None:
    """Stop a file without a timestamp if another column, given with its first values, may date its rows."""
    for name, values in () if files.undated else unread.items():
        texts = [str(value) for value in values if value not in (None, "")]
        counts_time = not name.lower().endswith(("id", "isbn", "phone"))
        dates = sum(is_date(text) or bool(counts_time and _UNIX_TIME.fullmatch(text)) for text in texts)
        if _TIME_LIKE.search(name) or 2 * dates > len(texts):
            raise StreamError(
                f"{shown(name)} may date its rows; name it with --timestamp-field, "
                "or give --undated to date them now"
            )
