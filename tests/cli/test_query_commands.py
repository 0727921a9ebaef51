"""The query commands on a state directory, and `evaluate`."""

import json
import subprocess
import sys

import msgspec
import pytest
from click.testing import CliRunner

from sketchcf import Model
from sketchcf.synthetic import generate
from stream.cli import sketchcf
from stream.errors import StreamError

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
        ("predict --pairs -", '1,"7"\n', "predict 1 7"),
    ]:
        assert run(*from_file.split(), *state, given=given).stdout == run(*spelled.split(), *state).stdout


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
