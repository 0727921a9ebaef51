"""Topics on a stock cluster of three brokers."""

import pytest

from stream.kafka.cluster import Cluster, Unreachable
from stream.kafka.settings import ClusterSettings
from tests.support.cluster import QUICK_FAILOVER
from tests.support.pipeline import Pipeline, wait_until


def test_topics_get_three_replicas_and_one_with_fewer_is_reported(three_brokers, tmp_path):
    kafka = three_brokers(QUICK_FAILOVER)
    with Pipeline(kafka.address, tmp_path, input_partitions=1) as pipeline:
        lone = f"{pipeline.name}-rejected"
        pipeline.create_topic(lone, 1)
        worker = pipeline.start("--partitions", 2, "--no-api").wait_ready()
        cluster = Cluster(ClusterSettings(kafka.address))
        made = [f"{pipeline.name}-{it}" for it in ("settings", "events", "sketches", "progress", "out")]
        assert [it.replicas for it in cluster.describe(made).values()] == [3] * 5
        assert [it["min.insync.replicas"] for it in cluster.configs(made).values()] == ["2"] * 5
        wait_until(lambda: worker.metrics()["topics_short_of_replicas"] == 1, "the report")
        assert [line["topics"] for line in worker.logged() if "too few replicas" in line["event"]] == [[lone]]
        assert worker.metrics()["kafka_up"] == 1

        partitions = [(made[1], 0), (lone, 0)]
        assert list(cluster.ends(partitions, stable=False).values()) == [0, 0]
        kafka.leader(lone, 0).kill()
        with pytest.raises(Unreachable):  # and not an offset of -1001
            cluster.ends(partitions, stable=False, timeout=2)
        wait_until(lambda: worker.metrics()["kafka_up"] == 0, "the offline partition to show")
