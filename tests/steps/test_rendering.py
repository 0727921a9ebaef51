"""The compiled JSON writer against msgspec."""

import json

import msgspec
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sketchcf.events.id_column import IdColumn
from sketchcf.similarity.estimates import ESTIMATE, NOBODY
from sketchcf.similarity.listing import as_records
from stream.steps.lists.rendering import render

CORRELATIONS = st.floats(-1, 1) | st.sampled_from([np.nan, -4e-7, 1e-6, 0.9999996, 0.1234565])


@given(st.lists(st.text(min_size=1) | st.just('"\\\n'), min_size=1, max_size=12, unique=True), st.data())
def test_records_decode_to_the_result_objects(ids, data):
    someone = st.integers(0, len(ids) - 1)
    neighbor = st.tuples(
        someone, st.floats(0, 1), CORRELATIONS, CORRELATIONS, st.integers(1, 4096), st.booleans()
    )
    lists = data.draw(st.lists(st.tuples(someone, st.lists(neighbor, max_size=4)), max_size=5))
    estimates, names = np.zeros((len(lists), 4), ESTIMATE), IdColumn.of_list(ids)
    estimates["user"] = NOBODY
    for row, (_, neighbors) in zip(estimates, lists, strict=True):
        row[: len(neighbors)] = neighbors
    users = np.array([user for user, _ in lists], np.int64)
    expected = msgspec.to_builtins(as_records(users, estimates, names))
    rendered = render(users, estimates, names)
    assert [json.loads(record) for record in rendered] == expected
    assert not any(b":-0.0," in record for record in rendered)


def test_the_longest_numbers_fit():
    estimates = np.zeros((50, 1000), ESTIMATE)
    estimates[:] = 0, 0.123456, -0.123456, -0.123456, 4096, False
    records = render(np.zeros(50, np.int64), estimates, IdColumn.of_list(["u"]))
    assert {len(json.loads(record)["neighbors"]) for record in records} == {1000}
