"""Applying events to sketches. docs/input.md has the rules of time and order.

For each of a user's events, in order of arrival:

1. An in-order event that is dated before the entry that it replaces takes that entry's time.
2. An event dated up to the erase mark is ignored. An erase empties the sketch and moves the mark.
3. An item whose hash is past the threshold goes to the seen filter.
4. Otherwise the newest event stands, except that a raise combines with the item's entry.
"""

from typing import Any

from sketchcf.events.checks import IN_ORDER, RAISES, UNDATED
from sketchcf.events.id_column import IdColumn
from sketchcf.events.times import SLACK, TAGS
from sketchcf.kernels.arrays import first_at_least, move
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.sketch import retention, seen
from sketchcf.sketch.grouping import UserEvents
from sketchcf.sketch.hashing import NO_ITEM, Family, Items
from sketchcf.sketch.retention import Scratch
from sketchcf.sketch.sketches import NONE_DROPPED, Rules, Sketches, time_of

_MILLISECOND = 10**6  # Kafka's times are no finer


def updated(
    old: Sketches, users: IdColumn, events: UserEvents, items: Items, rules: Rules, horizon: int
) -> tuple[Sketches, int]:
    """The sketches after the events, less entries up to the horizon, and the count that marks dropped."""
    most = int(old.offsets[-1] + events.offsets[-1] - events.offsets[0])
    new = Sketches.with_room(users, most, most + int(old.seen_offsets[-1]))
    return new, _update(old, events, items.hashes, items.family, rules, horizon, Scratch.of(rules), new)


@inlined
def _follows(time: int, applied: int) -> bool:
    """Whether an event that is in order comes after one already applied. Across partitions, times decide."""
    tag, other = time % TAGS, applied % TAGS
    return tag in (0, other) or applied - time <= (_MILLISECOND if other else SLACK)


@inlined
def _not_before(time: int, applied: int) -> int:
    """The first time from both on that has the event's tag."""
    return time if time >= applied else applied + (time - applied) % TAGS


@inlined
def _raise(entry: Any, time: int, rating: float) -> None:
    was, only_raised = time_of(entry.stamp), entry.stamp < 0
    if only_raised or time >= was:  # or else it may be from before an unrate
        entry.stamp = ~max(time, was) if only_raised else time
        entry.rating = entry.rating if entry.rating > rating else rating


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
) -> int:
    thins, ignored = rules.positional or rules.windowed, 0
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
                time, flags = event.time, event.user_and_flags
                if time <= mark:
                    if not (flags & UNDATED and (event.item == NO_ITEM or _follows(time, mark))):
                        ignored += 1
                        continue
                    time = _not_before(time, mark)
                if event.item == NO_ITEM:
                    mark = _not_before(time, newest) if flags & UNDATED else max(time, newest)
                    size, seen_size, threshold = 0, 0, NONE_DROPPED
                    continue
                newest = max(newest, time)
                item_hash = hashes[event.item]
                if item_hash >= threshold:
                    if rules.seen_filter:
                        seen_size = seen.add(words, seen_size, item_hash, scratch.seen)
                    continue
                # Most events come by ascending hash, and belong at the end.
                at_end = size == 0 or entries[size - 1].hash < item_hash
                place: int = size if at_end else first_at_least(entries[:size]["hash"], item_hash)
                if at_end:
                    size += 1
                elif entries[place].hash != item_hash:
                    move(entries, place + 1, entries, place, size - place)
                    size += 1
                else:
                    was = time_of(entries[place].stamp)
                    if time < was and flags & IN_ORDER and _follows(time, was):
                        time = _not_before(time, was)
                    if flags & RAISES:
                        # The older one counts only if a window would have kept it, whatever the batches.
                        older = min(time, was)
                        if not rules.windowed or (
                            older > max(horizon, max(time, was) - rules.span)
                            and retention.is_needed(entries[:size], place, older, family, rules, scratch)
                        ):
                            _raise(entries[place], time, event.rating)
                            continue
                    if time < was:
                        continue
                entry = entries[place]
                entry.hash, entry.item, entry.rating = item_hash, event.item, event.rating
                entry.stamp = ~time if flags & RAISES else time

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
    return ignored
