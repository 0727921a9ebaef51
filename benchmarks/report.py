"""Saves each job's rows as JSON, and shows them as tables and a chart."""

import dataclasses
import datetime
import json
import platform
import re
from dataclasses import dataclass
from pathlib import Path

import psutil
import rich
from rich.markup import escape
from rich.table import Table

from benchmarks.rows import HEADINGS, Row, quantity

RESULTS_BLOCK = re.compile(r"(<!-- results -->\n).*(<!-- end of results -->)", re.DOTALL)


@dataclass(frozen=True)
class JobResult:
    job: str
    seed: int
    seconds: float
    rows: list[Row]
    machine: str = dataclasses.field(default_factory=lambda: describe_machine())
    date: str = dataclasses.field(default_factory=lambda: datetime.date.today().isoformat())

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self.job}.json").write_text(json.dumps(dataclasses.asdict(self), indent=1))

    @classmethod
    def load(cls, path: Path) -> "JobResult":
        saved = json.loads(path.read_text())
        return cls(**saved | {"rows": [Row(**row) for row in saved["rows"]]})


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return (
        f"{model[1] if model else platform.machine()}, {psutil.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}"
    )


def filled_columns(rows: list[Row]) -> list[list[str]]:
    """Headings and cells, line by line, without the columns that these rows leave empty."""
    lines = [HEADINGS, *(row.cells() for row in rows)]
    filled = [column for column in zip(*lines, strict=True) if any(column[1:])]
    return [list(line) for line in zip(*filled, strict=True)]


def print_table(result: JobResult) -> None:
    headings, *lines = filled_columns(result.rows)
    table = Table(*headings, title=f"{result.job} ({result.seconds:.0f} s)", title_justify="left")
    for line in lines:
        table.add_row(*map(escape, line))
    rich.print(table)


def markdown(results: list[JobResult], chart: Path) -> str:
    machines = "; ".join(sorted({result.machine for result in results}))
    parts = [f"Measured on: {machines}.", f"![How far sketchcf leads or trails each peer]({chart.name})"]
    for result in results:
        headings, *lines = filled_columns(result.rows)
        table = [headings, ["---"] * len(headings), *lines]
        command = f"python -m benchmarks {result.job} --seed {result.seed}"
        parts += [f"### {result.job}", f"`{command}` took {result.seconds:.0f} s on {result.date}."]
        parts.append("\n".join(f"| {' | '.join(line)} |" for line in table))
    return "\n\n".join(parts) + "\n"


def write_page(page: Path, results: list[JobResult]) -> None:
    """Put the tables between the page's markers, or in a new page, and the chart beside it."""
    chart = page.with_suffix(".svg")
    draw_chart(chart, results)
    text = page.read_text() if page.exists() else "<!-- results -->\n<!-- end of results -->\n"
    page.write_text(RESULTS_BLOCK.sub(lambda block: block[1] + markdown(results, chart) + block[2], text))


def draw_chart(path: Path, results: list[JobResult]) -> None:
    """A bar for each comparison that has a target, and for each that a peer wins."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    compared = [row for result in results for row in result.rows if row.lead is not None]
    rows = [row for row in compared if row.at_least is not None or row.lead < 1][::-1]
    figure = Figure(figsize=(11, 1.2 + 0.42 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        range(len(rows)),
        [row.lead - 1 for row in rows],
        left=1,
        color=["#2a7ab0" if row.lead >= 1 else "#d9822b" for row in rows],
    )
    axes.bar_label(bars, [quantity(row.lead, "x") for row in rows], padding=3, fontsize=8)
    for position, row in enumerate(rows):
        if row.at_least is not None:
            axes.vlines(row.at_least, position - 0.45, position + 0.45, color="black")
    axes.set_yticks(range(len(rows)), [f"{row.measure}\nbeside {row.beside}" for row in rows], fontsize=8)
    axes.set(xscale="log", xlabel="sketchcf's lead (1 is level; a black mark is the target)")
    axes.use_sticky_edges = False
    axes.margins(x=0.1, y=0.01)
    axes.axvline(1, color="gray", linewidth=0.8)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sketchcf"}):  # small and repeatable
        figure.savefig(path, metadata={"Date": None, "Creator": None})
