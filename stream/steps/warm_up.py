"""Running every step once on made-up ratings, so that no kernel is compiled while users wait."""

import dataclasses
from typing import get_args

import msgspec

from sketchcf.events import NEVER, IdColumn, ReadingClock
from sketchcf.population import Population, sketch_batch
from sketchcf.queries import Queries
from sketchcf.results import Order
from sketchcf.settings import SearchSettings, SketchSettings
from sketchcf.sketch import Batch
from stream.input.formats import FormatSettings, make_decoder
from stream.settings import ListSettings
from stream.steps.intake import IntakeBatch
from stream.steps.match import Matcher
from stream.steps.packing import unpack


def warm_up(sketch: SketchSettings, search: SearchSettings, lists: ListSettings) -> None:
    # Sizes do not change which kernels run, and a tiny k lets a user drop items.
    tiny = dataclasses.replace(sketch, k=2), dataclasses.replace(search, threads=1, lsh_bands=2, lsh_rows=1)
    population = Population(*tiny)
    matcher, records = (
        Matcher(population, dataclasses.replace(lists, min_interval="0s"), 2),
        dict[bytes, bytes | None](),
    )
    matcher.adopt([0, 1], 0)
    decoder, clock = make_decoder(FormatSettings()), ReadingClock()

    def fetch(keys: list[bytes]) -> list[bytes | None]:
        return [records.get(key) for key in keys]

    queries = Queries(population, lambda user: population.sketcher.stored(user, fetch))
    # A round for each way of writing a time. The last has many events for each user.
    for items, moment, repeats in ("abc", 1, 1), ("baa", 2.5, 1), ("ccb", "1970-01-01T00:00:03Z", 20):
        rows = [
            msgspec.json.encode({"user": user, "item": item, "rating": user, "timestamp": moment})
            for user, item in enumerate(items, 1)
        ] * repeats
        batch = IntakeBatch(2)
        batch.add(decoder.decode([*rows], None, clock.advance(len(rows))), len(rows), 0, [])
        batch.route()
        for packed in batch.packed.values():
            for change in sketch_batch(population, Batch(unpack(packed[0]).events), fetch, NEVER):
                records.update(change.records)
                matcher.note(population.load(change), 0)
        _match(matcher)
        queries.predict("1", "c")
    population.sketcher.read(records, fetch)
    # Lists are resumed and mended only while few users have changed.
    matcher.adopt([0, 1], 0, IdColumn.of_bytes([b"1"]))
    _match(matcher)
    population.compile_indexes()
    queries.similarity("1", 2)
    for item in "abc":  # which of them the sketches hold depends on the hash key
        queries.similar_items(item)
        for by in get_args(Order):
            queries.recommend(history={item: 1}, by=by)
    queries.recommend("1", history={"a": 1})
    queries.recommend_many(["1"])


def _match(matcher: Matcher) -> None:
    while not matcher.is_settled:
        for update in list(matcher.round(8, 0)):
            matcher.commit(update, 0)
            matcher.remember(dict(zip(update.records.keys, update.records.values, strict=True)))
