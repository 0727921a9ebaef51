"""Ratings with awkward IDs, and `sketchcf serve` as a process."""

import json
import os
from contextlib import contextmanager

from sketchcf.synthetic import generate
from tests.support.pipeline import SKETCHCF, WorkerProcess, run_cli

TOKEN = "a-token-for-the-tests-0123456789"
AUTHORIZED = {"authorization": f"Bearer {TOKEN}"}
ODD_IDS = [
    "a/b",
    "..",
    ".",
    "a b",
    " a",
    "a+b",
    "%2F",
    "a?b#c&d=e",
    "007",
    "null",
    "ü",
    "名前",
    "🙂",
    "a\nb",
    "\0",
]
ODD_IDS += ["\ufffd", "é" * 512]


def rating_events():
    columns = (column.tolist() for column in generate(200, 300, 20))
    events = [{"user": u, "item": i, "rating": r} for u, i, r in zip(*columns, strict=True)]
    for number, name in enumerate(ODD_IDS):
        items = [*ODD_IDS[number:], *range(number + 3)]
        events += [{"user": name, "item": item, "rating": at % 5} for at, item in enumerate(items)]
    return events


CATALOG = {
    str(item): {"tags": ["even"] * (item % 2 == 0) + ["a/b &c"] * (item % 3 == 0), "hidden": item % 7 == 4}
    for item in range(300)
}


def write_catalog(path, entries):
    path.write_text("".join(json.dumps({"item": item, **entry}) + "\n" for item, entry in entries.items()))
    return path


def ingest(state, events):
    path = state.with_suffix(".jsonl")
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    result = run_cli("ingest", path, "--state", state, "--output", state.with_suffix(".out"))
    assert result.returncode == 0, result.stderr


def with_token(token=TOKEN):
    return {**os.environ, "SKETCHCF_API_TOKEN": token}


@contextmanager
def serving(state, log_path, *arguments, **options):
    command = [*SKETCHCF, "serve", "--state", str(state), "--api-port", "0", "--metrics-port", "0"]
    server = WorkerProcess([*command, *map(str, arguments)], state, log_path, **options)
    try:
        yield server.wait_ready()
    finally:
        server.kill()
