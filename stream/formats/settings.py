"""How records are read. The text beside each field is also its help on the command line."""

import re
from dataclasses import dataclass, field
from itertools import permutations
from typing import Annotated, Literal, TypeAlias
from urllib.parse import urlsplit

from sketchcf.settings import require_choice, require_range

Format: TypeAlias = Literal["json", "debezium", "avro", "protobuf", "json-schema"]
KeyFormat: TypeAlias = Literal["text", "integer", "json", "registry"]

REGISTRY_FORMATS = ("avro", "protobuf", "json-schema")
EVENT_ACTIONS = ("rate", "unrate", "erase", "ignore")
MAX_RECORD_BYTES = 4 * 2**20
MAX_PATH_STEPS = 16
_LARGEST_RATING = 3.4e38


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
        tuple[str, ...], "TYPE=RATING, or TYPE=rate|unrate|erase|ignore; * is any other type. Repeatable."
    ] = ()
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
    def event_table(self) -> dict[str, float | str]:
        """For each event type, in lower case, its rating or one of `EVENT_ACTIONS`."""
        table: dict[str, float | str] = {}
        for entry in self.event_rating:
            kind, _, meaning = (part.strip().lower() for part in entry.rpartition("="))
            if not kind or not (meaning in EVENT_ACTIONS or _is_rating(meaning)):
                raise ValueError(
                    f"--event-rating must be TYPE=RATING or TYPE={'|'.join(EVENT_ACTIONS)}, not {entry!r}"
                )
            if kind in table:
                raise ValueError(f"--event-rating names {kind!r} twice")
            table[kind] = meaning if meaning in EVENT_ACTIONS else float(meaning)
        return table

    @property
    def fields(self) -> dict[str, str]:
        """The fields that are read from a record's value, by their roles."""
        changes, table = self.format == "debezium", self.event_table
        rated = "rate" in table.values() if table else self.constant_rating is None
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
