"""How kernels are compiled and cached.

A kernel releases the GIL and never allocates: its caller hands it every array. It therefore needs no
reference counting, which `_nrt=False` turns off. Numba has no public option for that. With it left on,
numbering a million IDs takes 57 ms instead of 6 ms, and every event has two.
"""

import functools
import hashlib
import logging
import os
import sys
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
import numpy.typing as npt
import platformdirs
from numba.core import event

type Array = npt.NDArray[Any]
type Kernel = Callable[..., Any]

_CACHE = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("sketchcf"))
_OURS = ("sketchcf.", "stream.")


def kernel(function: Kernel) -> Kernel:
    """Compile a function at its first call, and keep the machine code on disk."""
    default = numba.config.CACHE_DIR
    # Numba's own key leaves out whether bounds are checked.
    folder = "checked-kernels" if numba.config.BOUNDSCHECK else "kernels"
    numba.config.CACHE_DIR = str(_CACHE / folder / _source_digest(function.__module__))
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy", _nrt=False)
    finally:
        numba.config.CACHE_DIR = default


def inlined(function: Kernel) -> Kernel:
    """A piece of a kernel that is copied into its callers. Only these may return array views."""
    return numba.njit(function, inline="always", error_model="numpy", _nrt=False)


@functools.cache
def _source_digest(name: str) -> str:
    """A digest of a module, and of all else of ours that its kernels could be compiled from.

    Numba notices edits only in a kernel's own file, and would run stale copies of callees and constants.
    """
    module = sys.modules[name]
    used = [(key, _describe(value, name)) for key, value in vars(module).items() if not key.startswith("__")]
    described = repr(sorted(pair for pair in used if pair[1])).encode()
    return hashlib.sha256(Path(str(module.__file__)).read_bytes() + described).hexdigest()[:16]


def _describe(value: Any, user: str) -> str:
    """What a global of the module `user` adds to its digest."""
    if isinstance(value, int | float | str | bytes | np.generic | np.dtype):
        return repr(value)
    if isinstance(value, np.ndarray):
        return repr((value.dtype, value.shape, value.tobytes()))
    if isinstance(value, tuple):
        return repr([_describe(part, user) for part in value])
    if isinstance(value, type) and not issubclass(value, tuple | Enum):
        return ""  # no kernel can use it
    home = value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))
    return _source_digest(home) if home != user and home.startswith(_OURS) else ""


class _CompileNotice(event.Listener):
    """Explains the one slow start."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].__module__.startswith(_OURS):
            self.given = True
            logging.getLogger("sketchcf").info("compiling kernels for this machine; later starts reuse them")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
