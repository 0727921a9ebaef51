"""Set up a virtual environment in the checkout, and run the tests or a `sketchcf` command in it.

python3 scripts/run.py test [PYTEST OPTION...]
python3 scripts/run.py demo

This script also runs on Pythons that sketchcf does not, and then looks for another on the PATH.
"""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = str(ENVIRONMENT / "bin" / "python")
# Most tests wait on Kafka, so a few at once finish sooner even on two cores.
TEST_PROCESSES = 3
VERSION = (ROOT / ".python-version").read_text().strip()
DESCRIBE = "import sys; print('%d.%d' % sys.version_info[:2])"


def works(python: str) -> bool:
    if not shutil.which(python):
        return False
    return subprocess.run([python, "-c", DESCRIBE], capture_output=True, text=True).stdout.strip() == VERSION


def choose_python() -> str:
    if (sys.platform, platform.machine()) == ("darwin", "x86_64"):
        sys.exit("error: Numba has no build for Intel Macs. Use the image of deploy/Dockerfile.")
    for python in sys.executable, f"python{VERSION}":
        if works(python):
            return python
    sys.exit(
        f"error: sketchcf needs Python {VERSION}, and it is not on the PATH. "
        f"Install Python {VERSION}, from python.org or your package manager, and run this again."
    )


def install(extras: str) -> None:
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = ENVIRONMENT / f"installed{extras}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    usable = works(PYTHON) and (ENVIRONMENT / "bin" / "pip").exists()
    if not usable and subprocess.run([choose_python(), "-m", "venv", "--clear", ENVIRONMENT]).returncode:
        sys.exit(f"error: could not make {ENVIRONMENT}")
    print(f"Installing sketchcf into {ENVIRONMENT} (once)", file=sys.stderr)
    # Where the newest release has no build for this machine, an older one saves needing a compiler.
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--prefer-binary"]
    if subprocess.run([*pip, "--editable", f"{ROOT}{extras}"]).returncode:
        sys.exit("error: pip could not install the dependencies")
    stamp.write_text(wanted)


def main(arguments: list[str]) -> None:
    if arguments[:1] != ["test"]:
        install("")
        os.execv(PYTHON, [PYTHON, "-m", "stream", *arguments])
    install("[test]")
    os.chdir(ROOT)
    os.execv(PYTHON, [PYTHON, "-m", "pytest", f"--numprocesses={TEST_PROCESSES}", *arguments[1:]])


if __name__ == "__main__":
    main(sys.argv[1:])
