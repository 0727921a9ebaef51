"""Other formats of topics and files, beside plain JSON."""

import io
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

import fastavro
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer

from benchmarks import files, topics
from benchmarks.bench import Bench
from benchmarks.inputs import Dataset
from benchmarks.measure import REPEATS, median_seconds
from benchmarks.processes import command_seconds
from benchmarks.replay import settled_rate, warm_up
from benchmarks.rows import Row
from scripts.broker import HOST

PLAIN = "plain JSON"
MAPPED_OPTIONS = "--user-field actor.id --item-field movieId --rating-field stars"
mapped_json: topics.Encoder = b'{"actor":{"id":"%d"},"movieId":"%d","stars":%g}'.__mod__
# Every field that Debezium's PostgreSQL connector sends by default, without the schema wrapper.
change_event: topics.Encoder = (
    b'{"before":null,"after":{"user":%d,"item":%d,"rating":%g},"source":{"version":"3.7.1.Final",'
    b'"connector":"postgresql","name":"shop","ts_ms":1700000000000,"snapshot":"false","db":"postgres",'
    b'"sequence":"[null,\\"22312480\\"]","ts_us":1700000000000000,"ts_ns":1700000000000000000,'
    b'"schema":"public","table":"ratings","txId":737,"lsn":22312480,"xmin":null,"origin":null,'
    b'"origin_lsn":null},"transaction":null,"op":"c","ts_ms":1700000000100,"ts_us":1700000000100000,'
    b'"ts_ns":1700000000100000000}'
).__mod__

AVRO_FIELDS = {"user": "long", "item": "long", "rating": "double"}
AVRO_SCHEMA = {
    "type": "record",
    "name": "Rating",
    "fields": [{"name": name, "type": kind} for name, kind in AVRO_FIELDS.items()],
}
_PARSED_SCHEMA = fastavro.parse_schema(AVRO_SCHEMA)
_WIRE_HEADER = b"\0\0\0\0\1"  # the zero byte, and schema ID 1


def run(bench: Bench) -> Iterator[Row]:
    """Mapped JSON, Debezium, Avro, CSV and Parquet, beside plain JSON."""
    dataset = bench.inputs.real("ml-1m")
    warm_up(bench)
    with schema_server() as url:
        formats = {
            PLAIN: (topics.plain_json, ""),
            "mapped JSON": (mapped_json, MAPPED_OPTIONS),
            "Debezium": (change_event, "--format debezium"),
            "Avro": (avro_record, f"--format avro --registry-url {url}"),
        }
        turns = [
            [
                settled_rate(bench, dataset, *options.split(), encode=encode)
                for encode, options in formats.values()
            ]
            for _ in range(REPEATS)
        ]
        rates = dict(zip(formats, map(median, zip(*turns, strict=True)), strict=True))
        alone = avro_deserializer_rate(url, dataset)
    for name, beside, rate, target in [
        ("mapped JSON", PLAIN, rates[PLAIN], 0.6),
        ("Debezium", PLAIN, rates[PLAIN], 0.6),
        ("Avro", "its deserializer alone", alone, 0.8),
    ]:
        yield Row(f"{name} topic to settled output", rates[name], "events/s", beside, rate, at_least=target)
    yield from ingest(bench, dataset, rates[PLAIN])


def avro_deserializer_rate(url: str, dataset: Dataset) -> float:
    deserialize = AvroDeserializer(SchemaRegistryClient({"url": url}))
    records = [avro_record(event) for event in next(topics.event_chunks(dataset))]
    return len(records) / median_seconds(lambda: [deserialize(record) for record in records])


def ingest(bench: Bench, dataset: Dataset, worker_rate: float) -> Iterator[Row]:
    def seconds(path: Path) -> float:
        options = "--output", bench.new_path(), "--hash-key", bench.hash_key, "--threads", 1
        return command_seconds("ingest", path, "--state", bench.new_path(), *options)

    rates = {}
    for name, write in ("JSON Lines", files.json_lines), ("CSV", files.csv), ("Parquet", files.parquet):
        whole, few = write(bench, dataset), write(bench, dataset, rows=1_000)
        start_up, total = (min(seconds(path) for _ in range(REPEATS)) for path in (few, whole))
        rates[name] = dataset.events / (total - start_up)
    for name in "CSV", "Parquet":
        ours = f"ingest of {name} to written lists", rates[name], "events/s"
        yield Row(*ours, "the worker on plain JSON", worker_rate, at_least=1.5)
        yield Row(*ours, "ingest of JSON Lines", rates["JSON Lines"])


def avro_record(event: tuple[int, int, float]) -> bytes:
    body = io.BytesIO()
    fastavro.schemaless_writer(body, _PARSED_SCHEMA, dict(zip(AVRO_FIELDS, event, strict=True)))
    return _WIRE_HEADER + body.getvalue()


class _OneSchema(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"schema": json.dumps(AVRO_SCHEMA)}).encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def schema_server() -> Iterator[str]:
    """The URL of a stand-in for a registry. Clients fetch a schema once, so its speed does not count."""
    with ThreadingHTTPServer((HOST, 0), _OneSchema) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()
