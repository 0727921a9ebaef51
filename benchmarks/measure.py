"""Clocks and gauges that both sides use. This module also loads in the peers' environment."""

import ctypes
import gc
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import psutil

REPEATS = 3


def timed(action: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    """Seconds that the call took, and its result."""
    start = time.perf_counter()
    result = action(*arguments, **options)
    return time.perf_counter() - start, result


def median_seconds(action: Callable[[], Any], repeats: int = REPEATS) -> float:
    return statistics.median(timed(action)[0] for _ in range(repeats))


def median_milliseconds(action: Callable[..., Any], calls: Iterable[tuple]) -> float:
    """The median time of `action(*call)` over the calls."""
    return 1e3 * statistics.median(timed(action, *call)[0] for call in calls)


def resident_bytes() -> int:
    """This process's resident memory, after it has returned what it no longer uses."""
    gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
    return psutil.Process().memory_info().rss


def load_columns(path: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    with np.load(path) as saved:
        return saved["users"], saved["items"], saved["ratings"]
