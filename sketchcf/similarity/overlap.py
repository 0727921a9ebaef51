"""Estimating how much two users' item sets overlap."""

from typing import Any

import numpy as np

from sketchcf.kernels.compiled import Array, inlined, kernel
from sketchcf.sketch.profiles import Profiles, signature_of


@inlined
def sampled_jaccard(shared: int, size: float, theta: float, other_size: float, other_theta: float) -> float:
    """bottom-k: shared items show only below the lower threshold, so scale their count up by it."""
    overlap = min(shared / min(theta, other_theta), size, other_size)
    return overlap / (size + other_size - overlap)


@kernel
def collision_share(signature: Array, other: Array) -> float:
    """k-hash: the share of positions that collide. One whose smaller minimum is unrated is skipped."""
    collisions, counted = np.int32(0), np.int32(0)
    for position in range(len(signature)):
        live = np.int32(min(signature[position], other[position]) & 1 == 0)
        counted = np.int32(counted + live)
        collisions = np.int32(collisions + np.int32(live & (signature[position] == other[position])))
    return collisions / counted if collisions else 0.0


@inlined
def jaccard(profiles: Profiles, row: int, others: Profiles, other: Any, shared: int) -> float:
    """The scheme's estimate for two users with `shared` items in both profiles."""
    if not shared:
        return 0.0
    if profiles.signature_length:
        return collision_share(signature_of(profiles, row), signature_of(others, other))
    head, other_head = profiles.heads[row], others.heads[other]
    return sampled_jaccard(shared, head.size, head.theta, other_head.size, other_head.theta)
