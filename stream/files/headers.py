"""Which of a file's columns, or keys, hold the parts of an event."""

import logging
import re
from collections.abc import Sequence
from functools import lru_cache

from stream.errors import StreamError
from stream.formats.rules import shown
from stream.formats.settings import FormatSettings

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
    ],
    "op": ["op"],
    "event": ["event", "eventtype"],
}
_TIME_LIKE = re.compile(r"time|date|when|[_ ](at|on)$", re.IGNORECASE)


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
    for role, wanted in formats.fields.items():
        if role in matched or (role in ("timestamp", "op") and not _is_chosen(role, formats)):
            continue
        remedy = f"name the {role}'s column with --{role}-field"
        if role == "rating":
            remedy += ", or give --constant-rating"
        listed = ", ".join(shown(name) for name in names[:20])
        raise StreamError(f"it has no column {wanted!r}, only {listed}; {remedy}")
    unread = [name for at, name in enumerate(names) if at not in matched.values() and _TIME_LIKE.search(name)]
    if unread and "timestamp" not in matched:
        logging.getLogger(__name__).warning(
            "rows are dated as they are read; to date them by a column, give --timestamp-field",
            extra={"column": shown(unread[0])},
        )
    return matched
