"""`sketchcf demo`"""

import logging
import signal
import tempfile
from pathlib import Path

import click

from sketchcf.settings import SearchSettings, SketchSettings
from stream.cli.options import option
from stream.errors import StreamError
from stream.kafka.settings import ClusterSettings, require_topic_name
from stream.settings import ListSettings


@click.command()
@option("--brokers", help="Run through this Kafka cluster, on topics of the demo's own.")
@option("--kafka-config", type=click.Path(path_type=Path), help="A file of librdkafka properties.")
@option(
    "--traffic", type=click.IntRange(1, 200_000), help="Only send this many events a second, until stopped."
)
@option("--input", "topic", help="The topic for --traffic.")
def demo(brokers: str | None, kafka_config: Path | None, traffic: int | None, topic: str | None) -> None:
    """Stream made-up ratings, and watch one user's neighbors change. Needs no broker."""
    from stream.cli.demo.stages import kafka_stage, local_stage
    from stream.cli.demo.story import tell
    from stream.steps.warm_up import warm_up

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up
    cluster = ClusterSettings(brokers, kafka_config) if brokers and brokers.strip() else None
    if traffic:
        _send_traffic(cluster, topic, traffic)
        return
    logging.getLogger("stream").setLevel(logging.WARNING)  # the worker's news would drown the story
    warm_up(SketchSettings(), SearchSettings(), ListSettings())
    with (
        tempfile.TemporaryDirectory(prefix="sketchcf-demo-") as scratch,
        kafka_stage(Path(scratch), cluster) if cluster else local_stage(Path(scratch)) as stage,
    ):
        tell(stage)


def _send_traffic(cluster: ClusterSettings | None, topic: str | None, events_a_second: int) -> None:
    from stream.cli.demo.crowd import traffic
    from stream.kafka.produce import send_events

    if cluster is None or topic is None:
        # No default topic, so that made-up ratings cannot land among real ones by accident.
        raise StreamError("--traffic needs --brokers and --input")
    try:
        require_topic_name("--input", topic)
    except ValueError as error:
        raise StreamError(str(error)) from None
    send_events(cluster, topic, traffic(events_a_second))
