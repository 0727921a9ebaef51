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

from benchmarks.rows import HEADINGS, Row

RESULTS_BLOCK = re.compile(r"(<!-- results -->\n).*(<!-- end of results -->)", re.DOTALL)
SECTION = re.compile(r"^### (\S+)\n.*?(?=^### |^<!-- end)", re.DOTALL | re.MULTILINE)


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
    def load(cls, path: Path) -> JobResult:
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


def markdown(result: JobResult) -> str:
    headings, *lines = filled_columns(result.rows)
    table = "\n".join(f"| {' | '.join(line)} |" for line in [headings, ["---"] * len(headings), *lines])
    command = f"python -m benchmarks {result.job} --seed {result.seed}"
    return f"### {result.job}\n\n`{command}` took {result.seconds:.0f} s on {result.date}.\n\n{table}"


def write_page(page: Path, results: list[JobResult], jobs: list[str]) -> None:
    """Replace these results' tables between the page's markers, keep the other jobs', and draw the chart."""
    text = page.read_text() if page.exists() else "<!-- results -->\n<!-- end of results -->\n"
    block = RESULTS_BLOCK.search(text)[0]
    sections = {section[1]: section[0].strip() for section in SECTION.finditer(block)}
    machines = {result.machine for result in results}
    if sections.keys() - {result.job for result in results}:
        machines.update(re.search(r"Measured on: (.*)\.", block)[1].split("; "))
    sections |= {result.job: markdown(result) for result in results}
    tables = [sections[job] for job in jobs if job in sections]
    chart = page.with_suffix(".svg")
    draw_chart(chart, [row for table in tables for row in table_rows(table)])
    parts = [
        f"Measured on: {'; '.join(sorted(machines))}.",
        f"![How far sketchcf leads or trails each peer]({chart.name})",
        *tables,
    ]
    page.write_text(RESULTS_BLOCK.sub(lambda old: old[1] + "\n\n".join(parts) + "\n" + old[2], text))


def table_rows(section: str) -> list[dict[str, str]]:
    """Cells by heading. The chart is drawn from the page, which may hold jobs that have no saved result."""
    lines = (line[1:-1].split("|") for line in section.splitlines() if line.startswith("|"))
    headings, _, *rows = ([cell.strip() for cell in line] for line in lines)
    return [dict(zip(headings, row, strict=True)) for row in rows]


def _factor(cell: str) -> float:
    return float(cell.strip("≥ x").replace(",", ""))


def draw_chart(path: Path, table: list[dict[str, str]]) -> None:
    """A bar for each comparison that has a target, and for each that a peer wins."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    compared = [row for row in table if row.get("lead")]
    rows = [row for row in compared if row.get("target") or _factor(row["lead"]) < 1][::-1]
    leads = [_factor(row["lead"]) for row in rows]
    figure = Figure(figsize=(11, 1.2 + 0.42 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        range(len(rows)),
        [lead - 1 for lead in leads],
        left=1,
        color=["#2a7ab0" if lead >= 1 else "#d9822b" for lead in leads],
    )
    axes.bar_label(bars, [row["lead"] for row in rows], padding=3, fontsize=8)
    for position, row in enumerate(rows):
        if row.get("target"):
            axes.vlines(_factor(row["target"]), position - 0.45, position + 0.45, color="black")
    axes.set_yticks(
        range(len(rows)), [f"{row['measure']}\nbeside {row['beside']}" for row in rows], fontsize=8
    )
    axes.set(xscale="log", xlabel="sketchcf's lead (1 is level; a black mark is the target)")
    axes.use_sticky_edges = False
    axes.margins(x=0.1, y=0.01)
    axes.axvline(1, color="gray", linewidth=0.8)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sketchcf"}):  # small and repeatable
        figure.savefig(path, metadata={"Date": None, "Creator": None})
