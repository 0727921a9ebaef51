"""Why an event is refused."""

from enum import IntEnum
from typing import Self


class Reason(IntEnum):
    """In a column of reasons, zero is a good row. Lower-case names label the metrics."""

    text: str

    def __new__(cls, code: int, text: str = "") -> Self:
        member = int.__new__(cls, code)
        member._value_, member.text = code, text
        return member

    MALFORMED = 1, "the record cannot be decoded"
    TOO_LARGE = 2, "the record is too large"
    BAD_OP = 3, "op is not rate, raise, unrate or erase"
    MISSING_USER = 4, "user is missing or empty"
    BAD_USER = 5, "user is not a string or an integer of at most 1,024 bytes"
    MISSING_ITEM = 6, "item is missing or empty"
    BAD_ITEM = 7, "item is not a string or an integer of at most 1,024 bytes"
    MISSING_RATING = 8, "rating is missing or null"
    BAD_RATING = 9, "rating is not a finite number between -3.4e38 and 3.4e38"
    BAD_TIMESTAMP = 10, "timestamp is not RFC 3339 or Unix time between 1970 and 2262"
    FUTURE_TIMESTAMP = 11, "timestamp is more than a day ahead"
    UNKNOWN_EVENT = 12, "event type has no rating"
