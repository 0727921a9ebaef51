"""The benchmark command."""

import argparse
import signal
import sys
import time
import traceback
from pathlib import Path

from benchmarks import api_latency, report
from benchmarks.bench import CACHE, CHECKOUT, Bench
from benchmarks.jobs import (
    accuracy,
    backlog,
    baseline,
    formats,
    fresh,
    growth,
    interfaces,
    large_shard,
    lookalikes,
    lsh,
    predict,
    ratings,
    recommend,
    search,
    settle,
    shards,
    update,
    workers,
)

USUAL_JOBS = {
    "settle": settle.run,
    "settings": settle.run_settings,
    "backlog": backlog.run,
    "fresh": fresh.run,
    "fresh-pairs": fresh.run_pairs,
    "ties": baseline.run_ties,
    "baseline": baseline.run,
    "update": update.run,
    "search": search.run,
    "search-large": search.run_large,
    "threads": search.run_threads,
    "workers": workers.run,
    "shards": shards.run,
    "predict": predict.run,
    "recommend": recommend.run,
    "fit": ratings.run_speed,
    "audience": lookalikes.run_speed,
    "formats": formats.run,
    "api": api_latency.run,
    "interfaces": interfaces.run,
    "interfaces-large": interfaces.run_large,
}
MILLION_USER_JOBS = {
    "lsh": lsh.run,
    "growth": growth.run,
    "fresh-million": fresh.run_million,
    "rebuild": fresh.run_rebuild,
    "large-shard": large_shard.run,
}
SPEED_JOBS = USUAL_JOBS | MILLION_USER_JOBS
ACCURACY_JOBS = {
    "gowalla": accuracy.run_gowalla,
    "folds": accuracy.run_folds,
    "next-item": accuracy.run_next_item,
    "similar-items": accuracy.run_similar_items,
    "ratings": ratings.run,
    "lookalikes": lookalikes.run,
}
JOBS = SPEED_JOBS | ACCURACY_JOBS
GROUPS = {
    "usual": USUAL_JOBS,
    "million": MILLION_USER_JOBS,
    "accuracy": ACCURACY_JOBS,
    "all": JOBS,
    "report": {},
}


def parse_options() -> argparse.Namespace:
    listing = "\n".join(f"  {name:18}{job.__doc__}" for name, job in JOBS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure sketchcf beside its peers. Real ratings come from the folder in SKETCHCF_DATA.",
        epilog=f"jobs:\n{listing}\n\n`million` is {', '.join(MILLION_USER_JOBS)}, `accuracy` is "
        f"{', '.join(ACCURACY_JOBS)},\n`usual` is the rest, and `all` is everything."
        "\n`report` measures nothing, and rewrites the page from saved results.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("jobs", nargs="*", default=["usual"], metavar="JOB", help="default: usual")
    parser.add_argument("--seed", type=int, default=0, help="for generated ratings, samples and the hash key")
    parser.add_argument("--small", action="store_true", help="shrink the inputs, to check that jobs run")
    parser.add_argument(
        "--baseline", default="86acec8", metavar="REV", help="the commit to compare with; '' for none"
    )
    parser.add_argument("--output", type=Path, metavar="DIR", help="for JSON results, tables and the chart")
    parser.add_argument("--docs", action="store_true", help="replace the saved jobs' tables in the docs")
    options = parser.parse_args()
    if unknown := set(options.jobs) - JOBS.keys() - GROUPS.keys():
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    if options.small and options.docs:
        parser.error("figures from --small do not belong in the docs")
    options.jobs = [name for given in options.jobs for name in GROUPS.get(given, [given])]
    options.output = options.output or CACHE / ("small-results" if options.small else "results")
    return options


def run_job(name: str, options: argparse.Namespace) -> bool:
    """Run, print and save one job. A job that fails shows what it had measured, and saves nothing."""
    print(f"{name}: {JOBS[name].__doc__}", file=sys.stderr)
    rows, start, succeeded = [], time.monotonic(), True
    try:
        with Bench(options.seed, options.small, options.baseline) as bench:
            for row in JOBS[name](bench):
                rows.append(row)
                print("  " + " | ".join(filter(None, row.cells())), file=sys.stderr)
    except Exception:
        traceback.print_exc()
        succeeded = False
    result = report.JobResult(name, options.seed, time.monotonic() - start, rows)
    if rows:
        report.print_table(result)
    if succeeded:
        result.save(options.output)
    return succeeded


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that brokers and workers are stopped
    failed = [name for name in options.jobs if not run_job(name, options)]
    names = list(SPEED_JOBS if options.docs else JOBS)  # accuracy has a page of its own
    paths = [options.output / f"{name}.json" for name in names]
    if saved := [report.JobResult.load(path) for path in paths if path.exists()]:
        page = CHECKOUT / "docs" / "performance.md" if options.docs else options.output / "results.md"
        report.write_page(page, saved, names)
        print(f"Tables and chart: {page}\nJSON: {options.output}")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
