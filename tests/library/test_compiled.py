"""The cache of compiled kernels is never stale, and is kept when it can be."""

import os
import subprocess
import sys

import pytest

SOURCES = {
    "limits": "LIMIT = 1\nUNUSED = 0\nclass Plain: ...\n",
    "callee": (
        "from sketchcf.kernels.compiled import inlined\nfrom stream.limits import LIMIT, Plain\n"
        "@inlined\ndef limit(): return LIMIT + 10\n"
    ),
    "caller": (
        "from sketchcf.kernels.compiled import kernel\nfrom stream.callee import limit\n"
        "@kernel\ndef second(values): return values[1] + limit()\n"
    ),
}
CALL = """
import sys, numpy, stream
stream.__path__.append(sys.argv[1])
from stream.caller import second
try:
    print(second(numpy.zeros(2, int)[:1]), "cached" if second.stats.cache_hits else "compiled")
except IndexError:
    print("checked")
"""
IMPORT_ALL = """
import importlib, pathlib, sketchcf
root = pathlib.Path(sketchcf.__file__).parents[1]
paths = [path for package in ("sketchcf", "stream") for path in (root / package).rglob("*.py")]
for path in sorted(paths, reverse={}):
    if "@kernel" in path.read_text():
        importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
"""


@pytest.fixture
def run(tmp_path):
    def run(program, checked="0"):
        env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_BOUNDSCHECK": checked}
        command = [sys.executable, "-B", "-c", program, str(tmp_path)]
        return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    return run


def test_a_kernel_is_compiled_again_only_when_what_it_uses_changes(tmp_path, run):
    def edit(name, old, new):
        path = tmp_path / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))
        return run(CALL)

    for name, source in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(source)
    assert run(CALL) == "11 compiled"
    assert edit("limits", "UNUSED = 0", "UNUSED = 1") == "11 cached"
    assert edit("limits", "LIMIT = 1", "LIMIT = 2") == "12 compiled"
    assert edit("callee", "10", "20") == "22 compiled"
    assert run(CALL, checked="1") == "checked"


def test_every_start_uses_the_same_folders(tmp_path, run):
    folders = []
    for backward in False, True:
        run(IMPORT_ALL.format(backward))
        folders.append(set((tmp_path / "cache" / "kernels").iterdir()))
    assert folders[0] == folders[1] != set()
