"""The `sketchcf` command."""

import importlib
import sys
import tomllib
from pathlib import Path
from typing import Any

import click

from sketchcf.settings import ConflictingSettings
from stream.cli.options import option
from stream.cli.queries import QUERY_COMMANDS
from stream.errors import StreamError
from stream.observability.logs import configure_logs, printable
from stream.worker.memory import collect_garbage_seldom

# Command names and their modules. A module is imported when its command runs, and imports
# its heavy parts inside the command, so that help and remote queries start quickly.
_COMMANDS = {
    "demo": "demo",
    "worker": "worker",
    "ingest": "ingest",
    "produce": "produce",
    **dict.fromkeys(QUERY_COMMANDS, "queries"),
    "serve": "serve",
    "export": "export",
    "evaluate": "evaluate",
    "status": "operating.status",
    "erase": "operating.erase",
    "rejected": "operating.rejected",
    "teardown": "operating.teardown",
    "topics": "worker",
    "resume-input": "worker",
    "reshard": "worker",
}


def _load(name: str) -> click.Command:
    return getattr(importlib.import_module(f"stream.cli.{_COMMANDS[name]}"), name.replace("-", "_"))


def _keys(command: click.Command) -> dict[str, click.Option]:
    options = (parameter for parameter in command.params if isinstance(parameter, click.Option))
    return {option.opts[0].removeprefix("--"): option for option in options}


def _read_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise StreamError(f"cannot read the config file {path}: {error}") from None
    values = {key.replace("_", "-"): value for key, value in document.items()}
    own = _keys(context.command)
    # One file can serve every command, so a key is wrong only if no command has it.
    for key in values.keys() - own.keys():
        if not any(key in _keys(_load(name)) for name in _COMMANDS):
            raise StreamError(f"the config file {path} has an unknown key, {key!r}")
    context.default_map = {
        str(own[key].name): _as_typed(value, own[key]) for key, value in values.items() if key in own
    }


def _as_typed(value: Any, option: click.Option) -> Any:
    """A config value as it would be typed, so that it meets the same checks."""
    if option.multiple:
        return [str(each) for each in (value if isinstance(value, list) else [value])]
    return str(value)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command = _load(cmd_name)
        if "config" not in _keys(command):
            option(
                "--config",
                type=click.Path(path_type=Path),
                callback=_read_config,
                is_eager=True,
                expose_value=False,
                help="A TOML file with options as keys.",
            )(command)
        return command


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="sketchcf")
def sketchcf() -> None:
    """Keep "which users are alike" current from a stream of ratings.

    Every option is also an environment variable, such as SKETCHCF_BROKERS, and a key of --config.
    """
    configure_logs()


def main() -> None:
    collect_garbage_seldom()
    try:
        sys.exit(sketchcf(prog_name="sketchcf", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except (StreamError, ConflictingSettings, OSError) as error:
        _fail(str(error), 1)
    except click.Abort:
        sys.exit(130)


def _fail(message: str, status: int) -> None:
    click.echo(f"error: {printable(message)}", err=True)
    sys.exit(status)
