"""Settings of the service. The text beside each field is also its help on the command line."""

from dataclasses import dataclass
from typing import Annotated, Literal

from sketchcf.settings import MAX_NEIGHBORS, Ranking, duration_seconds, require_choice, require_range

OutputForm = Literal["lists", "pairs"]


@dataclass(frozen=True)
class ListSettings:
    """What is published. All but the form can change at any start."""

    neighbors: Annotated[int, "Neighbors in each published list."] = 20
    min_change: Annotated[float, "Publish a list again when an estimate has moved by more."] = 0.01
    rank_by: Annotated[Ranking, "Order by overlap, or by correlation among the best by overlap."] = "jaccard"
    min_interval: Annotated[str, "The least time between two publications of one user's list."] = "0.5s"
    output_form: Annotated[OutputForm, "Whole lists, or only the pairs that changed."] = "lists"

    def __post_init__(self) -> None:
        require_range("neighbors", self.neighbors, 1, MAX_NEIGHBORS)
        require_range("min_change", self.min_change, 0.0, 2.0)
        require_choice("rank_by", self.rank_by, Ranking)
        require_choice("output_form", self.output_form, OutputForm)
        require_range("min_interval, in seconds,", self.min_interval_seconds, 0.0, 86_400.0)

    @property
    def min_interval_seconds(self) -> float:
        try:
            return float(self.min_interval.removesuffix("s"))
        except ValueError:
            return duration_seconds("min_interval", self.min_interval)


@dataclass(frozen=True)
class MetricsSettings:
    metrics_port: Annotated[
        int | None, "Port of /metrics, /healthz and /readyz; 0 picks one.  [default: 9464 if free]"
    ] = None
    metrics_host: Annotated[str, "Address to serve them on."] = "127.0.0.1"

    def __post_init__(self) -> None:
        require_range("metrics_port", self.metrics_port or 0, 0, 65_535)
