"""Telling the user which rows were rejected."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stream.observability.logs import printable

if TYPE_CHECKING:
    from stream.input.decoded import Rejection

LINES_FOR_EACH_REASON = 20


def report(name: str, rejections: Sequence["Rejection"]) -> None:
    """Print `file:line: cause` for a batch's first rejections of each reason, and count the others."""
    counts: Counter[str] = Counter()
    last = {}
    for rejection in rejections:
        counts[rejection.reason.name] += 1
        last[rejection.reason.name] = rejection
        if counts[rejection.reason.name] <= LINES_FOR_EACH_REASON:
            print(printable(f"{name}:{rejection.position}: {rejection.message}"), file=sys.stderr)
    for reason, rejection in last.items():
        if (others := counts[reason] - LINES_FOR_EACH_REASON) > 0:
            summary = f"{name}: and {others:,} more, up to line {rejection.position}: {rejection.message}"
            print(printable(summary), file=sys.stderr)
