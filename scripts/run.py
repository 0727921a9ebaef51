"""Set up a virtual environment in the checkout, and run the tests or a `sketchcf` command in it.

python3 scripts/run.py test [PYTEST OPTION...]
python3 scripts/run.py demo
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = str(ENVIRONMENT / "bin" / "python")
# Most tests wait on Kafka, so a few at once finish sooner even on two cores.
TEST_PROCESSES = 3


def install(extras: str) -> None:
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = ENVIRONMENT / f"installed{extras}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing sketchcf into {ENVIRONMENT} (once)", file=sys.stderr)
    if not (ENVIRONMENT / "bin" / "pip").exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
    if subprocess.run(
        [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}{extras}"]
    ).returncode:
        sys.exit("error: pip could not install the dependencies")
    stamp.write_text(wanted)


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before anything has checked)
        sys.exit("error: sketchcf needs Python 3.11 or newer")
    if arguments[:1] != ["test"]:
        install("")
        os.execv(PYTHON, [PYTHON, "-m", "stream", *arguments])
    install("[test]")
    os.chdir(ROOT)
    os.execv(PYTHON, [PYTHON, "-m", "pytest", f"--numprocesses={TEST_PROCESSES}", *arguments[1:]])


if __name__ == "__main__":
    main(sys.argv[1:])
