"""Real worker processes on topics of their own, and ways to look at what they did."""

import json
import signal
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from contextlib import suppress

import httpx
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from prometheus_client.parser import text_string_to_metric_families

from tests.support.checks import lists_of_pairs

SKETCHCF = [sys.executable, "-m", "stream"]


def run_cli(*arguments, **options):
    """Run a `sketchcf` command to its end."""
    command = [*SKETCHCF, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **{"timeout": 180, **options})


def wait_until(condition, what, timeout=120, pause=0.05):
    """The first true result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(pause)
    return result


class WorkerProcess:
    def __init__(self, command, state, log_path, spawn=subprocess.Popen, **options):
        self.command, self.state, self.log_path = command, state, log_path
        with log_path.open("wb") as log:
            self.process = spawn(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)
        self._http = httpx.Client(timeout=10, trust_env=False)
        self._urls = {}

    @property
    def running(self):
        return self.process.poll() is None

    def log(self):
        return self.log_path.read_text(errors="replace")

    def logged(self):
        return [json.loads(line) for line in self.log().splitlines() if line[:1] + line[-1:] == "{}"]

    def url(self, name):
        """Where the worker says that it serves "metrics" or "api"."""

        def find():
            assert self.running, f"the worker ended:\n{self.log()}"
            return next((line[name] for line in self.logged() if name in line), None)

        if name not in self._urls:
            self._urls[name] = wait_until(find, f"the {name} address")
        return self._urls[name]

    def get(self, path):
        return self._http.get(self.url("metrics") + path)

    def metrics(self):
        """Values by `name` or `name:label value`, without the prefix `sketchcf_`."""
        assert self.running, f"the worker ended:\n{self.log()}"
        families = text_string_to_metric_families(self.get("/metrics").text)
        return {
            ":".join([sample.name.removeprefix("sketchcf_"), *sample.labels.values()]): sample.value
            for family in families
            for sample in family.samples
        }

    def wait_ready(self):
        wait_until(lambda: self.metrics()["ready"], lambda: f"readiness:\n{self.log()}")
        return self

    def wait(self, timeout=60):
        return self.process.wait(timeout)

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.wait()

    def kill(self):
        with suppress(ProcessLookupError):
            self.process.send_signal(signal.SIGKILL)
        self.wait()
        self._http.close()


class Pipeline:
    """An input topic, and the workers that read it under one name."""

    def __init__(self, brokers, directory, input_partitions=6, client_settings=None):
        self.brokers, self.directory = brokers, directory
        self.name = f"t{uuid.uuid4().hex[:10]}"
        self.input, self.output = f"{self.name}-in", f"{self.name}-out"
        self.client = {"bootstrap.servers": brokers, "allow.auto.create.topics": False, "log_level": 0}
        self.client |= client_settings or {}
        self.admin = AdminClient(self.client)
        self.workers = []
        if input_partitions:
            self.create_topic(self.input, input_partitions)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for worker in self.workers:
            worker.kill()

    def create_topic(self, topic, partitions, **config):
        config = {key.replace("_", "."): str(value) for key, value in config.items()}
        self.admin.create_topics([NewTopic(topic, partitions, config=config)])[topic].result()
        wait_until(lambda: len(self.partitions(topic)) == partitions, f"the topic {topic}")

    def partitions(self, topic):
        return [TopicPartition(topic, n) for n in self.admin.list_topics(topic, 10).topics[topic].partitions]

    def options(self):
        return [
            "--brokers",
            self.brokers,
            "--input",
            self.input,
            "--output",
            self.output,
            "--name",
            self.name,
        ]

    def start(self, *options, state=None, launcher=SKETCHCF, **popen_options):
        """Start a worker. `state` names its directory; later options win over the defaults."""
        number = len(self.workers)
        state = self.directory / (state or f"{self.name}-state-{number}")
        command = [*launcher, "worker", *self.options(), "--state", state, "--metrics-port", 0, *options]
        log_path = self.directory / f"{self.name}-worker-{number}.log"
        self.workers.append(WorkerProcess(list(map(str, command)), state, log_path, **popen_options))
        return self.workers[-1]

    def start_shards(self, shards, *options):
        """One worker for each, with the state directory of that shard's number."""
        return [
            self.start("--shards", shards, "--shard", it, *options, state=f"{self.name}-shard-{it}")
            for it in range(shards)
        ]

    def reshard(self, shards):
        return run_cli("reshard", *self.options(), "--shards", shards)

    def send(self, events, *, partition=-1, keyed=False, topic=None):
        """Send dictionaries as JSON, and bytes or None as they are."""
        producer = Producer({**self.client, "enable.idempotence": True, "sticky.partitioning.linger.ms": 0})
        for event in events:
            key = str(event["user"]) if keyed and isinstance(event, dict) else None
            value = json.dumps(event).encode() if isinstance(event, dict) else event
            while True:
                try:
                    producer.produce(topic or self.input, value, key, partition)
                    break
                except BufferError:
                    producer.poll(0.05)
        assert producer.flush(60) == 0

    def consumer(self, group="reader"):
        settings = {"group.id": group, "enable.auto.commit": False, "enable.partition.eof": True}
        return Consumer({**self.client, **settings, "fetch.wait.max.ms": 20, "fetch.queue.backoff.ms": 5})

    def read(self, topic):
        """Every committed record of a topic, as messages."""
        consumer, messages = self.consumer(), []
        try:
            partitions = self.partitions(topic)
            consumer.assign([TopicPartition(topic, it.partition, -2) for it in partitions])
            ended, deadline = set(), time.monotonic() + 120
            while len(ended) < len(partitions):
                assert time.monotonic() < deadline, f"could not read {topic} to its end"
                for message in consumer.consume(2000, 0.02):
                    if not message.error():
                        messages.append(message)
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        ended.add(message.partition())
            return messages
        finally:
            consumer.close()

    def history(self):
        """Each key's published values in order, with None for a tombstone."""
        history = defaultdict(list)
        for message in self.read(self.output):
            history[message.key().decode()].append(message.value() and json.loads(message.value()))
        return history

    def lists(self):
        """Each user's current list."""
        return {user: values[-1]["neighbors"] for user, values in self.history().items() if values[-1]}

    def lists_from_pairs(self):
        """The same, of an output topic in the form `pairs`."""
        latest = {}
        for key, values in self.history().items():
            pair = json.loads(key)
            assert values[-1] is None or pair.items() <= values[-1].items(), (key, values[-1])
            latest[pair["user"], pair["neighbor"]] = values[-1]
        return lists_of_pairs(filter(None, latest.values()))

    def rejected(self):
        return [json.loads(message.value()) for message in self.read(f"{self.name}-rejected")]

    def unread(self, group, topic):
        """Offsets between a group's committed ones and the topic's end."""
        return sum(self.unread_by_partition(group, topic))

    def unread_by_partition(self, group, topic):
        consumer = self.consumer(f"{self.name}-{group}")
        try:
            committed = consumer.committed(self.partitions(topic), 60)
            spans = [consumer.get_watermark_offsets(it, 30) for it in committed]
            return [end - max(it.offset, start) for it, (start, end) in zip(committed, spans, strict=True)]
        finally:
            consumer.close()

    def unapplied(self):
        """The same for the events topic, whose partitions the groups of all shards share."""
        groups = [it.group_id for it in self.admin.list_consumer_groups().result().valid]
        owners = [it.removeprefix(f"{self.name}-") for it in groups if it.startswith(f"{self.name}-sketch")]
        unread = [self.unread_by_partition(it, f"{self.name}-events") for it in owners]
        return sum(map(min, zip(*unread, strict=True))) if unread else 1

    def settle(self, *workers, timeout=120):
        """Wait until all input is applied, and the workers (by default all that run) have nothing to do."""
        workers = workers or [worker for worker in self.workers if worker.running]
        assert workers, f"no worker is running:\n{self.workers[-1].log()}"

        def idle():
            seen = [worker.metrics() for worker in workers]
            owned = sum(metrics["partitions_owned"] for metrics in seen)
            if all(metrics["settled"] for metrics in seen) and owned == len(self.partitions(self.output)):
                return [
                    (metrics["events_applied_total"], metrics["lists_total:suppressed"]) for metrics in seen
                ]
            return None

        def settled():
            before = idle()
            if not before or self.unread("intake", self.input) or self.unapplied():
                return False
            time.sleep(0.6)  # for the last sketches to reach the other workers
            return idle() == before

        wait_until(
            settled, lambda: "settling:\n" + "\n".join(it.log()[-2000:] for it in workers), timeout, 0.1
        )
