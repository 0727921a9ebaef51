"""What queries need of each sketch, packed small: its live items and their ratings, without times."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from sketchcf.kernels.arrays import grown, mix, move, prefetch, reserved, signed
from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.sketch import minima
from sketchcf.sketch.hashing import Family
from sketchcf.sketch.minima import Minima
from sketchcf.sketch.sketches import NONE_DROPPED, Rules, Sketches

PROFILE_HEAD = np.dtype(
    [
        ("start", "i8"),  # in words
        ("theta", "f8"),  # the share of the user's items that the profile holds; 1 if it holds all
        ("size", "f8"),  # how many items the user has rated, estimated
        ("priority", "u4"),  # 31 bits from the user's ID, so that every process breaks ties alike
        ("count", "u2"),  # live entries; zero for a user who is gone
        ("grades", "u2"),  # distinct ratings
    ],
    align=True,
)
_LANES = 8
_LOWEST, _HIGHEST = np.int32(-(2**31)), np.int32(2**31 - 1)
_BELOW_ONE = float(np.nextafter(1.0, 0.0))


class _Grading(NamedTuple):
    """Room to work on one user's ratings, as `_ordered` bits."""

    ratings: Array
    levels: Array
    distinct: Array


class Profiles(NamedTuple):
    """A user's words are: item numbers by ascending hash; each item's level, which is the place of its
    rating among the user's distinct ratings, in 4 to 16 bits; those ratings, ascending; and under k-hash,
    the signature.
    """

    heads: Array
    words: Array
    floats: Array  # the same memory as float32
    signature_length: int  # zero under bottom-k

    @classmethod
    def over(cls, heads: Array, words: Array, signature_length: int) -> Self:
        return cls(heads, words, words.view(np.float32), signature_length)

    @classmethod
    def of(cls, sketches: Sketches, family: Family, rules: Rules) -> Self:
        users, signature_length = len(sketches.heads), rules.k * rules.positional
        words = np.empty(3 * sketches.offsets[-1] + signature_length * users, np.uint32)
        profiles = cls.over(np.zeros(users, PROFILE_HEAD), words, signature_length)
        scratch = np.empty(rules.most_entries, bool), _Grading(*np.empty((3, rules.k + _LANES), np.int32))
        _build(sketches, family, rules.k, Minima.of_size(signature_length), *scratch, profiles)
        return profiles

    def take(self, rows: Array) -> Self:
        """A copy of these rows, without gaps."""
        heads, words = np.zeros(len(rows), PROFILE_HEAD), np.empty(_total_length(self, rows), np.uint32)
        taken = self.over(heads, words, self.signature_length)
        _put(taken, 0, np.arange(len(rows)), self, rows, True)
        return taken


@inlined
def items_of(profiles: Profiles, user: int) -> Array:
    head = profiles.heads[user]
    return profiles.words[head.start : head.start + head.count]


@inlined
def ask_for_items(profiles: Profiles, user: int) -> None:
    """Start fetching a profile into the cache. The processor follows on from its first lines by itself."""
    head = profiles.heads[user]
    for word in range(0, min(signed(head.count), 256) + 15, 16):
        prefetch(profiles.words, head.start + word)


@inlined
def _level_bits(head: Any) -> int:
    return 4 if head.grades <= 16 else 8 if head.grades <= 256 else 16


@inlined
def levels_of(profiles: Profiles, user: int) -> Any:
    """What `level_of` needs. Taken before a loop, it is not read again after each write."""
    head = profiles.heads[user]
    return profiles.words[head.start + head.count :], np.uint64(_level_bits(head))


@inlined
def level_of(levels: Any, entry: Any) -> Any:
    words, bits = levels
    bit, mask = np.uint64(entry) * bits, np.uint32((np.uint64(1) << bits) - np.uint64(1))
    return np.uint32(words[bit >> np.uint64(5)] >> np.uint32(bit & np.uint64(31))) & mask


@inlined
def _grades_start(head: Any) -> int:
    return head.start + head.count + (signed(head.count) * _level_bits(head) + 31) // 32


@inlined
def grades_of(profiles: Profiles, user: int) -> Array:
    """The rating of entry i is `grades_of(...)[level_of(..., i)]`."""
    head = profiles.heads[user]
    return profiles.floats[_grades_start(head) : _grades_start(head) + head.grades]


@inlined
def signature_of(profiles: Profiles, user: int) -> Array:
    """For each position, twice its minimum, plus one if the item that holds it was unrated."""
    start = _grades_start(profiles.heads[user]) + profiles.heads[user].grades
    return profiles.words[start : start + profiles.signature_length]


@inlined
def _length(head: Any, signature_length: int) -> int:
    return (_grades_start(head) - head.start + head.grades + signature_length) * (head.count > 0)


@inlined
def _priority(name: Array) -> Any:
    bits = np.uint64(len(name))
    for byte in name:
        bits = mix(bits + np.uint64(byte) + np.uint64(1))
    return bits >> np.uint64(33)


@inlined
def _ordered(bits: Any) -> Any:
    """Turns a float's bits into a whole number that sorts as the float does, and back."""
    return np.int32(bits ^ (bits >> 31 & _HIGHEST))


@kernel
def _grade(grading: _Grading, count: int) -> int:
    """Fill in the levels and the distinct ratings, and return how many those are.

    Each pass finds the next higher rating. Scales are short, and passes over whole vectors beat sorting.
    """
    padded = -(-count // _LANES) * _LANES
    ratings, levels = grading.ratings[:padded], grading.levels[:padded]
    ratings[count:], levels[:] = _LOWEST, -1
    grades, last = 0, _LOWEST
    while True:
        following = _HIGHEST
        for i in range(len(ratings)):
            following = min(following, ratings[i] if ratings[i] > last else _HIGHEST)
            levels[i] += ratings[i] > last
        if following == _HIGHEST:
            return grades
        grading.distinct[grades] = last = following
        grades += 1


@kernel
def _size_from_minima(found: Minima, prime: Any, entries: Array) -> float:
    """The smallest of n uniform values is about 1/n. Positions held by unrated items are discounted."""
    total, live = 0.0, 0
    for position in range(len(found.keys)):
        total -= np.log1p(-((found.keys[position] >> np.uint64(32)) + 0.5) / (prime + 1.0))
        live += not np.isnan(entries[found.holders[position]].rating)
    return max(len(found.keys) - 1, 1) / total * live / len(found.keys)


@kernel
def _build(
    sketches: Sketches,
    family: Family,
    k: int,
    found: Minima,
    sampled: Array,
    grading: _Grading,
    profiles: Profiles,
) -> None:
    start = 0
    for user in range(len(sketches.heads)):
        entries, head = (
            sketches.entries[sketches.offsets[user] : sketches.offsets[user + 1]],
            profiles.heads[user],
        )
        # A sketch in a window holds spare entries, which take no part until older ones expire.
        for i in range(len(entries)):
            sampled[i] = i < k and not profiles.signature_length
        if profiles.signature_length and len(entries):
            minima.find(found, family, entries)
            for holder in found.holders:
                sampled[holder] = True

        count = 0
        for i in range(len(entries)):
            if sampled[i] and not np.isnan(entries[i].rating):
                profiles.words[start + count] = entries[i].item
                grading.ratings[count] = _ordered(np.float32(entries[i].rating + 0).view(np.int32))
                count += 1
        if not count:
            continue
        head.start, head.count, head.grades = start, count, _grade(grading, count)
        head.priority = _priority(
            sketches.users.data[sketches.users.offsets[user] : sketches.users.offsets[user + 1]]
        )
        for grade in range(head.grades):
            profiles.words[_grades_start(head) + grade] = _ordered(grading.distinct[grade])
        word, bit, bits = 0, 0, _level_bits(head)
        for level in grading.levels[:count]:
            word = (word if bit & 31 else 0) | level << (bit & 31)
            profiles.words[start + count + (bit >> 5)] = word
            bit += bits

        if profiles.signature_length:
            signature = signature_of(profiles, user)
            for position in range(len(signature)):
                unrated = np.isnan(entries[found.holders[position]].rating)
                signature[position] = 2 * signed(found.keys[position] >> np.uint64(32)) + unrated
            head.size = max(count, _size_from_minima(found, family.prime, entries))
            head.theta = min(count / head.size, _BELOW_ONE)
        else:
            threshold = entries[k].hash if len(entries) > k else sketches.heads[user].threshold
            head.theta = 1.0 if threshold == NONE_DROPPED else min(threshold / 2.0**64, _BELOW_ONE)
            head.size = count / head.theta
        start += _length(head, profiles.signature_length)


class ProfileTable:
    """Everyone's profiles, by user number, in one block of memory."""

    def __init__(self, signature_length: int) -> None:
        self.profiles = Profiles.over(np.zeros(0, PROFILE_HEAD), np.zeros(0, np.uint32), signature_length)
        self._used = 0  # words, with the gaps that moved profiles left
        self._live = 0
        # A reverse search reports a user to whom the query scores above this. See `Index.search`.
        self.guards = np.zeros(0)
        self._is_frozen = False

    @property
    def nbytes(self) -> int:
        return self.profiles.heads.nbytes + 4 * self._used

    def grow(self, users: int) -> None:
        self.profiles = self.profiles._replace(heads=grown(self.profiles.heads, users))
        self.guards = grown(self.guards, users, np.inf)

    def freeze(self) -> Self:
        """A copy that shares the words. None of those is overwritten until `thaw`."""
        self._is_frozen, frozen = True, copy.copy(self)
        frozen.profiles = self.profiles._replace(
            heads=self.profiles.heads.view(np.uint8).copy().view(PROFILE_HEAD)
        )
        return frozen

    def thaw(self) -> None:
        self._is_frozen = False

    def differing(self, users: Array, batch: Profiles) -> Array:
        """The rows of the batch that would change their user's profile."""
        differs = np.empty(len(users), bool)
        _compare(self.profiles, users, batch, differs)
        return np.flatnonzero(differs)

    def put(self, users: Array, batch: Profiles, rows: Array) -> None:
        """Give each user the profile in their row of the batch."""
        incoming = _total_length(batch, rows)
        if self._used > 1.12 * self._live + 2**18 and not self._is_frozen:
            # In place, since fresh memory is slow to touch and the lock is held.
            self._used = _close_gaps(self.profiles, np.argsort(self.profiles.heads["start"]))
        if self._used + incoming > len(self.profiles.words):
            self.keep(np.arange(len(self.profiles.heads)), incoming)
        self._live += incoming - _total_length(self.profiles, users)
        self._used = _put(self.profiles, self._used, users, batch, rows, self._is_frozen)

    def keep(self, users: Array, room: int = 0) -> None:
        """Keep only these users, numbered from 0, and close the gaps."""
        old = self.profiles
        words = reserved((3 * (self._live + room),), np.uint32)
        self.profiles = Profiles.over(np.zeros(len(users), PROFILE_HEAD), words, old.signature_length)
        self._used = self._live = _put(self.profiles, 0, np.arange(len(users)), old, users, True)
        self.guards = grown(self.guards, len(old.heads), np.inf)[users]


@kernel
def _total_length(profiles: Profiles, users: Array) -> int:
    total = 0
    for user in users:
        total += _length(profiles.heads[user], profiles.signature_length)
    return total


@kernel
def _compare(table: Profiles, users: Array, batch: Profiles, differs: Array) -> None:
    for row in range(len(users)):
        old, new = table.heads[users[row]], batch.heads[row]
        differs[row] = old.count != new.count or old.grades != new.grades or old.theta != new.theta
        if not differs[row]:
            for i in range(_length(new, batch.signature_length)):
                differs[row] |= table.words[old.start + i] != batch.words[new.start + i]


@kernel
def _put(table: Profiles, used: int, users: Array, batch: Profiles, rows: Array, appends: bool) -> int:
    for i in range(len(users)):
        old, new = table.heads[users[i]], batch.heads[rows[i]]
        start, length = old.start, _length(new, batch.signature_length)
        if appends or length > _length(old, table.signature_length):
            start, used = used, used + length
        move(table.words, start, batch.words, new.start, length)
        move(table.heads, users[i], batch.heads, rows[i], 1)
        old.start = start
    return used


@kernel
def _close_gaps(table: Profiles, users_by_start: Array) -> int:
    used = 0
    for user in users_by_start:
        head = table.heads[user]
        move(table.words, used, table.words, head.start, _length(head, table.signature_length))
        head.start = used
        used += _length(head, table.signature_length)
    return used


@kernel
def count_raters(profiles: Profiles, users: Array, counts: Array) -> None:
    """Add to each item's count the users whose profile holds it."""
    for user in users:
        for item in items_of(profiles, user):
            counts[item] += 1


@kernel
def renumber_items(profiles: Profiles, numbers: Array) -> None:
    for user in range(len(profiles.heads)):
        items = items_of(profiles, user)
        for i in range(len(items)):
            items[i] = numbers[items[i]]
