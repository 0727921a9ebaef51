"""Which partition a user belongs to, and so which shard. It is where Kafka's Java clients put such a key."""

from typing import NamedTuple

import numpy as np

from sketchcf.events import IdColumn
from sketchcf.kernels import Array, kernel, read

_SEED, _FACTOR, _LOW_32 = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


class Sharding(NamedTuple):
    """Each shard keeps a range of the partitions."""

    partitions: int
    shards: int = 1
    own: int = 0

    @property
    def kept(self) -> range:
        return self.partitions_in(self.own)

    def partitions_in(self, shard: int) -> range:
        return range(*(-(-it * self.partitions // self.shards) for it in (shard, shard + 1)))

    def shard_of(self, users: IdColumn) -> Array:
        return partitions_of(users, self.partitions) * self.shards // self.partitions


def partitions_of(users: IdColumn, count: int) -> Array:
    partitions = np.zeros(users.size, np.int64)
    if count > 1:
        _murmur2(users, count, partitions)
    return partitions


@kernel
def _murmur2(users: IdColumn, count: int, partitions: Array) -> None:
    for i in range(len(partitions)):
        start, end = users.offsets[i], users.offsets[i + 1]
        state, tail = _SEED ^ (end - start), end - (end - start) % 4
        for at in range(start, tail, 4):
            word = np.int64(read(users.data, at, np.uint32)) * _FACTOR & _LOW_32
            state = (state * _FACTOR ^ (word ^ word >> 24) * _FACTOR) & _LOW_32
        if tail < end:
            for at in range(tail, end):
                state ^= np.int64(users.data[at]) << 8 * (at - tail)
            state = state * _FACTOR & _LOW_32
        state = (state ^ state >> 13) * _FACTOR & _LOW_32
        partitions[i] = np.uint32((state ^ state >> 15) & 0x7FFFFFFF) % np.uint32(count)
