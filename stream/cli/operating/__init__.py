"""The commands that look after a deployment. They learn all but its name from Kafka."""

import click

from sketchcf.settings import duration_seconds
from stream.cli.options import options_of
from stream.kafka.settings import TopicSettings

names_options = options_of(TopicSettings, "names", only=("name",))


def seconds_of(flag: str, duration: str) -> int:
    try:
        return duration_seconds(flag, duration)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
