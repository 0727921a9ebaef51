"""Settings of the service. The text beside each field is also its help on the command line."""

from dataclasses import dataclass
from typing import Annotated

from sketchcf.settings import MAX_NEIGHBORS, Ranking, require_choice, require_range


@dataclass(frozen=True)
class ListSettings:
    """What is published. These can change at any start."""

    neighbors: Annotated[int, "Neighbors in each published list."] = 20
    min_change: Annotated[float, "Publish a list again when an estimate has moved by more."] = 0.01
    rank_by: Annotated[Ranking, "Order by overlap, or by correlation among the best by overlap."] = "jaccard"

    def __post_init__(self) -> None:
        require_range("neighbors", self.neighbors, 1, MAX_NEIGHBORS)
        require_range("min_change", self.min_change, 0.0, 2.0)
        require_choice("rank_by", self.rank_by, Ranking)


@dataclass(frozen=True)
class MetricsSettings:
    metrics_port: Annotated[
        int | None, "Port of /metrics, /healthz and /readyz; 0 picks one.  [default: 9464 if free]"
    ] = None
    metrics_host: Annotated[str, "Address to serve them on."] = "127.0.0.1"

    def __post_init__(self) -> None:
        require_range("metrics_port", self.metrics_port or 0, 0, 65_535)
