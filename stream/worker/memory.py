"""Keeping the process's memory management out of the stream's way."""

import ctypes
import gc

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
# By their numbers in malloc.h. Setting one stops glibc from adapting the others, so all three are set.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3


def collect_garbage_seldom() -> None:
    """Every record read is an object, and at Python's default each 700 of them start a collection."""
    gc.set_threshold(100_000, 20, 20)


def keep_little_free_memory() -> None:
    """glibc would leave up to 64 MiB at the end of each thread's heap, where no trimming reaches."""
    if _IS_GLIBC:
        for parameter, mebibytes in (_TRIM_THRESHOLD, 4), (_TOP_PAD, 1), (_MMAP_THRESHOLD, 32):
            _LIBC.mallopt(parameter, mebibytes * 2**20)


def return_free_memory() -> None:
    """The allocator keeps what a backlog's batches used, which would count against a container's limit."""
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
