"""An evaluation as a chart. This needs the `plot` extra."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from sketchcf.evaluation.report import Report

_PANELS = "bytes_per_user", "jaccard_rmse", "kendall_rmse", "recall", "rating_rmse", "ndcg"
# The global mean is left out: it lies so far off that it would flatten the rest.
_REFERENCES = {"exact": ("black", "--"), "bias baseline": ("tab:red", ":"), "popularity": ("tab:red", ":")}


def save_chart(report: Report, headings: Mapping[str, str], path: Path) -> None:
    """A panel for each figure against k, with level lines for exact computation and the baselines."""
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    figure.suptitle(f"{report.ratings:,} ratings by {report.users:,} users")
    sketches = [measures for measures in report.methods if measures.k]
    sizes = [measures.k for measures in sketches]
    for axes, field in zip(figure.subplots(2, 3).flat, _PANELS, strict=True):
        axes.plot(sizes, [getattr(measures, field) for measures in sketches], "o-", label="sketch")
        for measures in report.methods:
            if measures.method in _REFERENCES and getattr(measures, field) is not None:
                color, style = _REFERENCES[measures.method]
                axes.axhline(getattr(measures, field), color=color, linestyle=style, label=measures.method)
        axes.set(title=headings[field], xlabel="k", xscale="log")
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
        axes.legend()
    figure.savefig(path)
