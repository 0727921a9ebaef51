"""How the workers read the input. They announce it, so that a command need not be told."""

from dataclasses import replace
from typing import Any, Self

import msgspec

from stream.errors import StreamError
from stream.input.formats import FormatSettings
from stream.kafka.settings import TopicSettings


class InputOptions(msgspec.Struct):
    """A field that is added needs a default, for the records of earlier releases."""

    input: list[str]
    backfill: str | None
    formats: dict[str, Any]  # the fields of `FormatSettings` that are not at their default
    uses_registry: bool  # whose address and credentials may be secret, and are left out

    @classmethod
    def of(cls, names: TopicSettings, formats: FormatSettings) -> Self:
        usual = vars(FormatSettings())
        given = {name: it for name, it in vars(formats).items() if it != usual[name]}
        public = {name: it for name, it in given.items() if not name.startswith("registry_")}
        return cls(sorted(names.input), names.backfill, public, formats.registry_url is not None)

    def format_settings(self, registry: FormatSettings) -> FormatSettings:
        """`registry` has only the registry's options."""
        if self.uses_registry and registry.registry_url is None:
            raise StreamError("the workers use a Schema Registry; give their --config, or --registry-url")
        if unknown := self.formats.keys() - vars(registry).keys():
            raise StreamError(f"the workers have an option that this release lacks, {min(unknown)}; upgrade")
        given: dict[str, Any] = {
            name: tuple(it) if isinstance(it, list) else it for name, it in self.formats.items()
        }
        return replace(registry if self.uses_registry else FormatSettings(), **given)
