"""`evaluate` on a file with timestamps."""

import json

import pytest
from click.testing import CliRunner

from sketchcf.synthetic import generate
from stream.cli import sketchcf
from stream.errors import StreamError

ROWS = list(zip(*(column.tolist() for column in generate(80, 120, 15)), strict=True))


def evaluate(path, *options):
    arguments = ["evaluate", path, "--sizes", "8", "--sample", "30", *options]
    runner = CliRunner()
    return runner.invoke(
        sketchcf, [*map(str, arguments)], standalone_mode=False, catch_exceptions=False
    ).stdout


@pytest.fixture
def dated(tmp_path):
    rows = [*ROWS, (0, "late", 1_700_000_000)]
    lines = [f"{user},{item},{rating},{10**9 + 3600 * i}\n" for i, (user, item, rating) in enumerate(rows)]
    (tmp_path / "dated.csv").write_text("user,item,rating,timestamp\n" + "".join(lines))
    return tmp_path / "dated.csv"


def test_the_split_by_time_comes_first_by_default(dated, tmp_path):
    table = evaluate(dated, "--plot", tmp_path / "chart.svg")
    assert table.index("by recent") < table.index("trending, 7d") < table.index("Split at random")
    hits = json.loads(evaluate(dated, "--json"))["replay"]["methods"][0]["next_item"]
    (line, _) = (line.split() for line in table.splitlines() if line.startswith("sketch"))
    assert line[2:5] == [f"{hits[by]:.3f}" for by in ("votes", "rating", "recent")]
    assert "by recent" in (tmp_path / "chart.svg").read_text()


def test_one_split_in_a_window_by_one_order(dated, tmp_path):
    options = "--split time --window 20d --by recent --sample 1000 --held-out 0.02"
    table = evaluate(dated, *options.split(), "--plot", tmp_path / "chart.png")
    assert "in a window of 20d" in table and "by recent" in table and "no RMSE counts: 1." in table
    assert "by votes" not in table and "Split at random" not in table


def test_the_split_by_time_needs_times(tmp_path):
    lines = [f"{user},{item},{rating}\n" for user, item, rating in ROWS]
    (tmp_path / "plain.csv").write_text("user,item,rating\n" + "".join(lines))
    assert "In time order" not in evaluate(tmp_path / "plain.csv")
    with pytest.raises(StreamError, match="needs timestamps"):
        evaluate(tmp_path / "plain.csv", "--split", "time")
