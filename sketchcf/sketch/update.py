"""Applying events to sketches."""

from typing import Any

from sketchcf.arrays import choose, move
from sketchcf.compiled import Array, inlined, kernel
from sketchcf.names import Names
from sketchcf.sketch import retention, seen
from sketchcf.sketch.grouping import UserEvents
from sketchcf.sketch.hashing import NO_ITEM, Family, Items
from sketchcf.sketch.retention import Scratch
from sketchcf.sketch.sketches import NONE_DROPPED, Rules, Sketches


def updated(
    old: Sketches, users: Names, events: UserEvents, items: Items, rules: Rules, horizon: int
) -> Sketches:
    """The sketches after the events, without entries dated at or before the horizon."""
    most = int(old.offsets[-1] + events.offsets[-1] - events.offsets[0])
    new = Sketches.with_room(users, most, most + int(old.seen_offsets[-1]))
    _update(old, events, items.hashes, items.family, rules, horizon, Scratch.of(rules), new)
    return new


@inlined
def _place_of(entries: Array, size: int, item_hash: Any) -> int:
    low, span = 0, size
    while span > 1:
        half = span >> 1
        low = choose(entries[low + half - 1].hash < item_hash, low + half, low)
        span -= half
    return low + (span == 1 and entries[low].hash < item_hash)


@kernel
def _thin(
    entries: Array,
    words: Array,
    seen_size: int,
    family: Family,
    rules: Rules,
    horizon: int,
    scratch: Scratch,
) -> tuple[int, int]:
    """Close up the entries that are still needed. Returns their count, and the seen filter's size."""
    if rules.positional:
        retention.mark_needed_by_position(entries, family, rules.windowed, horizon, scratch)
    else:
        retention.mark_needed_by_rank(entries, rules.k, horizon, scratch)
    size = 0
    for entry in range(len(entries)):
        if scratch.needed[entry]:
            move(entries, size, entries, entry, 1)
            size += 1
        elif rules.seen_filter:
            seen_size = seen.add(words, seen_size, entries[entry].hash, scratch.seen)
    return size, seen_size


@kernel
def _update(
    old: Sketches,
    events: UserEvents,
    hashes: Array,
    family: Family,
    rules: Rules,
    horizon: int,
    scratch: Scratch,
    new: Sketches,
) -> None:
    thins = rules.positional or rules.windowed
    for user in range(len(old.heads)):
        entries, words = new.entries[new.offsets[user] :], new.seen[new.seen_offsets[user] :]
        size = old.offsets[user + 1] - old.offsets[user]
        seen_size = old.seen_offsets[user + 1] - old.seen_offsets[user]
        move(entries, 0, old.entries, old.offsets[user], size)
        move(words, 0, old.seen, old.seen_offsets[user], seen_size)
        threshold, newest, mark = old.heads[user].threshold, old.heads[user].newest, old.heads[user].mark
        # Thinning is costly, so entries pile up between times. Plain bottom-k drops one at once.
        room = 2 * max(size, rules.k) if thins else rules.k

        step, last = events.offsets[user], events.offsets[user + 1]
        while True:
            while step < last and size <= room:
                event = events.steps[step]
                step += 1
                time = event.time
                if time <= mark:
                    continue
                if event.item == NO_ITEM:
                    size, seen_size, threshold, mark = 0, 0, NONE_DROPPED, max(time, newest)
                    continue
                newest = max(newest, time)
                item_hash = hashes[event.item]
                if item_hash >= threshold:
                    if rules.seen_filter:
                        seen_size = seen.add(words, seen_size, item_hash, scratch.seen)
                    continue
                # Most events come by ascending hash, and belong at the end.
                at_end = size == 0 or entries[size - 1].hash < item_hash
                place: int = size if at_end else _place_of(entries, size, item_hash)
                if at_end:
                    size += 1
                elif entries[place].hash != item_hash:
                    move(entries, place + 1, entries, place, size - place)
                    size += 1
                elif time < entries[place].time:
                    continue
                entry = entries[place]
                entry.hash, entry.time, entry.item, entry.rating = item_hash, time, event.item, event.rating

            if thins:
                size, seen_size = _thin(entries[:size], words, seen_size, family, rules, horizon, scratch)
            while size > rules.most_entries:
                size -= 1
                threshold = entries[size].hash
                if rules.seen_filter:
                    seen_size = seen.add(words, seen_size, threshold, scratch.seen)
            if step == last:
                break
            room = 2 * max(size, rules.k) if thins else rules.k

        head = new.heads[user]
        head.threshold, head.newest, head.mark = threshold if size else NONE_DROPPED, newest, mark
        new.offsets[user + 1] = new.offsets[user] + size
        new.seen_offsets[user + 1] = new.seen_offsets[user] + (seen_size if size else 0)
