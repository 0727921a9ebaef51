"""What queries return. This imports no kernels, so that a remote client starts quickly."""

import msgspec


class UnknownUserError(KeyError):
    def __str__(self) -> str:
        return f"unknown user {self.args[0]!r}"


class Likeness(msgspec.Struct, frozen=True, gc=False):
    """A neighbor as it is published. A correlation is None under two shared items or constant ratings."""

    user: str
    jaccard: float
    kendall: float | None
    spearman: float | None
    shared: int  # co-rated items found in both sketches
    exact: bool  # neither sketch has dropped an item


class Neighbor(Likeness, frozen=True, gc=False):
    cosine: float
    hamming: float  # items that just one of the two has rated


class NeighborList(msgspec.Struct, frozen=True, gc=False):
    """An output record."""

    user: str
    neighbors: list[Likeness]
