"""Topics on a service that does not take every setting."""

import json
import math
import time

import pytest
from confluent_kafka.admin import ConfigResource, ConfigSource, ResourceType

from sketchcf.settings import SketchSettings
from stream.deployment.deployment import Deployment
from stream.errors import StreamError
from stream.kafka.cluster import Cluster, patiently
from stream.kafka.settings import ClusterSettings, TopicSettings
from stream.settings import ListSettings
from tests.operations.support import run
from tests.support.pipeline import Pipeline

LEFT_OUT = (
    "segment.bytes",
    "segment.ms",
    "max.compaction.lag.ms",
    "delete.retention.ms",
    "min.insync.replicas",
)
DAY = 86_400


@pytest.fixture
def deploy(brokers, tmp_path):
    """Makes topics as a starting worker does."""

    def made(*options, window=None):
        it = Pipeline(brokers, tmp_path, input_partitions=1)
        names = TopicSettings((it.input,), it.output, it.name, 1, topic_option=options)
        cluster = Cluster(ClusterSettings(brokers))
        return patiently(lambda: Deployment(cluster, names, SketchSettings(window=window), ListSettings()))

    return made


def own_settings(deployment, topic):
    resource = ConfigResource(ResourceType.TOPIC, topic)
    entries = deployment.cluster.admin.describe_configs([resource])[resource].result().values()
    return {it.name: it.value for it in entries if it.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value}


def test_settings_are_set_and_left_out_with_a_warning_about_erasure(deploy, caplog):
    chosen = "output:compression.type=zstd", "compression.type=lz4", "rejected:retention.ms=60000"
    deployment = deploy(*(f"{it}=" for it in LEFT_OUT), *chosen, window="90d")
    names = deployment.names
    assert own_settings(deployment, names.output) == {"cleanup.policy": "compact", "compression.type": "zstd"}
    assert own_settings(deployment, names.rejected) == {"retention.ms": "60000", "compression.type": "lz4"}
    assert not own_settings(deployment, names.sketches).keys() & LEFT_OUT
    warned = {it.topic for it in caplog.records if "erased records can stay" in it.message}
    assert warned == {names.events, names.sketches, names.output}
    # The broker keeps tombstones for a day.
    assert deployment.stale_seconds == 0.8 * DAY


def test_a_store_goes_stale_before_tombstones_vanish(deploy, caplog):
    assert deploy(window="1d").stale_seconds == 0.8 * (7 * DAY)
    assert deploy("delete.retention.ms=1000").stale_seconds == math.inf
    assert not caplog.records
    with pytest.raises(StreamError, match="an hour or more"):
        deploy("delete.retention.ms=1000", window="1d")


def test_a_setting_that_the_broker_refuses_is_named_at_once(deploy):
    began = time.monotonic()
    with pytest.raises(StreamError, match=r"no\.such\.setting.*--topic-option NAME= leaves"):
        deploy("events:no.such.setting=1")
    assert time.monotonic() - began < 15  # and not after half a minute of asking again


def test_topics_prints_the_same_choices():
    plans = json.loads(
        run("topics", "--topic-option", "segment.ms=", "--topic-option", "output:a.b=c", "--json").stdout
    )
    assert [it["name"] for it in plans if it["config"].keys() & {"segment.ms", "a.b"}] == ["similarities"]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("segment.ms", "must be NAME=VALUE or NAME="),
        ("input:segment.ms=1", "after one of output:, events:"),
        ("retention.ms=1000", "cannot change retention.ms: records could be lost"),
        ("rejected:cleanup.policy=", "cannot change cleanup.policy"),
    ],
)
def test_a_bad_option_names_its_cause(option, cause):
    with pytest.raises(StreamError, match=cause):
        run("topics", "--topic-option", option)
