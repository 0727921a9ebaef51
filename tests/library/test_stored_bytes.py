"""Saved models, and what damaged bytes do. Set NUMBA_BOUNDSCHECK=1 to check every read as well."""

import dataclasses
import random

import msgspec
import numpy as np
import pytest

from sketchcf import LinearFunctions, Model, SketchSettings, synthetic
from sketchcf.sketch import archive
from sketchcf.sketch.records import FormatError, NewerFormatError, sealed
from tests.support.histories import ITEMS, KINDS
from tests.support.oracle import Event, Store

SHAPES = [
    SketchSettings(4),
    SketchSettings(4, "k-hash"),
    SketchSettings(2, window="36500d"),
    SketchSettings(2, "k-hash", window="36500d"),
]


def varied_records(settings):
    """A full sketch, a short one with a mark, one with a full filter, and an erased user's marker."""
    store = Store(settings)
    store.apply([Event("rate", "full", item, time % 5, time + 1) for time, item in enumerate(ITEMS)])
    store.apply([Event("rate", "short", "i1", 1, 1), Event("unrate", "short", "i2", 0, 1)])
    store.apply([Event("rate", "heavy", str(item), 1, 1) for item in range(4200)])
    store.apply([Event("erase", "gone", "", 0, 1)])
    return store.records


def damaged(content, chance):
    """Most damage falls near the start, where the lengths are."""
    changed = bytearray(content)
    for _ in range(chance.choice([1, 1, 1, 2, 5])):
        at = chance.randrange(min(len(changed), chance.choice([8, 40, 160, len(changed)])) or 1)
        byte = chance.choice([0, 1, 127, 255, chance.randrange(256)])
        removed, added = chance.choice([(1, 1)] * 5 + [(2, 2), (8, 8), (0, 1), (1, 0), (len(changed), 0)])
        changed[at : at + removed] = bytes([byte] * added)
    return bytes(changed)


def exercise(model):
    users = model.users()
    model.neighbors_many(users)
    model.update([*users, "new"], ["i3"] * (len(users) + 1), [2] * (len(users) + 1))
    for user in model.users():
        model.recommend(user)
        model.predict(user, "i1")


@pytest.mark.parametrize("settings", SHAPES)
def test_a_damaged_record_is_refused(settings):
    chance, sketcher = random.Random(1), Store(settings).sketcher
    for record in varied_records(settings).values():
        for bad in {damaged(record, chance) for _ in range(200)} - {record}:
            with pytest.raises(FormatError):
                sketcher.decode([record, bad])


@pytest.mark.parametrize("settings", SHAPES)
def test_damage_under_a_good_checksum_is_refused_or_harmless(settings, tmp_path):
    chance, records, path = random.Random(2), varied_records(settings), tmp_path / "model"
    archive.write(path, settings, records)
    document, refused = msgspec.msgpack.decode(path.read_bytes()), 0
    for key in chance.choices(list(records), k=300):
        bad = {**records, key: sealed(damaged(records[key][:-4], chance))}
        path.write_bytes(sealed(msgspec.msgpack.encode({**document, "records": [*bad.items()]})[:-4]))
        try:
            model = Model.load(path)
        except FormatError:
            refused += 1
        else:
            exercise(model)
    assert 100 < refused < 290


def test_a_damaged_file_is_refused(tmp_path):
    chance, path = random.Random(3), tmp_path / "model"
    records = {key: record for key, record in varied_records(SHAPES[0]).items() if len(record) < 1000}
    archive.write(path, SHAPES[0], records)
    content = path.read_bytes()
    for bad in {damaged(content, chance) for _ in range(300)} - {content}:
        path.write_bytes(bad)
        with pytest.raises(FormatError):
            Model.load(path)
        path.write_bytes(sealed(bad[:-4]))
        try:
            exercise(Model.load(path))
        except ValueError as error:
            assert isinstance(error, FormatError) or "other settings" in str(error)


def test_a_record_under_another_users_key_is_refused(tmp_path):
    records = varied_records(SHAPES[0])
    archive.write(tmp_path / "model", SHAPES[0], dict.fromkeys(records, next(iter(records.values()))))
    with pytest.raises(FormatError, match="another user's key"):
        Model.load(tmp_path / "model")


def test_a_record_made_with_another_hash_key_is_refused():
    records = varied_records(SHAPES[0])
    with pytest.raises(FormatError, match="another hash key"):
        Store(dataclasses.replace(SHAPES[0], hash_key="other")).sketcher.decode(list(records.values()))


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    record = next(iter(varied_records(SHAPES[0]).values()))
    with pytest.raises(NewerFormatError, match="upgrade"):
        Store(SHAPES[0]).sketcher.decode([sealed(b"\x03" + record[1:-4])])
    later = msgspec.msgpack.encode({"sketchcf_model": archive.VERSION + 1, "checksum": bytes(4)})
    (tmp_path / "model").write_bytes(sealed(later[:-4]))
    with pytest.raises(NewerFormatError, match="upgrade"):
        Model.load(tmp_path / "model")


@pytest.mark.parametrize(
    "settings",
    [
        *(SketchSettings(16, *kind) for kind in KINDS),
        SketchSettings(np.int64(16), seen_filter=False),
        SketchSettings(2, "k-hash", "linear", linear=LinearFunctions(((5, 1), (7, 3)), 211)),
    ],
)
def test_a_loaded_model_goes_on_as_the_saved_one(settings, tmp_path):
    users, items, ratings = synthetic.generate(2500, 200, 6)
    model = Model(**vars(settings))
    model.update(users[::2], items[::2], ratings[::2], np.full(len(users[::2]), 10))
    model.erase([0], [30])
    model.save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model", threads=1)
    for either in model, loaded:
        either.update(users, items, ratings + 1, np.full(len(users), 20))
    assert 0 not in loaded
    assert loaded.neighbors_many(range(1, 200)) == model.neighbors_many(range(1, 200))
    assert loaded._store.records() == model._store.records()
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_secret_key_is_needed_and_never_written(tmp_path):
    model = Model(hash_key="open sesame")
    model.update(["ann"], ["a"], [1])
    model.save(tmp_path / "model")
    assert b"sesame" not in (tmp_path / "model").read_bytes()
    with pytest.raises(ValueError, match="hash-key differs"):
        Model.load(tmp_path / "model")
    assert Model.load(tmp_path / "model", hash_key="open sesame").users() == ["ann"]


def test_an_empty_model_is_saved_too(tmp_path):
    Model().save(tmp_path / "model")
    assert len(Model.load(tmp_path / "model")) == 0
