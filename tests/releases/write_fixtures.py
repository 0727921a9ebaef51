"""Write what this release stores, for later releases to open.

    python -m tests.releases.write_fixtures format-3

Run it once for each new format version. Never change or remove an older folder.
"""

import base64
import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.broker import shared_broker
from tests.support.checks import lists_of, model_of, rate
from tests.support.pipeline import Pipeline, run_cli, wait_until

K = 8
START = 1_700_000_000
# A heavy user with a Bloom filter, one with a short filter, a mark, an erased user and odd IDs.
EVENTS = [
    *(rate("heavy", item, item % 5, START) for item in range(4200)),
    *(
        rate(user, item, (item * len(user)) % 7 - 2.5, START)
        for user in ("ann", "é/☃", "007")
        for item in range(7)
    ),
    *(rate("busy", item, item % 3, START) for item in range(20)),
    rate("gone", 1, 5, START),
    {"op": "unrate", "user": "ann", "item": 3, "timestamp": START + 1},
    {"op": "erase", "user": "gone", "timestamp": START + 2},
]
# These are left in the events topic, as by a worker that stopped between two steps.
UNAPPLIED = [rate("late", item, item, START) for item in range(4)]
TOPICS = "settings", "events", "sketches", "out", "rejected"
_WITHOUT_SKETCH_STEP = (
    "import stream.worker.sketch_stage as it, stream.cli as cli;"
    "it.SketchStage.plan = lambda *_, **__: False; cli.main()"
)


def write(folder: Path, scratch: Path) -> None:
    folder.mkdir()
    model = model_of(EVENTS, k=K)
    model.save(folder / "model.sketchcf")
    expected = {"stored": lists_of(model), "with_unapplied": lists_of(model_of(EVENTS + UNAPPLIED, k=K))}
    (folder / "lists.json").write_text(json.dumps(expected) + "\n")

    source = scratch / "events.jsonl"
    source.write_text("".join(json.dumps(event) + "\n" for event in EVENTS))
    run_cli("ingest", source, "--state", scratch / "ingest", "--output", "-", "--k", K, check=True)

    with shared_broker() as brokers, Pipeline(brokers, scratch, input_partitions=1) as pipeline:
        options = "--k", K, "--partitions", 2
        pipeline.send([*EVENTS[:-2], b"junk", *EVENTS[-2:]])
        worker = pipeline.start(*options, state="worker")
        pipeline.settle()
        wait_until(lambda: not pipeline.read(f"{pipeline.name}-events"), "applied events to be deleted")
        worker.stop()
        pipeline.send(UNAPPLIED)
        worker = pipeline.start(*options, launcher=[sys.executable, "-c", _WITHOUT_SKETCH_STEP])
        wait_until(lambda: worker.metrics()["events_forwarded_total"] == len(UNAPPLIED), "intake")
        worker.stop()
        records = {
            topic: [
                [
                    it.partition(),
                    *(part and base64.b64encode(part).decode() for part in (it.key(), it.value())),
                ]
                for it in pipeline.read(f"{pipeline.name}-{topic}")
            ]
            for topic in TOPICS
        }
        (folder / "topics.json").write_text(json.dumps({"name": pipeline.name, "records": records}) + "\n")
    for kind in "ingest", "worker":
        # RocksDB's own log names paths on this machine, and is not needed.
        shutil.copytree(scratch / kind, folder / kind, ignore=shutil.ignore_patterns("LOG*", "LOCK"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        write(Path(__file__).parent / sys.argv[1], Path(directory))
