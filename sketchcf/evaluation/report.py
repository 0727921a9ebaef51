"""What an evaluation takes and returns. This imports no kernels."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import msgspec

from sketchcf.results import Order
from sketchcf.settings import MAX_K, duration_seconds, require_choice, require_range

Splitting = Literal["auto", "random", "time"]

NEIGHBORS = 20  # recall and errors are measured over this many
TOP = 10  # recommendations that count
MAX_EVENTS = 50_000_000
MAX_LIST = 65_000  # the exact side counts a user's ratings in 16 bits
_MOST_SIZES = 16


@dataclass(frozen=True)
class EvaluationSettings:
    sizes: Annotated[str, "The values of k to try."] = "32,64,128,256,512"
    held_out: Annotated[float, "The share of ratings kept back for testing."] = 0.2
    sample: Annotated[int, "Users to measure on; in time order, ratings to foresee."] = 1000
    seed: Annotated[int, "Seed of the split and the sample."] = 0
    split: Annotated[Splitting, "How to keep ratings back. auto: both ways, if there are times."] = "auto"
    window: Annotated[str | None, "In time order, count only this span of ratings, such as 90d."] = None
    by: Annotated[tuple[Order, ...], "A way to recommend, to try in time order; may be repeated."] = get_args(
        Order
    )

    def __post_init__(self) -> None:
        require_range("held_out", self.held_out, 0.01, 0.9)
        require_range("sample", self.sample, 1, 100_000)
        require_range("seed", self.seed, 0, 2**32 - 1)
        require_range("the number of sizes", len(self.ks), 1, _MOST_SIZES)
        for k in self.ks:
            require_range("each of sizes", k, 1, MAX_K)
        require_choice("split", self.split, Splitting)
        for by in self.by:
            require_choice("by", by, Order)
        if self.window is not None:
            duration_seconds("window", self.window)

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
    fit_rmse: float | None = None  # as `rating_rmse`, with the weight "fit"


class Foresight(msgspec.Struct, frozen=True):
    """One method's figures in time order."""

    method: str  # "sketch", "exact", "bias baseline", "trending, 7d" and the like, or "popularity"
    k: int | None = None
    rating_rmse: float | None = None
    fit_rmse: float | None = None
    # For each way to recommend, how often the next item was listed. A plain list is the same for all.
    next_item: dict[Order, float] = {}


class Replay(msgspec.Struct, frozen=True):
    tested_ratings: int
    wild_ratings: int  # of those, the ones that no RMSE counts
    undated_ratings: int  # left out of the replay
    window: str | None
    methods: list[Foresight]


class Report(msgspec.Struct, frozen=True):
    """`replay` is the split by time. The other fields with defaults are of the random split."""

    users: int
    items: int
    ratings: int
    sampled_users: int = 0
    tested_ratings: int = 0  # the sampled users' held-out ratings
    wild_ratings: int = 0  # of those, the ones that no RMSE counts
    # For nDCG, a held-out item is relevant if it is rated at least this: the median.
    relevant_from: float | None = None
    methods: list[Measures] = []
    replay: Replay | None = None
