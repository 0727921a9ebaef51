"""Keeping the process's memory management out of the stream's way."""

import ctypes
import gc

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc only


def collect_garbage_seldom() -> None:
    """Every record read is an object, and at Python's default each 700 of them start a collection."""
    gc.set_threshold(100_000, 20, 20)


def return_free_memory() -> None:
    """The allocator keeps what a backlog's batches used, which would count against a container's limit."""
    if _TRIM:
        _TRIM(0)
