"""What someone in a notebook tries without reading the manual."""

import dataclasses
import inspect
import pprint
import tomllib
from pathlib import Path

import msgspec
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import sketchcf
from sketchcf import Model, SearchSettings, SketchSettings
from sketchcf.synthetic import generate

RATINGS = dict(zip(("user", "item", "rating"), (it.tolist() for it in generate(60, 80, 12)), strict=True))
SETTINGS = SketchSettings, SearchSettings
each_table = pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])


@pytest.fixture(scope="module")
def model():
    made = Model()
    made.update(*RATINGS.values())
    return made


def rated(model, user):
    return model.signature(user).rated()


ANSWERS = {
    "recommend": lambda it: it.recommend(1),
    "because": lambda it: it.recommend(1, because=True) + it.recommend("nobody"),
    "neighbors": lambda it: it.neighbors(1),
    "similarity": lambda it: [it.similarity(1, other) for other in range(2, 9)],
    "lookalikes": lambda it: it.lookalikes(range(8), 5),
    # Polars guesses a column's type from its first hundred rows, unless it is told.
    "a late fallback": lambda it: [it.predict(1, RATINGS["item"][0])] * 200 + [it.predict("nobody", 1)],
}


@pytest.mark.parametrize("ask", ANSWERS.values(), ids=ANSWERS)
def test_answers_become_columns(model, ask):
    answers = ask(model)
    rows = [msgspec.structs.asdict(it) for it in answers]
    assert len(rows) > 1
    from_pandas = pd.DataFrame(answers).astype(object)
    assert from_pandas.where(from_pandas.notna(), None).to_dict("records") == rows
    assert msgspec.json.encode(pl.DataFrame(answers).to_dicts()) == msgspec.json.encode(rows)
    assert repr(answers[0]) in pprint.pformat(answers, width=20)


@each_table
def test_update_takes_a_table(model, table):
    other = Model()
    other.update(table(RATINGS | {"note": RATINGS["item"]}))
    assert other.neighbors_many(model.users()) == model.neighbors_many(model.users())


@each_table
def test_a_table_s_times_and_ops_count(table):
    model = Model()
    rows = {"user": [*"aaaab"], "item": [*"iijji"], "rating": [5, 1, 2, 2, 3], "timestamp": [9, 8, 1, 2, 1]}
    model.update(table(rows | {"op": ["rate", "rate", "rate", "unrate", "rate"]}))
    assert rated(model, "a") == {"i": 5}
    model.unrate(table({"user": ["b"], "item": ["i"]}))
    assert model.users() == ["a"]


def test_one_number_rates_every_row():
    model = Model()
    model.update(["a", "a"], ["i", "j"], 1)
    model.update(pd.DataFrame({"user": ["b"], "item": ["i"], "rating": [5]}), ratings=2.5)
    assert (rated(model, "a"), rated(model, "b")) == ({"i": 1, "j": 1}, {"i": 2.5})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((["a", "b"], ["i", "j"], iter([4, "good"])), ValueError, r"row 1: rating is not .*: 'good'; no row"),
        ((pd.Series([1.5]), ["i"], [1]), ValueError, r"row 0: user is not .*: 1\.5; no row"),
        ((["a"], ["i"], 1, pl.Series(["soon\n"])), ValueError, r"timestamp is not .*: 'soon\\n'; no row"),
        ((["a"], ["i"], float("nan")), ValueError, "rating is not .*: nan; no row"),
        (([None], ["i"], 1), ValueError, "row 0: user is missing or empty; no row"),
        ((pd.DataFrame({"userId": [1], "item": [2]}),), ValueError, "no column 'user', only .*'userId'"),
        ((pl.DataFrame({"user": [1], "item": [2]}),), ValueError, "give ratings, as a column or one number"),
        ((["a"], ["i"]), ValueError, "give ratings, as a column or one number"),
        ((["a"],), TypeError, "a dataframe, or columns of users and items"),
    ],
)
def test_bad_input_names_its_cause(arguments, error, message):
    model = Model()
    with pytest.raises(error, match=message):
        model.update(*arguments)
    assert len(model) == 0


def test_a_history_may_be_a_series_or_a_table(model):
    history = dict(zip(RATINGS["item"][:4], [5, 1, 4, 2], strict=True))
    expected = model.recommend(history=history, by="recent")
    assert expected != model.recommend(by="recent")
    columns = {"item": list(history), "rating": list(history.values())}
    for given in pd.Series(history), pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns):
        assert model.recommend(history=given, by="recent") == expected
    with pytest.raises(ValueError, match="no column 'rating'"):
        model.recommend(history=pd.DataFrame({"item": [1]}))


def test_a_model_describes_itself_without_its_key(model):
    assert repr(model) == "<Model of 60 users: k=256>"
    chosen = Model(8, window="90d", hash_key="a secret", threads=1)
    assert repr(chosen) == "<Model of 0 users: k=8, window='90d', threads=1>"


def test_every_setting_is_a_keyword_with_its_default():
    sketch, search = ({it.name: it.default for it in dataclasses.fields(kind)} for kind in SETTINGS)
    for function, expected in (Model, sketch | search), (Model.load, {"hash_key": "sketchcf"} | search):
        parameters = inspect.signature(function).parameters
        assert {name: it.default for name, it in parameters.items() if name != "path"} == expected
    chosen = SketchSettings(4, "k-hash", "hmac", "key", False, "1d"), SearchSettings("lsh", 0.3, 2, 2, 1)
    population = Model(**vars(chosen[0]), **vars(chosen[1]))._population
    assert (population.sketch_settings, population.search_settings) == chosen


def test_the_version_is_the_package_s():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert sketchcf.__version__ == project["version"]
