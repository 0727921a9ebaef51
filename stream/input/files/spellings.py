"""Numbers and dates as people and spreadsheets write them, respelled for the event rules.

1. Match each distinct value of a column against the known forms.
2. Let the values that have one reading settle the decimal mark, or the order of day and month.
3. Write plain numbers and RFC 3339. A spelling that is not known is left for the rules to judge.

Dates take 5 µs each here and 19 µs in dateutil, while all the rest of `ingest` takes 1 µs a row.
"""

import re
from datetime import datetime, timedelta

from stream.input.files.settings import DateNumbers, DateOrder, DecimalMark

_NO_TIME = {"null", "\\n", "na", "n/a", "nan", "nat", "none"}
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_WITH_MARK = {
    "point": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([, '\xa0\u202f]\d{3})+)(\.\d+)?"),
    "comma": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([. '\xa0\u202f]\d{3})+)(,\d+)?"),
}
_GROUPED_TIME = re.compile(r"[1-9]\d{0,2}([,. '\xa0\u202f]\d{3}){2,6}")
_CLOCK = (
    r"(?:(?:,? +|t| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>[.,]\d{1,9})?)?"
    r"\s?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_DATES = [
    re.compile(date + _CLOCK, re.ASCII | re.IGNORECASE)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<next>\d\d?)(?P=mark)" + _YEAR,
        _WEEKDAY + r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /](?P<month>[a-z]{3,9})[.,]?[- /]" + _YEAR,
        _WEEKDAY + r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? " + _YEAR,
    )
]
_COMPACT = re.compile(r"(19[7-9]\d|20\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?")
_SERIAL = re.compile(r"\d{5}([.,]\d+)?")
_SERIAL_EPOCH = datetime(1899, 12, 30)
_LIKELY_SERIALS = range(32_874, 54_789)  # 1990 to 2049


class Ambiguous(Exception):
    """A value has two readings. The message goes on from the value."""

    def __init__(self, value: str, message: str) -> None:
        super().__init__(message)
        self.value = value


class Numbers:
    """Ratings with either decimal mark. The first values that fit only one settle it for the file."""

    def __init__(self, mark: DecimalMark | None, commas_likely: bool) -> None:
        self._mark: str | None = mark
        self._given = mark is not None
        self._commas_likely = commas_likely

    def respell(self, values: list[str]) -> list[str]:
        signed = [value.replace("\N{MINUS SIGN}", "-") for value in values]
        marks = [[mark for mark, form in _WITH_MARK.items() if form.fullmatch(value)] for value in signed]
        if not self._given and (sure := {fits[0] for fits in marks if len(fits) == 1}):
            self._mark = sure.pop() if len(sure) == 1 else None
        return [self._plain(*each) for each in zip(values, signed, marks, strict=True)]

    def _plain(self, value: str, signed: str, marks: list[str]) -> str:
        if not marks:
            return signed
        mark = marks[0] if len(marks) == 1 else self._mark
        if mark is None and ("," in value or ("." in value and self._commas_likely)):
            raise Ambiguous(value, "may have a decimal or a thousands mark; give --decimal-mark")
        digits = re.sub(r"[^-\d,]" if mark == "comma" else r"[^-\d.]", "", signed)
        return digits.replace(",", ".")


class Dates:
    """Dates in words or digits. A day over 12 settles the order of day and month for the file."""

    def __init__(self, order: DateOrder | None, numbers: DateNumbers | None) -> None:
        self._order: str | None = order
        self._given = order is not None
        self._numbers = numbers

    def may_be_numbered(self, value: str) -> bool:
        """Whether a value that passes for Unix time may be a date in digits."""
        return self._numbers != "unix" and bool(_COMPACT.fullmatch(value) or _SERIAL.fullmatch(value))

    def respell(self, values: list[str]) -> list[str]:
        numbers = [value for value in values if re.fullmatch(r"\d+([.,]\d+)?", value)]
        numbered = self._numbered(numbers) if numbers and self._numbers != "unix" else {}
        dates = {value: parts for value in values if (parts := _parts(value))}
        self._settle_order({value: parts for value, parts in dates.items() if "first" in parts})
        plain = {value: self._rfc_3339(parts) or value for value, parts in dates.items()} | numbered
        return [plain.get(value) or _unix_time(value) for value in values]

    def _numbered(self, numbers: list[str]) -> dict[str, str]:
        serials = [value for value in numbers if _SERIAL.fullmatch(value)]
        if self._numbers == "spreadsheet":
            seconds = (round(float(value.replace(",", ".")) * 86_400) for value in serials)
            return {v: str(_SERIAL_EPOCH + timedelta(0, s)) for v, s in zip(serials, seconds, strict=True)}
        if serials == numbers and all(int(value[:5]) in _LIKELY_SERIALS for value in serials):
            raise Ambiguous(serials[0], "may count a spreadsheet's days or Unix seconds; give --date-numbers")
        if all(map(_COMPACT.fullmatch, numbers)):
            return {value: f"{value[:4]}-{value[4:6]}-{value[6:8]}T{value[8:] or '00'}" for value in numbers}
        return {}

    def _settle_order(self, dates: dict[str, dict[str, str]]) -> None:
        if self._given:
            return
        doubtful = None
        for value, parts in dates.items():
            first, following = int(parts["first"]), int(parts["next"])
            if max(first, following) > 31 or min(first, following) > 12 or first == following:
                continue
            order = "month-first" if following > 12 else "day-first" if first > 12 else None
            order = order or (self._order or "day-first" if parts["mark"] == "." else None)
            if order and self._order not in (None, order):
                raise Ambiguous(value, f"is {order}, but earlier dates are not; give --date-order")
            self._order = order or self._order
            doubtful = doubtful or value
        if doubtful and self._order is None:
            raise Ambiguous(doubtful, "may have the day or the month first; give --date-order")

    def _rfc_3339(self, parts: dict[str, str]) -> str | None:
        if "first" in parts:
            day, month = (parts["first"], parts["next"])[:: -1 if self._order == "month-first" else 1]
        else:
            day, month = parts["day"], parts["month"].lower()
        if not month.isdigit():
            month = next((str(at + 1) for at, name in enumerate(_MONTHS) if name.startswith(month)), "0")
        year = int(parts["year"])
        hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
        if len(parts["year"]) == 2:
            year += 1900 if year >= 70 else 2000
        if parts["half"] and hour <= 12:
            hour = hour % 12 + (12 if parts["half"].lower() == "pm" else 0)
        try:
            moment = datetime(year, int(month), int(day), hour, minute, second)
        except ValueError:
            return None
        return str(moment) + parts["fraction"] + parts["zone"]


def is_date(value: str) -> bool:
    return bool(_parts(value) or _COMPACT.fullmatch(value))


def _parts(value: str) -> dict[str, str] | None:
    """The named parts of a date, with "" for those that it lacks."""
    value = value.replace("\N{NARROW NO-BREAK SPACE}", " ")  # before AM and PM in recent exports
    return next((match.groupdict("") for form in _DATES if (match := form.fullmatch(value))), None)


def _unix_time(value: str) -> str:
    if value.lower() in _NO_TIME:
        return ""
    if _GROUPED_TIME.fullmatch(value):
        return re.sub(r"\D", "", value)
    return value.replace(",", ".") if re.fullmatch(r"\d+,\d+", value) else value
