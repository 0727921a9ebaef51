"""How kernels are compiled and cached.

A kernel releases the GIL and never allocates: its caller hands it every array. That spares it
reference counting, which would otherwise cost more than the work in the smallest kernels.
"""

import functools
import hashlib
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import numba
import numpy.typing as npt
import platformdirs
from numba.core import event

Array: TypeAlias = npt.NDArray[Any]
Kernel: TypeAlias = Callable[..., Any]

_CACHE = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("sketchcf"))


def kernel(function: Kernel) -> Kernel:
    """Compile a function at its first call, and keep the machine code on disk."""
    default = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_CACHE / "kernels" / _source_digest(function.__module__))
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy", _nrt=False)
    finally:
        numba.config.CACHE_DIR = default


def inlined(function: Kernel) -> Kernel:
    """A piece of a kernel that is copied into its callers. Only these may return array views."""
    return numba.njit(function, inline="always", error_model="numpy", _nrt=False)


@functools.cache
def _source_digest(name: str) -> str:
    """A digest of a module and of the library modules that it uses.

    Numba notices edits only in a kernel's own file, and would run stale copies of its callees.
    """
    module = sys.modules[name]
    used = {
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        for value in vars(module).values()
    }
    digest = hashlib.sha256(Path(str(module.__file__)).read_bytes())
    for other in sorted(str(other) for other in used - {name}):
        if other.startswith("sketchcf."):
            digest.update(_source_digest(other).encode())
    return digest.hexdigest()[:16]


class _CompileNotice(event.Listener):
    """Explains the one slow start."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].__module__.startswith(("sketchcf.", "stream.")):
            self.given = True
            logging.getLogger("sketchcf").info("compiling kernels for this machine; later starts reuse them")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
