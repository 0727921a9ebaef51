"""How records are read. The text beside each field is also its help on the command line."""

import re
from dataclasses import dataclass, field
from itertools import permutations
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from sketchcf.settings import require_choice, require_range

Format = Literal["json", "debezium", "avro", "protobuf", "json-schema"]
KeyFormat = Literal["text", "integer", "json", "registry"]

REGISTRY_FORMATS = ("avro", "protobuf", "json-schema")
EVENT_ACTIONS = ("rate", "unrate", "erase", "ignore")
MAX_RECORD_BYTES = 4 * 2**20
MAX_PATH_STEPS = 16
_LARGEST_RATING = 3.4e38


class Meaning(NamedTuple):
    """What an event type stands for."""

    op: str  # one of `EVENT_ACTIONS`, or "raise"
    rating: float | None = None  # in place of the record's own


def path_of(name: str) -> tuple[str, ...]:
    r"""The steps of a nested field such as `actor.id`. A dot that is part of a name is written `\.`."""
    return tuple(step.replace("\\.", ".") for step in re.split(r"(?<!\\)\.", name))


@dataclass(frozen=True)
class FormatSettings:
    """Where a record holds the parts of an event."""

    format: Annotated[Format, "How records are encoded."] = "json"
    user_field: Annotated[str, "Field or column with the user; a.b is nested."] = "user"
    item_field: Annotated[str, "Field or column with the item."] = "item"
    rating_field: Annotated[str, "Field or column with the rating."] = "rating"
    timestamp_field: Annotated[
        str | None, "Field or column with the time.  [default: timestamp; for debezium, the commit time]"
    ] = None
    op_field: Annotated[str, "Field or column that says rate, unrate or erase."] = "op"
    user_from_key: Annotated[bool, "Take the user from the record's key."] = False
    key_format: Annotated[KeyFormat, "How keys are encoded, for --user-from-key."] = "text"
    constant_rating: Annotated[float | None, "Give every event this rating, as for clicks."] = None
    event_field: Annotated[str, "Field or column with the event type, for --event-rating."] = "event"
    event_rating: Annotated[
        tuple[str, ...],
        "TYPE=RATING, which only raises if positive; TYPE=set:RATING; or TYPE=rate|unrate|erase|ignore. "
        "* is any other type. Repeatable.",
    ] = ()
    # The repr names a way of decoding in the settings topic, and these two only narrow one.
    rating_range: Annotated[str | None, "Reject ratings outside LOW..HIGH, such as 1..5."] = field(
        default=None, repr=False
    )
    skip_anonymous: Annotated[bool, "Ignore events without a user, in place of rejecting them."] = field(
        default=False, repr=False
    )
    registry_url: Annotated[str | None, "Schema Registry, for avro, protobuf and json-schema."] = field(
        default=None,
        repr=False,  # it may hold a password
    )
    registry_user: Annotated[str | None, "User or API key for the registry."] = None
    registry_password: Annotated[str | None, "Password or API secret for the registry."] = field(
        default=None, repr=False
    )
    registry_option: Annotated[
        tuple[str, ...], "KEY=VALUE for the registry client, such as ssl.ca.location=FILE. Repeatable."
    ] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        require_choice("format", self.format, Format)
        require_choice("key_format", self.key_format, KeyFormat)
        if self.constant_rating is not None:
            require_range("constant_rating", self.constant_rating, -_LARGEST_RATING, _LARGEST_RATING)
            if self.event_rating:
                raise ValueError("give --constant-rating or --event-rating, not both")
        if self.user_from_key and self.format == "debezium":
            raise ValueError("a change event holds its user: give --user-field in place of --user-from-key")
        self._check_paths()
        self._check_registry()
        self._check_range()

    def _check_range(self) -> None:
        if bounds := self.rating_bounds:
            for rating in self.constant_rating, *(it.rating for it in self.event_table.values()):
                if rating is not None and not bounds[0] <= rating <= bounds[1]:
                    raise ValueError(
                        f"the options give a rating of {rating:g}, outside --rating-range {self.rating_range}"
                    )

    def _check_paths(self) -> None:
        paths = {role: path_of(name) for role, name in self.fields.items()}
        for role, path in paths.items():
            if not any(path) or len(path) > MAX_PATH_STEPS:
                raise ValueError(f"--{role}-field must be a name, or a path of up to {MAX_PATH_STEPS} names")
        for (role, path), (other, longer) in permutations(paths.items(), 2):
            if longer[: len(path)] == path:
                raise ValueError(
                    f"--{other}-field {self.fields[other]} overlaps --{role}-field {self.fields[role]}"
                )

    def _check_registry(self) -> None:
        if self.registry_url is None:
            if self.format in REGISTRY_FORMATS:
                raise ValueError(f"--format {self.format} needs --registry-url")
            if self.key_format == "registry":
                raise ValueError("--key-format registry needs --registry-url")
        elif any(urlsplit(url).scheme not in ("http", "https") for url in self.registry_url.split(",")):
            raise ValueError("--registry-url must start with http:// or https://")
        if (self.registry_user is None) != (self.registry_password is None):
            raise ValueError("--registry-user and --registry-password must be given together")
        if not all("=" in option for option in self.registry_option):
            raise ValueError("each --registry-option must be KEY=VALUE")

    @property
    def rating_bounds(self) -> tuple[float, float] | None:
        if self.rating_range is None:
            return None
        ends = re.split(r"\.\.|[:,]", self.rating_range)
        if len(ends) != 2 or not all(map(_is_rating, ends)) or float(ends[0]) > float(ends[1]):
            raise ValueError(f"--rating-range must be LOW..HIGH, such as 1..5, not {self.rating_range!r}")
        return float(ends[0]), float(ends[1])

    @property
    def event_table(self) -> dict[str, Meaning]:
        """The meaning of each event type, in lower case."""
        table: dict[str, Meaning] = {}
        for entry in self.event_rating:
            kind, _, meaning = (part.strip().lower() for part in entry.rpartition("="))
            number = meaning.removeprefix("set:")
            if not kind or not (meaning in EVENT_ACTIONS or _is_rating(number)):
                raise ValueError(
                    "--event-rating must be TYPE=RATING, TYPE=set:RATING "
                    f"or TYPE={'|'.join(EVENT_ACTIONS)}, not {entry!r}"
                )
            if kind in table:
                raise ValueError(f"--event-rating names {kind!r} twice")
            if meaning in EVENT_ACTIONS:
                table[kind] = Meaning(meaning)
            else:
                table[kind] = Meaning(
                    "raise" if number == meaning and float(number) > 0 else "rate", float(number)
                )
        return table

    @property
    def fields(self) -> dict[str, str]:
        """The fields that are read from a record's value, by their roles."""
        changes, table = self.format == "debezium", self.event_table
        rated = Meaning("rate") in table.values() if table else self.constant_rating is None
        fields = {
            "user": None if self.user_from_key else self.user_field,
            "item": self.item_field,
            "rating": self.rating_field if rated else None,
            "timestamp": self.timestamp_field or (None if changes else "timestamp"),
            "op": None if changes or (table and self.event_field == self.op_field) else self.op_field,
            "event": self.event_field if table else None,
        }
        return {role: name for role, name in fields.items() if name is not None}


def _is_rating(text: str) -> bool:
    try:
        return abs(float(text)) <= _LARGEST_RATING
    except ValueError:
        return False
