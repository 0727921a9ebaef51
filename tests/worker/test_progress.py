"""Progress belongs to one deployment, and outlasts the offsets of its groups."""

import json
from contextlib import closing

from confluent_kafka import TopicPartition

from sketchcf.settings import SketchSettings
from sketchcf.sketch.hashing import fingerprint
from stream.kafka.cluster import Cluster
from stream.kafka.settings import ClusterSettings
from tests.support.checks import rate
from tests.support.pipeline import run_cli, wait_until

# A second reading would show, in the counts and in the rejected topic.
EVENTS = [*(rate(user, "i") for user in "abc"), b"junk"]


def run(pipeline):
    """Run a new worker until it has settled. Returns how many events it read."""
    worker = pipeline.start("--partitions", 2, "--no-api")
    pipeline.settle()
    metrics = worker.metrics()
    assert worker.stop() == 0
    return metrics["events_total:accepted"] + metrics["events_total:rejected"]


def expire_offsets(pipeline):
    groups = [f"{pipeline.name}-{it}" for it in ("intake", "sketch")]
    for future in pipeline.admin.delete_consumer_groups(groups).values():
        future.result()


def commit_offset(pipeline, offset):
    with closing(pipeline.consumer(f"{pipeline.name}-intake")) as consumer:
        consumer.commit(offsets=[TopicPartition(pipeline.input, 0, offset)], asynchronous=False)


def found_in_format_1(pipeline):
    """The topics of a deployment whose progress is in its groups alone."""
    options = *pipeline.options()[2:], "--partitions", 2, "--replication-factor", 1, "--json"
    for plan in json.loads(run_cli("topics", *options).stdout):
        if not plan["name"].endswith("-progress"):
            pipeline.create_topic(plan["name"], plan["partitions"], **plan["config"])
    names = [f"{pipeline.name}-{it}" for it in ("events", "sketches")]
    ids = {name: it.id for name, it in Cluster(ClusterSettings(pipeline.brokers)).describe(names).items()}
    founding = {"type": "founding", "format": 1, "fingerprint": fingerprint(SketchSettings())}
    founding |= {"output": pipeline.output, "partitions": 2, "topic_ids": ids}
    pipeline.send([founding], topic=f"{pipeline.name}-settings")


def test_expired_offsets_repeat_nothing_and_a_name_used_again_reads_everything(pipeline):
    pipeline.send(EVENTS, partition=0)
    assert run(pipeline) == 4
    expire_offsets(pipeline)
    pipeline.send([rate("d", "i")], partition=0)
    assert run(pipeline) == 1
    assert len(pipeline.rejected()) == 1

    # The groups are left, and so is the progress topic.
    for topic in pipeline.output, *(f"{pipeline.name}-{it}" for it in ("settings", "events", "sketches")):
        pipeline.admin.delete_topics([topic])[topic].result()
        wait_until(lambda it=topic: not pipeline.partitions(it), f"the deletion of {topic}")
    assert run(pipeline) == 5
    assert set(pipeline.lists()) == set("abcd")


def test_a_new_deployment_ignores_the_offsets_of_an_earlier_release(pipeline):
    pipeline.send(EVENTS, partition=0)
    commit_offset(pipeline, 4)
    assert run(pipeline) == 4


def test_a_format_1_deployment_goes_on_from_its_offsets_and_then_needs_them_no_more(pipeline):
    found_in_format_1(pipeline)
    pipeline.send(EVENTS, partition=0)
    pipeline.send([None], topic=f"{pipeline.name}-events")
    forgotten = pipeline.start()
    assert forgotten.wait() == 1 and "has forgotten how far" in forgotten.log()

    commit_offset(pipeline, 4)
    assert run(pipeline) == 0
    expire_offsets(pipeline)
    pipeline.send([rate("d", "i")], partition=0)
    assert run(pipeline) == 1


def test_resume_input_moves_only_the_gap_though_the_offsets_have_expired(pipeline):
    pipeline.send(EVENTS, partition=0)
    assert run(pipeline) == 4
    expire_offsets(pipeline)
    pipeline.send(EVENTS, partition=1)
    for future in pipeline.admin.delete_records([TopicPartition(pipeline.input, 1, 2)]).values():
        future.result()
    resumed = run_cli("resume-input", *pipeline.options())
    assert resumed.stdout == f"{pipeline.input} partition 1: reading goes on from offset 2\n", resumed.stderr
    assert run(pipeline) == 2
