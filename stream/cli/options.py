"""Command-line options. Each is also an environment variable and a key of the config file."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import click

from stream.errors import StreamError

type Command = Callable[..., Any]


def option(flag: str, *names: str, **attributes: Any) -> Callable[[Command], Command]:
    """`click.option`, read from SKETCHCF_<FLAG> too."""
    variable = "SKETCHCF_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, **{"show_default": True, **attributes})


def options_of(
    settings: type, argument: str, without: Collection[str] = (), only: Collection[str] = ()
) -> Callable[[Command], Command]:
    """An option for each `Annotated[type, help]` field of a dataclass: all `without` some, or `only` some.

    The command gets one instance, as `argument`. A ValueError from the class is a usage error.
    """
    hints = get_type_hints(settings, include_extras=True)
    fields = [field for field in dataclasses.fields(settings) if get_origin(hints[field.name]) is Annotated]
    fields = [field for field in fields if field.name not in without and (field.name in only or not only)]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_settings(**values: Any) -> Any:
            try:
                instance = settings(**{field.name: values.pop(field.name) for field in fields})
            except ValueError as error:
                raise StreamError(str(error)) from None
            return command(**values, **{argument: instance})

        decorated: Command = with_settings
        for field in reversed(fields):
            decorated = _field_option(field, *get_args(hints[field.name]))(decorated)
        return decorated

    return decorate


def _field_option(field: dataclasses.Field[Any], kind: Any, text: str) -> Callable[[Command], Command]:
    flag = "--" + field.name.replace("_", "-")
    attributes: dict[str, Any] = {"help": text}
    if field.default is dataclasses.MISSING:
        attributes["required"] = True
    else:
        attributes["default"] = field.default
    if get_origin(kind) in (Union, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    if get_origin(kind) is tuple:
        kind, attributes["multiple"] = get_args(kind)[0], True
    if kind is bool:
        return option(f"{flag}/--no-{flag[2:]}", **attributes)
    if get_origin(kind) is Literal:
        kind = click.Choice(get_args(kind))
    return option(flag, type=click.Path(path_type=Path) if kind is Path else kind, **attributes)
