"""What a user can choose. The text beside each field is also its help on the command line."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args

Scheme = Literal["bottom-k", "k-hash"]
HashFamily = Literal["digest", "hmac", "linear"]
Search = Literal["scan", "lsh"]
Ranking = Literal["jaccard", "kendall", "spearman"]

MAX_K = 4096
MAX_NEIGHBORS = 1000
MERSENNE_PRIME = 2**31 - 1
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_CENTURY = 36_500 * 86_400


class ConflictingSettings(ValueError):
    """Settings that are each valid, but not together."""


def require_choice(name: str, value: Any, choices: Any) -> None:
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")


def require_range(name: str, value: Any, low: float, high: float) -> None:
    whole = isinstance(low, int)
    if (whole and not hasattr(value, "__index__")) or not low <= value <= high:
        kind = "a whole number" if whole else "a number"
        raise ValueError(f"{name} must be {kind} from {low:,} to {high:,}, not {value!r}")


def duration_seconds(name: str, text: str) -> int:
    match = re.fullmatch(r"(\d{1,12}) ?([smhdw])", str(text).strip())
    if not match or not 0 < int(match[1]) * _SECONDS[match[2]] <= _CENTURY:
        raise ValueError(f"{name} must be a duration such as 90d, 12h, 30m or 45s, not {text!r}")
    return int(match[1]) * _SECONDS[match[2]]


@dataclass(frozen=True)
class LinearFunctions:
    """Hash functions (a * x + b) mod p, given as pairs (a, b), for items that are whole numbers."""

    pairs: tuple[tuple[int, int], ...]
    prime: int = MERSENNE_PRIME

    def __post_init__(self) -> None:
        object.__setattr__(self, "pairs", tuple((int(a), int(b)) for a, b in self.pairs))
        require_range("prime", self.prime, 2, MERSENNE_PRIME)
        for a, b in self.pairs:
            require_range("a", a, 1, self.prime - 1)
            require_range("b", b, 0, self.prime - 1)


@dataclass(frozen=True)
class SketchSettings:
    """What shapes a sketch. Sketches made with different settings cannot be mixed."""

    k: Annotated[int, "Minimum hashes kept for each user."] = 256
    scheme: Annotated[Scheme, "The k smallest values of one hash, or the minimum of each of k."] = "bottom-k"
    hash_family: Annotated[HashFamily, "Keyed BLAKE2b, HMAC-SHA-256, or (a*x + b) mod p."] = "digest"
    hash_key: Annotated[str, "Key of the item hash; may be a secret."] = field(default="sketchcf", repr=False)
    seen_filter: Annotated[bool, "Remember dropped items, which recommending needs."] = True
    window: Annotated[str | None, "Count only the ratings of this span of event time, such as 90d."] = None
    linear: LinearFunctions | None = None

    def __post_init__(self) -> None:
        require_range("k", self.k, 1, MAX_K)
        require_choice("scheme", self.scheme, Scheme)
        require_choice("hash_family", self.hash_family, HashFamily)
        if not isinstance(self.hash_key, str) or not self.hash_key:
            raise ValueError("hash_key must be a string that is not empty")
        if self.window is not None:
            duration_seconds("window", self.window)
        if self.hash_family == "linear" and self.scheme != "k-hash":
            raise ValueError("the linear hash family needs the k-hash scheme")
        if self.linear and (self.hash_family != "linear" or len(self.linear.pairs) != self.k):
            raise ValueError("given linear functions need hash_family 'linear', and k equal to their number")

    @property
    def window_seconds(self) -> int | None:
        return None if self.window is None else duration_seconds("window", self.window)


@dataclass(frozen=True)
class SearchSettings:
    """How neighbors are found. These can change at any start."""

    search: Annotated[Search, "An exact scan, or banded LSH for high thresholds and huge crowds."] = "scan"
    lsh_threshold: Annotated[float, "LSH finds 95% or more of the pairs with this Jaccard."] = 0.5
    lsh_bands: Annotated[int | None, "LSH bands, in place of a threshold."] = None
    lsh_rows: Annotated[int | None, "LSH rows in each band, in place of a threshold."] = None
    threads: Annotated[int | None, "Threads for searching.  [default: the cores given]"] = None

    def __post_init__(self) -> None:
        require_choice("search", self.search, Search)
        require_range("lsh_threshold", self.lsh_threshold, 0.05, 1.0)
        if (self.lsh_bands is None) != (self.lsh_rows is None):
            raise ValueError("lsh_bands and lsh_rows must be given together")
        for name, most in ("lsh_bands", 256), ("lsh_rows", 32), ("threads", 1024):
            if getattr(self, name) is not None:
                require_range(name, getattr(self, name), 1, most)
