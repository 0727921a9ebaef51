"""The exact search under bottom-k where ratings are sparse: each item lists its raters.

The lists do not change. Users who change leave them, for a small scan that is searched as well.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from sketchcf.index import top_n
from sketchcf.index.base import Index
from sketchcf.index.derived import Maintained
from sketchcf.index.scan import ScanIndex
from sketchcf.index.tiles import SLOT
from sketchcf.index.top_n import Searches
from sketchcf.kernels.arrays import grown, offsets_of, prefetch, signed
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.similarity.estimates import NOBODY
from sketchcf.similarity.overlap import sampled_jaccard
from sketchcf.sketch.hashing import NO_ITEM, Items
from sketchcf.sketch.profiles import Profiles, ProfileTable, count_raters, items_of

# Lists are quicker than the scan while an average user's items list fewer than this share of the users.
SPARSE = 0.06
_LIST = np.dtype([("start", "u4"), ("plural", "u4")])  # those with a single item stand before `plural`
_COUNTER_LIMIT = 2**16 - 1
_GRADES = 96


def is_sparse(profiles: Profiles, members: Array, items: int) -> bool:
    entries = int(profiles.heads["count"][members].sum(dtype=np.int64))
    limit = SPARSE * len(members) ** 2
    if not entries or entries >= 2**32 or entries**2 / items > limit:  # even if all items were equally rare
        return False
    raters = np.zeros(items, np.int64)
    count_raters(profiles, members, raters)
    return bool(np.square(raters, dtype=float).sum() < limit)


class _Lists(NamedTuple):
    """Users have slots in order of size, and then of priority. Those with sampled profiles come last."""

    slots: Array
    lists: Array  # by item, and one more
    entries: Array  # slot numbers, ascending in each list
    first_sampled: int


class _Tally(NamedTuple):
    counters: Array  # by slot: the query's base, plus the shared items if there are any
    repeated: Array  # the slots that share more than one
    grades: Array  # of their scores
    graded: Array  # how many have each grade

    @classmethod
    def of_size(cls, slots: int) -> Self:
        counters, repeated = np.zeros(slots, np.uint16), np.empty(slots + 1, np.uint32)
        return cls(counters, repeated, np.empty(slots, np.uint8), np.empty(_GRADES, np.int32))


class PostingsIndex(Index, Maintained):
    def __init__(self, table: ProfileTable, items: Items, members: Array) -> None:
        super().__init__(table, items)
        heads = table.profiles.heads[members]
        order = np.lexsort((~heads["priority"], heads["size"], heads["theta"] < 1))
        slots = np.empty(len(members), SLOT)
        slots["user"] = members = members[order]
        for field in "size", "theta", "priority":
            slots[field] = heads[field][order]
        raters, lists = np.zeros(items.size, np.int64), np.empty(items.size + 1, _LIST)
        count_raters(table.profiles, members, raters)
        lists["start"] = lists["plural"] = starts = offsets_of(raters)
        entries = np.empty(starts[-1], np.uint32)
        self._lists = _Lists(slots, lists, entries, int(np.count_nonzero(slots["theta"] == 1)))
        _fill(self._lists, table.profiles, starts)
        self._slots = np.full(len(table.profiles.heads), NOBODY, np.int32)
        self._slots[members] = np.arange(len(members))
        self._changed = ScanIndex(table, items, members[:0], changes=len(members) // 16 + 64)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self._lists[:3], self._slots)) + self._changed.nbytes

    def prefers_rebuild(self, changes: int) -> bool:
        return self._changed.prefers_rebuild(changes)

    def remove(self, users: Array) -> None:
        self._slots = grown(self._slots, len(self._table.profiles.heads), NOBODY)
        slots = self._slots[users]
        self._changed.remove(users[slots == NOBODY])
        self._lists.slots["user"][slots[slots != NOBODY]] = NOBODY
        self._slots[users] = NOBODY

    def add(self, users: Array) -> None:
        self._changed.add(users)

    def guards_changed(self, users: Array) -> None:
        self._changed.guards_changed(users)

    def renumber_items(self, kept: Array) -> bool:
        return False

    def use(self, table: ProfileTable) -> None:
        super().use(table)
        self._changed.use(table)

    def _offer_candidates(self, searches: Searches) -> None:
        top_n.start_from_listed(searches, self._table.profiles)
        _search(self._lists, searches, _Tally.of_size(len(self._lists.slots)))
        self._changed.scan(searches)


@kernel
def _fill(index: _Lists, profiles: Profiles, next_place: Array) -> None:
    for slot in range(len(index.slots)):
        items = items_of(profiles, index.slots[slot].user)
        for item in items:
            index.entries[next_place[item]] = slot
            next_place[item] += 1
            if len(items) == 1 and slot < index.first_sampled:
                index.lists[item].plural += 1


@inlined
def _raters(index: _Lists, item: Any, plural: bool) -> Array:
    last = len(index.lists) - 1  # an item that is newer than the lists gets this empty one
    own, following = index.lists[min(signed(item), last)], index.lists[min(signed(item) + 1, last)]
    return index.entries[own.plural if plural else own.start : following.start]


@inlined
def _shared(tally: _Tally, base: int, slot: Any) -> int:
    return signed(tally.counters[slot]) - base


@inlined
def _grade(score: float) -> int:
    """From 0 for a score of 1, eight to each halving. These are the leading bits of the number."""
    bits: Any = np.float64(score).view(np.int64)
    return min((1023 << 3) - (bits >> 49), _GRADES - 1)


@inlined
def _score(searches: Searches, query: int, slot: Any, shared: int) -> float:
    head = searches.profiles.heads[searches.rows[query]]
    return sampled_jaccard(shared, head.size, head.theta, slot.size, slot.theta)


@inlined
def _ties(searches: Searches, query: int, slot: Any) -> bool:
    return _score(searches, query, slot, 1) == searches.best[query, 0].score


@inlined
def _note_entry(searches: Searches, query: int, slot: Any, shared: int) -> None:
    if slot.user != NOBODY:
        top_n.note_entry(searches, query, signed(slot.user), _score(searches, query, slot, shared))


@inlined
def _offer(searches: Searches, query: int, slot: Any, shared: int) -> bool:
    """Returns whether the user's score reached the floor, even if they had no right to a place."""
    score = _score(searches, query, slot, shared)
    rank = top_n.rank(searches.profiles.heads[searches.rows[query]], slot.priority)
    reached = top_n.beats(score, rank, searches.best[query, 0])
    if reached and slot.user != NOBODY:
        top_n.admit(searches, query, signed(slot.user), score, rank)
    return reached


@kernel
def _count(index: _Lists, items: Array, base: int, tally: _Tally) -> int:
    """Count the items shared with each user who has several. Returns how many share several."""
    counters, repeated = tally.counters, tally.repeated
    found, zero = np.uint64(0), np.uint32(base)
    for item in items:
        raters = _raters(index, item, True)
        for i in range(np.uint64(len(raters))):
            slot = raters[i]
            count = max(np.uint32(counters[slot]), zero)
            counters[slot] = count + 1
            repeated[found] = slot
            found += np.uint64(count == zero + 1)
    return signed(found)


@kernel
def _offer_repeated(
    index: _Lists, searches: Searches, query: int, base: int, tally: _Tally, count: int
) -> None:
    """The best grades go first, and set a floor that keeps the rest from disturbing the heap."""
    head, (counters, repeated, grades, graded) = searches.profiles.heads[searches.rows[query]], tally
    graded[:] = 0
    for i in range(count):
        slot = index.slots[repeated[i]]
        score = sampled_jaccard(
            signed(counters[repeated[i]]) - base, head.size, head.theta, slot.size, slot.theta
        )
        grades[i] = _grade(score)
        graded[grades[i]] += 1
    first, last = 0, -1
    while last < _grade(searches.best[query, 0].score):
        first, taken = last + 1, 0
        while taken <= searches.best.shape[1] and last < _GRADES - 1:
            last += 1
            taken += graded[last]
        for i in range(count if taken else 0):
            if np.uint8(grades[i] - first) <= np.uint8(last - first):
                _offer(searches, query, index.slots[repeated[i]], _shared(tally, base, repeated[i]))


@inlined
def _first_below_asker(index: _Lists, raters: Array, low: int, high: int, asker: Any) -> int:
    """Among the raters of the size of `raters[low]`, the first whose priority is below the asker's."""
    size = index.slots[raters[low]].size
    while low < high:
        middle = (low + high) // 2
        slot = index.slots[raters[middle]]
        if slot.size == size and slot.priority >= asker.priority:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _offer_single_shares(index: _Lists, searches: Searches, query: int, base: int, tally: _Tally) -> None:
    """With one item shared, the smallest users score highest, and they head each list."""
    head = searches.profiles.heads[searches.rows[query]]
    highest = 1 / (head.size * head.theta)  # among those who are not sampled
    for item in items_of(searches.profiles, searches.rows[query]):
        raters = _raters(index, item, False)
        end = len(raters)
        while end and raters[end - 1] >= index.first_sampled:
            end -= 1
            if _shared(tally, base, raters[end]) == 1:
                _offer(searches, query, index.slots[raters[end]], 1)
        at = 0 if highest >= searches.best[query, 0].score * top_n.SLACK else end
        while at < end:
            slot = index.slots[raters[at]]
            falls_short = _shared(tally, base, raters[at]) <= 1 and not _offer(searches, query, slot, 1)
            # Under a sampled query, scores rise with size until the user could hold the scaled overlap.
            if not falls_short or slot.size < 1 / head.theta:
                at += 1
            elif slot.priority >= head.priority and _ties(searches, query, slot):
                at = _first_below_asker(index, raters, at, end, head)  # where the ring's ranks are highest
            else:
                break


@kernel
def _note_entries(
    index: _Lists, searches: Searches, query: int, base: int, tally: _Tally, count: int
) -> None:
    for number in tally.repeated[:count]:
        _note_entry(searches, query, index.slots[number], _shared(tally, base, number))
    for item in items_of(searches.profiles, searches.rows[query]):
        for number in _raters(index, item, False):
            if _shared(tally, base, number) <= 1:
                _note_entry(searches, query, index.slots[number], 1)


@kernel
def _offer_holders(index: _Lists, searches: Searches, query: int, base: int, tally: _Tally) -> None:
    required, is_own = searches.required[query], False
    for item in items_of(searches.profiles, searches.rows[query]):
        is_own |= item == required
    for number in _raters(index, required, not is_own):
        shared = max(_shared(tally, base, number), 1 if is_own else 0)
        if shared:
            _offer(searches, query, index.slots[number], shared)


@inlined
def _look_ahead(index: _Lists, searches: Searches, query: int) -> None:
    last = len(searches.rows) - 1
    for item in items_of(searches.profiles, searches.rows[min(query + 2, last)]):
        prefetch(index.lists, item)
    for item in items_of(searches.profiles, searches.rows[min(query + 1, last)]):
        if item < len(index.lists):
            prefetch(index.entries, index.lists[item].start)
            prefetch(index.entries, index.lists[item].plural)
    for item in items_of(searches.profiles, searches.rows[query]):
        raters = _raters(index, item, False)
        for i in range(min(len(raters), 2)):
            prefetch(index.slots, raters[i])


@kernel
def _search(index: _Lists, searches: Searches, tally: _Tally) -> None:
    base = 0
    for query in range(len(searches.rows)):
        _look_ahead(index, searches, query)
        items = items_of(searches.profiles, searches.rows[query])
        if base + len(items) > _COUNTER_LIMIT:
            tally.counters[:], base = 0, 0
        repeated = _count(index, items, base, tally)
        if searches.required[query] != NO_ITEM:
            _offer_holders(index, searches, query, base, tally)
        else:
            _offer_repeated(index, searches, query, base, tally, repeated)
            _offer_single_shares(index, searches, query, base, tally)
        if len(searches.guards):
            _note_entries(index, searches, query, base, tally, repeated)
        base += len(items)
