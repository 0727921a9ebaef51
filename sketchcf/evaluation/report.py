"""What an evaluation takes and returns. This imports no kernels."""

from dataclasses import dataclass
from typing import Annotated

import msgspec

from sketchcf.settings import MAX_K, require_range

NEIGHBORS = 20  # recall and errors are measured over this many
TOP = 10  # nDCG is measured over this many
MAX_EVENTS = 50_000_000
MAX_LIST = 65_000  # the exact side counts a user's ratings in 16 bits
_MOST_SIZES = 16


@dataclass(frozen=True)
class EvaluationSettings:
    sizes: Annotated[str, "The values of k to try."] = "32,64,128,256,512"
    held_out: Annotated[float, "The share of ratings kept back for testing."] = 0.2
    sample: Annotated[int, "Users to measure on."] = 1000
    seed: Annotated[int, "Seed of the split and the sample."] = 0

    def __post_init__(self) -> None:
        require_range("held_out", self.held_out, 0.01, 0.9)
        require_range("sample", self.sample, 1, 100_000)
        require_range("seed", self.seed, 0, 2**32 - 1)
        require_range("the number of sizes", len(self.ks), 1, _MOST_SIZES)
        for k in self.ks:
            require_range("each of sizes", k, 1, MAX_K)

    @property
    def ks(self) -> list[int]:
        try:
            return sorted({int(size) for size in self.sizes.strip("[]").split(",")})
        except ValueError:
            raise ValueError(f"sizes must be whole numbers such as 64,256, not {self.sizes!r}") from None


class Measures(msgspec.Struct, frozen=True):
    """One method's figures. None where a figure does not apply, or the ratings cannot give it."""

    method: str  # "sketch", "exact", "bias baseline", "global mean" or "popularity"
    k: int | None = None
    bytes_per_user: float | None = None
    whole_share: float | None = None  # of users, those whose sketch has dropped nothing
    jaccard_rmse: float | None = None
    kendall_rmse: float | None = None
    recall: float | None = None
    rating_rmse: float | None = None
    ndcg: float | None = None


class Report(msgspec.Struct, frozen=True):
    users: int
    items: int
    ratings: int
    sampled_users: int
    tested_ratings: int  # the sampled users' held-out ratings
    relevant_from: float  # for nDCG, a held-out item is relevant if it is rated at least this: the median
    methods: list[Measures]
