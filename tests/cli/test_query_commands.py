"""The query commands on a state directory, and `evaluate`."""

import csv
import json
import subprocess
import sys

import click
import msgspec
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from sketchcf import Model
from sketchcf.synthetic import generate
from stream.cli import sketchcf
from stream.errors import StreamError
from stream.input.user_column import read_user_column
from tests.api.support import write_catalog

ODD = "[bold]x[/bold]\x1b[2J"
ROWS = [*zip(*(column.tolist() for column in generate(80, 120, 25)), strict=True), ("loner", "own", 3.0)]
ROWS += [(ODD, item, rating) for user, item, rating in ROWS if user == 1]


def run(*arguments, given=None):
    return CliRunner().invoke(
        sketchcf, list(map(str, arguments)), input=given, standalone_mode=False, catch_exceptions=False
    )


@pytest.fixture(scope="module")
def ratings_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("ratings") / "ratings.jsonl"
    path.write_text(
        "".join(json.dumps(dict(zip(("user", "item", "rating"), row, strict=True))) + "\n" for row in ROWS)
    )
    return path


@pytest.fixture(scope="module")
def state(ratings_file):
    run("ingest", ratings_file, "--state", ratings_file.parent / "state", "--k", 32)
    return "--state", ratings_file.parent / "state"


@pytest.fixture(scope="module")
def model():
    model = Model(32)
    model.update(*zip(*ROWS, strict=True))
    return model


QUESTIONS = {
    "neighbors 1": lambda model: model.neighbor_records([1])[0],
    "neighbors 1 -n 3 --rank-by kendall": lambda model: model.neighbor_records([1], 3, "kendall")[0],
    "similarity 1 2": lambda model: model.similarity(1, 2),
    "predict 1 7 --weight spearman": lambda model: model.predict(1, 7, "spearman"),
    "predict nobody 7": lambda model: model.predict("nobody", 7),
    "recommend 1 --by rating": lambda model: model.recommend(1, by="rating"),
    "recommend nobody -n 200 --exclude 5 --exclude 6": lambda model: model.recommend(n=200, exclude=[5, 6]),
    "recommend --rated 3=4.5 --rated 9=-1": lambda model: model.recommend(history={3: 4.5, 9: -1}),
    "predict 1 7 --weight fit": lambda model: model.predict(1, 7, "fit"),
    "recommend 1 --rated 3=5 --because": lambda model: model.recommend(1, history={3: 5}, because=True),
    "recommend --rated 3=5 --only 8 --only 9": lambda model: model.recommend(history={3: 5}, only=[8, 9]),
    "similar-items 3 -n 4 --exclude 0": lambda model: model.similar_items(3, 4, exclude=[0]),
    "lookalikes 1 2 -n 10% --by nearest": lambda model: model.lookalikes([1, 2], "10%", by="nearest"),
    "lookalikes 1 2 nobody --skip-unknown -n 5": lambda model: model.lookalikes([1, 2], 5),
}


def rounded(text):
    return json.loads(text, parse_float=lambda number: round(float(number), 9))


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_state_directory_answers_as_the_model_does(state, model, question):
    expected = msgspec.json.encode(QUESTIONS[question](model))
    assert rounded(run(*question.split(), *state, "--json").stdout) == rounded(expected)
    assert len(run(*question.split(), *state).stdout.splitlines()) > 1


def test_files_stand_in_for_arguments(state):
    for from_file, given, spelled in [
        ("lookalikes 1 --seeds-file -", "\ufeff2\r\n\r\n3\r\n", "lookalikes 1 2 3"),
        ("recommend --history -", "item,rating\n3,4\n9,1\n", "recommend --rated 3=4 --rated 9=1"),
        ("recommend 1 -n 200 --exclude-file -", "5\n6", "recommend 1 -n 200 --exclude 5 --exclude 6"),
        ("similar-items 1 --only-file -", "5\n6", "similar-items 1 --only 5 --only 6"),
        ("predict --pairs -", '1,"7"\n', "predict 1 7"),
    ]:
        assert run(*from_file.split(), *state, given=given).stdout == run(*spelled.split(), *state).stdout


@pytest.mark.parametrize(
    ("column", "export"),
    [
        ("user", "user\n1\n2\n3\n"),
        ("user", "user,\n1,\n2,\n3,\n"),
        ("Customer ID", "Customer ID\n1\n2\n3"),
        (
            "customer id",
            '\ufeffName,Customer ID,Date\r\n"Lee, A",1,2024-01-02\r\nB,2,\r\nC,,\r\nD,3,\r\nB,2,\r\n',
        ),
        ("id", "Buyers in May\n\nitem;id;user\n7;1.0;9\n7;2.0;9\n7;3.0;9\n"),
    ],
)
def test_seeds_come_from_a_column(state, column, export):
    found = run("lookalikes", "--seeds-file", "-", "--seeds-column", column, *state, given=export)
    assert found.stdout == run("lookalikes", 1, 2, 3, *state).stdout


def test_a_lone_column_keeps_its_spaces(tmp_path):
    (tmp_path / "seeds.csv").write_text("user\nAnn Lee\nBo Chen\n")
    assert read_user_column(str(tmp_path / "seeds.csv"), "user", "utf-8") == ["Ann Lee", "Bo Chen"]


def test_lookalikes_report_their_lift(state, model):
    lift = model.lookalike_lift(range(30), "50%")
    report = run("lookalikes", *range(30), "-n", "50%", *state).stderr
    assert f"Lift {lift.lift:.1f} over chance: of 6 held-out seeds, {lift.found} are in" in report
    assert not run("lookalikes", *range(30), "--no-lift", *state).stderr


def test_an_audience_runs_no_formula(tmp_path):
    written = {"=1+1": "'=1+1", "+A1": "'+A1", "-A1": "'-A1", "@SUM(A1)": "'@SUM(A1)", "'a": "''a"}
    written |= {" =1": "' =1", "a;=1": "a;'=1", "a\n=1": "a\n'=1", "\t=1": "'\t'=1"}
    written |= {name: name for name in ("007", "-5", 'a,"b"', "a-b@example.com", "名前")}
    events = (json.dumps({"user": user, "item": "i", "rating": 1}) for user in [*written, "=seed"])
    run("ingest", "-", "--state", tmp_path / "state", given="\n".join(events))
    for name in "audience.csv", "audience.parquet":
        run("lookalikes", "=seed", "--state", tmp_path / "state", "-o", tmp_path / name)
    with (tmp_path / "audience.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    exact = pq.read_table(tmp_path / "audience.parquet").to_pylist()
    assert {kept["user"]: row["user"] for kept, row in zip(exact, rows, strict=True)} == written
    assert {row["seed"] for row in rows} == {"'=seed"}
    assert [float(row["score"]) for row in rows] == [row["score"] for row in exact]


def test_one_config_file_serves_both_kinds_of_by(state, tmp_path):
    (config := tmp_path / "config.toml").write_text('by = "rating"\noutput = "lists"\nitems = "a-topic"')
    for question, spelled in ("lookalikes", ()), ("recommend", ("--by", "rating")):
        assert (
            run(question, 1, *state, "--config", config).stdout == run(question, 1, *state, *spelled).stdout
        )
    with pytest.raises(click.UsageError, match="one of common, nearest"):
        run("lookalikes", 1, *state, "--by", "rating")


def test_a_catalog_file_holds_for_queries_and_exports(state, tmp_path):
    entries = {item: {"tags": ["even"] * (item % 2 == 0), "hidden": item < 10} for item in range(120)}
    narrowing = "--items", write_catalog(tmp_path / "catalog.jsonl", entries), "--tag", "even", "-n", 4
    model = Model(32)
    model.update(*zip(*ROWS, strict=True))
    model.update_catalog(entries)
    similar = run("similar-items", 3, *state, *narrowing, "--json").stdout
    assert rounded(similar) == rounded(msgspec.json.encode(model.similar_items(3, 4, tags=["even"])))

    expected = {user: model.recommend(user, 4, tags=["even"], because=True) for user in model.users()}
    for name in "all.jsonl", "all.parquet":
        run("export", tmp_path / name, "--recommendations", "--because", *state, *narrowing)
    lines = map(rounded, (tmp_path / "all.jsonl").read_text().splitlines())
    assert {it["user"]: it["recommendations"] for it in lines} == rounded(msgspec.json.encode(expected))
    rows = pq.read_table(tmp_path / "all.parquet").to_pylist()
    assert {(it["user"], it["rank"], it["item"], *it["because"]) for it in rows} == {
        (user, rank, it.item, *it.because) for user in expected for rank, it in enumerate(expected[user], 1)
    }
    assert {int(it["item"]) for it in rows} <= set(range(10, 120, 2))
    with pytest.raises(click.UsageError, match="--tag goes with --recommendations"):
        run("export", tmp_path / "lists.jsonl", *state, "--tag", "even")


def test_an_empty_only_file_allows_nothing(state):
    assert run("recommend", 1, "--only-file", "-", "--json", *state, given="").stdout == "[]\n"


def test_tables_show_ids_as_text(state):
    heading, first, *_ = run("neighbors", 1, *state).stdout.splitlines()
    assert heading.split() == ["user", "jaccard", "kendall", "spearman", "shared", "exact"]
    assert first.split()[:3] == ["[bold]x[/bold]\\x1b[2J", "1.000", "1.000"]
    assert "No neighbors" in run("neighbors", "loner", *state).stderr


@pytest.mark.parametrize(
    ("question", "given", "cause"),
    [
        ("similarity 1 nobody", None, "unknown user 'nobody'"),
        ("lookalikes 1 nobody", None, "unknown user 'nobody'"),
        ("lookalikes 1 -n many", None, "a share above 0%"),
        ("lookalikes 1 -n 0", None, "n must be"),
        ("lookalikes 1 -o audience.xlsx", None, "one of .csv, .parquet"),
        (
            "lookalikes --seeds-file - --seeds-column id",
            "a,b\n1,2\n",
            "no column 'id'; its first line is 'a,b'",
        ),
        ("lookalikes --seeds-file - --seeds-column id", "1,2,3\n4,5,6\n", "no column 'id'"),
        ("lookalikes --seeds-file - --seeds-column id", "", "no column 'id'"),
        ("lookalikes --seeds-file - --seeds-column id", "id,b\n1.23457E+18,2\n", "line 2: .* lost digits"),
        ("recommend --rated 3=good", None, "item '3' is 'good'"),
        ("recommend --rated 3=nan", None, "item '3' .* not a finite number"),
        ("predict --pairs -", "1,2\n1,2,3\n", "-:2: expected user,item"),
        ("lookalikes --seeds-file -", b"\xff", "not UTF-8"),
    ],
)
def test_bad_questions_name_their_cause(state, question, given, cause):
    with pytest.raises(StreamError, match=cause):
        run(*question.split(), *state, given=given)


def test_an_unknown_user_is_one_line_and_a_failure(state):
    done = subprocess.run(
        [sys.executable, "-m", "stream", "neighbors", "nobody", *state], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "error: unknown user 'nobody'\n")


def test_evaluate_prints_and_plots(ratings_file, tmp_path):
    report = json.loads(run("evaluate", ratings_file, "--sizes", "8,32", "--json").stdout)
    assert report["ratings"] == len(ROWS)
    assert [each["k"] for each in report["methods"] if each["method"] == "sketch"] == [8, 32]
    table = run("evaluate", ratings_file, "--sizes", "8,32", "--plot", tmp_path / "chart.png").stdout
    assert f"{report['methods'][0]['recall']:.3f}" in table
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "at least 50 ratings, and there are 1"),
        ("--sizes 8,many", "whole numbers"),
        ("--sizes 5000", "from 1 to 4,096"),
        ("--plot chart.doc", "ends in one of"),
    ],
)
def test_evaluate_refuses_clearly(tmp_path, options, cause):
    (tmp_path / "few.csv").write_text("user,item,rating\na,x,1\n")
    with pytest.raises(StreamError, match=cause):
        run("evaluate", tmp_path / "few.csv", *options.split())
