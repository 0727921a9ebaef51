"""Things that happen to a state directory."""

import random
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stream.state.store import Store

_WEEK = 7 * 86_400


def corrupt(directory: Path, pick: random.Random) -> str:
    """Damage one file that matters. Returns what was done."""
    patterns = "*.json", "*.sst", "*.log", "MANIFEST-*", "CURRENT", "OPTIONS-*"
    kinds = [sorted(it for it in directory.rglob(pattern) if it.stat().st_size) for pattern in patterns]
    path = pick.choice(pick.choice([paths for paths in kinds if paths]))
    content = path.read_bytes()
    at = pick.randrange(len(content))
    # Without its manifest a directory is not a worker's own, and is refused instead of rebuilt.
    harm = pick.choice(["overwrote", "truncated", "deleted"][: 2 if path.parent == directory else 3])
    if harm == "deleted":
        path.unlink()
    else:
        rest = b"\xff" * 8 + content[at + 8 :] if harm == "overwrote" else b""
        path.write_bytes(content[:at] + rest)
    return f"{harm} {path.name}"


def backdate(directory: Path, weeks: int) -> None:
    store = Store(directory, writable=True)
    store.set_synced_at(int(time.time()) - weeks * _WEEK)
    store.close()


@contextmanager
def small_disk(directory: Path) -> Iterator[bool]:
    """Put a directory's files on a tmpfs, and back afterwards. Gives False if that is not permitted."""
    spare = directory.with_name(f"{directory.name}-spare")
    shutil.copytree(directory, spare)
    mount = ["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", str(directory)]
    mounted = bool(shutil.which("mount")) and subprocess.run(mount, capture_output=True).returncode == 0
    try:
        shutil.copytree(spare, directory, dirs_exist_ok=True)
        yield mounted
    finally:
        shutil.rmtree(spare)
        if mounted:
            shutil.copytree(directory, spare, ignore=shutil.ignore_patterns("filler"))
            subprocess.run(["umount", "--lazy", str(directory)], check=True)
            shutil.rmtree(directory)
            spare.rename(directory)


def fill(directory: Path) -> None:
    with suppress(OSError), (directory / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(65_536))
