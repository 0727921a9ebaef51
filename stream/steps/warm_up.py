"""Running every step once on made-up ratings, so that no kernel is compiled while users wait."""

import dataclasses
from collections.abc import Iterable
from typing import get_args

import msgspec

from sketchcf.events import NEVER, IdColumn, ReadingClock
from sketchcf.population import Population, sketch_batch
from sketchcf.queries import Queries
from sketchcf.results import Order, Resemblance, Weight
from sketchcf.settings import SearchSettings, SketchSettings
from sketchcf.shards import Everyone, Holder, ShardedQueries, Shards
from sketchcf.sketch import Batch
from stream.input.formats import FormatSettings, make_decoder
from stream.settings import ListSettings
from stream.steps.intake import IntakeBatch
from stream.steps.match import Matcher
from stream.steps.packing import unpack
from stream.steps.partitioning import Sharding


def warm_up(
    sketch: SketchSettings, search: SearchSettings, lists: ListSettings, sharded: bool = False
) -> None:
    # Sizes do not change which kernels run, and a tiny k lets a user drop items.
    tiny = dataclasses.replace(sketch, k=2), dataclasses.replace(search, threads=1, lsh_bands=2, lsh_rows=1)
    population = Population(*tiny)
    lists, records = dataclasses.replace(lists, min_interval="0s"), dict[bytes, bytes | None]()
    matcher = Matcher(Everyone(population), lists, 2)
    matcher.adopt([0, 1], 0)
    decoder, clock = make_decoder(FormatSettings()), ReadingClock()

    def fetch(keys: list[bytes]) -> list[bytes | None]:
        return [records.get(key) for key in keys]

    queries = Queries(population, lambda user: population.sketcher.stored(user, fetch))

    def feed(pairs: Iterable[tuple[int, str]], moment: object, repeats: int) -> None:
        rows = [
            msgspec.json.encode(
                {"user": user, "item": item, "rating": user + ord(item) % 5, "timestamp": moment}
            )
            for user, item in pairs
        ] * repeats
        batch = IntakeBatch(2)
        batch.add(decoder.decode([*rows], None, clock.advance(len(rows))), len(rows), 0, [])
        batch.route()
        for packed in batch.packed.values():
            for change in sketch_batch(population, Batch(unpack(packed[0]).events), fetch, NEVER):
                records.update(change.records)
                matcher.note(population.load(change), 0)

    # A round for each way of writing a time. The last has many events for each user.
    for items, moment, repeats in ("abc", 1, 1), ("baa", 2.5, 1), ("ccb", "1970-01-01T00:00:03Z", 20):
        feed(enumerate(items, 1), moment, repeats)
        _match(matcher)
        queries.predict("1", "c")
    population.sketcher.read(records, fetch)
    # Lists are resumed and mended only while few users have changed.
    matcher.adopt([0, 1], 0, IdColumn.of_bytes([b"1"]))
    _match(matcher)
    population.compile_indexes()
    # Enough users with items in common for every query to find some, whatever the hash key.
    feed([(user, item) for user in range(4, 16) for item in "abcde"[user % 4 :][: 1 + user % 3]], 4, 1)
    feed([(twin, item) for twin in (16, 17) for item in "abcde"], 5, 1)
    queries.similarity(16, 17)
    _ask(queries)
    if sharded:
        _ask_shards(Holder(population, fetch), lists)


def _ask_shards(holder: Holder, lists: ListSettings) -> None:
    """The same users play both shards."""
    shards = Shards(
        holder, 0, 2, Sharding(2, 2).shard_of, lambda sent: [Shards.reply(holder, it) for _, it in sent]
    )
    matcher = Matcher(Everyone(holder.population, shards), lists, 2)
    matcher.adopt([0], 0)
    _match(matcher)
    _ask(ShardedQueries(shards))


def _ask(queries: Queries) -> None:
    users = queries.users()
    queries.neighbors_many(users, rank_by="kendall")
    queries.neighbor_records(users[:1])
    queries.show(users[0])
    for item in "abc":
        queries.similar_items(item)
    for order in get_args(Order):
        queries.recommend("1", by=order, history={"d": 1}, because=True)
        queries.recommend_many(users[:6], by=order)
    for weight in get_args(Weight):
        queries.predict_many(users[:6], [*"abcdec"], weight)
    for resemblance in get_args(Resemblance):
        queries.lookalike_lift(users[:6], by=resemblance)


def _match(matcher: Matcher) -> None:
    while not matcher.is_settled:
        for update in list(matcher.round(8, 0)):
            matcher.commit(update, 0)
            matcher.remember(dict(zip(update.records.keys, update.records.values, strict=True)))
