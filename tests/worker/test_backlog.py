"""Backlogs, which take other paths than live traffic."""

from contextlib import closing

import pytest
from confluent_kafka import Producer

from sketchcf.synthetic import generate
from tests.support.checks import assert_same_lists, lists_of, model_of, rate, rating_events
from tests.support.pipeline import wait_until
from tests.support.tuned import launcher


def test_a_backlog_that_waits_in_kafka_gives_the_same_lists_and_few_records(pipeline):
    events = rating_events(*generate(1500, 2000, 40, seed=3))
    small = launcher(buffer_bytes=50_000, routed_events=2000)
    pipeline.send(events)
    worker = pipeline.start("--min-change", 0, "--partitions", 4, launcher=small)
    pipeline.settle()
    assert_same_lists(pipeline.lists(), lists_of(model_of(events)))
    assert worker.metrics()["events_applied_total"] == len(events)
    assert worker.metrics()["lag_records:events"] == 0
    assert len(pipeline.read(f"{pipeline.name}-sketches")) < 2.2 * 1500


@pytest.mark.parametrize(("most_seconds", "is_one_pass"), [(300, True), (0, False)])
def test_a_backlog_of_many_users_gathers_for_longer_up_to_a_limit(pipeline, most_seconds, is_one_pass):
    pipeline.send([rate(user, item) for item in range(300) for user in range(200)], partition=0)
    scaled_down = launcher(
        transaction=0, least_gathering=0, gathering_for_a_user=1, most_gathering=most_seconds
    )
    worker = pipeline.start("--partitions", 2, launcher=scaled_down)
    pipeline.settle()
    assert worker.metrics()["events_applied_total"] == 60_000
    assert (len(pipeline.read(f"{pipeline.name}-sketches")) <= 2 * 200) == is_one_pass


GAP_IN_FETCHING = """
import time
from stream.kafka import cluster

class WithAGap:
    def __init__(self, consumer):
        self.consumer, self.taken, self.resumes = consumer, 0, None

    def __getattr__(self, name):
        return getattr(self.consumer, name)

    def consume(self, count, wait):
        if self.taken > 20_000:
            self.resumes = self.resumes or time.monotonic() + 0.25
            if time.monotonic() < self.resumes:
                return []
        messages = self.consumer.consume(count, wait)
        self.taken += len(messages)
        return messages

make = cluster.Cluster.consumer
cluster.Cluster.consumer = lambda *arguments: WithAGap(make(*arguments))
"""


def test_a_short_gap_in_fetching_does_not_end_a_backlog(pipeline):
    pipeline.send([rate(user, item) for item in range(300) for user in range(200)], partition=0)
    pipeline.start("--partitions", 2, launcher=launcher(GAP_IN_FETCHING, transaction=0))
    pipeline.settle()
    assert len(pipeline.read(f"{pipeline.name}-sketches")) == 200


def test_another_producers_open_transaction_does_not_prolong_a_backlog(pipeline):
    pipeline.send([rate(user, item) for item in range(100) for user in range(200)], partition=0)
    settings = {"transactional.id": pipeline.name, "transaction.timeout.ms": 600_000}
    producer = Producer(pipeline.client | settings)
    producer.init_transactions(60)
    producer.begin_transaction()
    for _ in range(10_000):
        producer.produce(pipeline.input, b"uncommitted", partition=0)
    assert producer.flush(60) == 0
    patient = launcher(transaction=0, least_gathering=300)
    worker = pipeline.start(launcher=patient)
    worker.wait_ready()
    wait_until(lambda: worker.metrics()["events_applied_total"] == 20_000, "the committed events", 40)
    wait_until(lambda: worker.metrics()["lag_records:input"] >= 10_000, "the open transaction to show as lag")
    producer.abort_transaction(60)


def test_buffers_that_fill_up_lose_no_event(pipeline):
    events = rating_events(*generate(300, 500, 30, seed=4))
    pipeline.send(events)
    tiny = launcher(partition_bytes=20_000, routed_events=500)
    worker = pipeline.start("--min-change", 0, "--partitions", 2, launcher=tiny)
    pipeline.settle()
    assert_same_lists(pipeline.lists(), lists_of(model_of(events)))
    assert worker.metrics()["events_applied_total"] == len(events)
    assert len(pipeline.read(f"{pipeline.name}-sketches")) > 2 * 300


def test_events_sent_ahead_are_taken_back_when_their_batch_is_held(pipeline):
    pipeline.send([*(rate(n, "i") for n in range(90)), *[b"junk"] * 45_000], partition=0)
    chunks = "from stream.kafka.reader import Reader as R; R.chunks.__defaults__ = 0, 90, None, 0.05"
    delivered = (
        "from stream.kafka.transactions import Transactions as T; send = T.send; "
        "T.send = lambda it, records: (send(it, records), it._producer.flush(5))"
    )
    # However slow the machine, the good records and the bad share a batch.
    assert pipeline.start(launcher=launcher(chunks, delivered, routed_events=10, transaction=8)).wait() == 1
    events = f"{pipeline.name}-events"
    with closing(pipeline.consumer()) as consumer:  # aborted records take offsets
        assert consumer.get_watermark_offsets(pipeline.partitions(events)[0], 30)[1] > 0
    assert pipeline.read(events) == []

    worker = pipeline.start("--no-stop-on-rejects")
    pipeline.settle()
    assert worker.metrics()["events_applied_total"] == 90
    assert len(pipeline.rejected()) == 45_000
