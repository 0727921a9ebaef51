"""Spreading kernels, which release the GIL, over the cores."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def cores_given() -> int:
    """The cores that this process may use, within a container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except OSError, ValueError:  # no such limit
        return cores
    return min(cores, math.ceil(quota / period))


def spread[T](work: Callable[[slice], T], count: int, threads: int, most: int, least: int = 64) -> list[T]:
    """What `work` gives for slices that cover `count` rows in order, each of `most` rows or fewer.

    Slices under `least` rows are not worth a thread.
    """
    threads = max(1, min(threads, count // least))
    size = math.ceil(count / (threads * math.ceil(count / (threads * most)))) if count else 1
    slices = [slice(first, min(first + size, count)) for first in range(0, count, size)]
    if threads == 1:
        return list(map(work, slices))
    with ThreadPoolExecutor(threads, "sketchcf") as pool:
        return list(pool.map(work, slices))
