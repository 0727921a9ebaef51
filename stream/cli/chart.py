"""An evaluation as a chart. This needs the `plot` extra."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from sketchcf.evaluation import TOP, Foresight, Measures, Report

# Each method with its figure, if it has one.
type Panel = Sequence[tuple[Measures | Foresight, float | None]]

_FIELDS = "bytes_per_user", "jaccard_rmse", "kendall_rmse", "recall", "rating_rmse", "fit_rmse", "ndcg"
_ACROSS = 3


def save_chart(report: Report, headings: Mapping[str, str], path: Path) -> None:
    """A panel for each figure against k, with level lines for exact computation and the baselines."""
    panels = _panels(report, headings)
    rows = math.ceil(len(panels) / _ACROSS)
    figure = Figure(figsize=(12, 3.25 * rows), layout="constrained")
    figure.suptitle(f"{report.ratings:,} ratings by {report.users:,} users")
    for place, (title, panel) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, _ACROSS, place)
        sizes, values = zip(*((each.k, value) for each, value in panel if each.k), strict=True)
        axes.plot(sizes, values, "o-", label="sketch")
        for color, (each, value) in enumerate((pair for pair in panel if not pair[0].k), 1):
            # The global mean lies so far off that it would flatten the rest.
            if value is not None and each.method != "global mean":
                style = ("black", "--") if each.method == "exact" else (f"C{color}", ":")
                axes.axhline(value, color=style[0], linestyle=style[1], label=each.method)
        axes.set(title=title, xlabel="k", xscale="log")
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
        axes.legend()
    figure.savefig(path)


def _panels(report: Report, headings: Mapping[str, str]) -> dict[str, Panel]:
    panels: dict[str, Panel] = {}
    if report.replay:
        methods = report.replay.methods
        for by in methods[0].next_item:
            panels[f"next item in the top {TOP}, by {by}"] = [(it, it.next_item.get(by)) for it in methods]
        for field in "rating_rmse", "fit_rmse":
            panels[f"{headings[field]}, in time order"] = [(it, getattr(it, field)) for it in methods]
    if report.methods:
        for field in _FIELDS:
            panels[headings[field]] = [(it, getattr(it, field)) for it in report.methods]
    return panels
