import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sketchcf.events.id_column import IdColumn
from sketchcf.events.id_table import IdTable

# Two bytes only, so that names often differ in just their length or one place.
alike = st.lists(st.sampled_from([0, 1]), max_size=20).map(bytes)
byte_names = st.lists(alike | st.binary(max_size=40), max_size=60)
integers = st.integers(-(2**63), 2**63 - 1)


@given(byte_names, byte_names, st.data())
def test_names_survive_joining_and_taking(first, second, data):
    joined = IdColumn.concat([IdColumn.of_bytes(first), IdColumn.of_bytes([b"x", *second])])
    expected = [*first, b"x", *second]
    assert joined.to_bytes() == expected
    rows = data.draw(st.lists(st.integers(0, len(expected) - 1)))
    assert joined.take(np.array(rows, int)).to_bytes() == [expected[row] for row in rows]


@given(st.lists(integers | st.integers(0, 2**64 - 1) | st.text(max_size=300)))
def test_lists_of_strings_and_integers_are_spelled_as_python_does(values):
    assert IdColumn.of_list(values).to_text() == list(map(str, values))


def test_integers_at_every_boundary():
    powers = [2**power for power in range(64)] + [10**power for power in range(19)]
    values = [sign * power + step for power in powers for sign in (1, -1) for step in (-1, 0, 1)]
    values = [value for value in values if -(2**63) <= value < 2**63]
    assert IdColumn.of_integers(np.array(values)).to_text() == list(map(str, values))
    assert IdColumn.of_list(values).to_text() == list(map(str, values))


@pytest.mark.parametrize("values", [[-32] * 70_000, [-128] * 16, ["x" * 70_000, "", "y" * 256, 5]])
def test_long_lists_and_long_strings(values):
    assert IdColumn.of_list(values).to_text() == list(map(str, values))


@pytest.mark.parametrize("value", [True, 1.0, None, b"a", "\ud800"])
def test_other_values_are_left_to_the_caller(value):
    assert IdColumn.of_list(["a", value]) is None
    assert IdColumn.of_list([1, value]) is None


@given(st.lists(st.text("a\0é", max_size=3)))
def test_an_id_may_hold_a_nul(values):
    assert IdColumn.of_list(values).to_bytes() == [value.encode() for value in values]
    assert IdColumn.of_list(values).to_text() == values


def test_a_character_split_between_two_ids_is_not_text():
    with pytest.raises(UnicodeDecodeError):
        IdColumn.of_bytes([b"\xc3", b"\xa9"]).to_text()


@given(st.lists(byte_names, max_size=5), byte_names)
def test_a_vocabulary_numbers_as_a_dictionary_does(additions, asked):
    table, numbers = IdTable(), {}
    for names in additions:
        expected = [numbers.setdefault(name, len(numbers)) for name in names]
        assert table.add(IdColumn.of_bytes(names)).tolist() == expected
    asked = [*asked, *numbers]
    assert table.find(IdColumn.of_bytes(asked)).tolist() == [numbers.get(name, -1) for name in asked]
    assert table.ids.to_bytes() == list(numbers)


def test_a_vocabulary_keeps_its_numbers_as_it_grows():
    listed = [b"%d" % number * (1 + number % 7) + b"." for number in range(30_000)]
    listed = [*dict.fromkeys(listed), b"x" * 1024]
    table, names = IdTable(), IdColumn.of_bytes(listed)
    assert np.array_equal(table.add(names), np.arange(len(listed)))
    assert np.array_equal(table.find(names), np.arange(len(listed)))
