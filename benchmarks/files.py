"""A dataset, or its first rows, as the files that people export."""

from pathlib import Path

import pyarrow
import pyarrow.csv
import pyarrow.parquet

from benchmarks.bench import Bench
from benchmarks.inputs import Dataset
from benchmarks.topics import plain_json


def _table(dataset: Dataset, rows: int | None) -> pyarrow.Table:
    return pyarrow.table([column[:rows] for column in dataset.columns()], names=["user", "item", "rating"])


def csv(bench: Bench, dataset: Dataset, rows: int | None = None) -> Path:
    path = bench.new_path(".csv")
    pyarrow.csv.write_csv(_table(dataset, rows), path)
    return path


def parquet(bench: Bench, dataset: Dataset, rows: int | None = None) -> Path:
    path = bench.new_path(".parquet")
    pyarrow.parquet.write_table(_table(dataset, rows), path)
    return path


def json_lines(bench: Bench, dataset: Dataset, rows: int | None = None) -> Path:
    path = bench.new_path(".jsonl")
    events = zip(*(column[:rows].tolist() for column in dataset.columns()), strict=True)
    path.write_bytes(b"\n".join(map(plain_json, events)) + b"\n")
    return path
