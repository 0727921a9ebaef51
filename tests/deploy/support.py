"""The real programs that check the files in deploy/. `.ci/install-tools` installs them."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.broker import skip_outside_ci

CHECKOUT = Path(__file__).parents[2]
DEPLOY = CHECKOUT / "deploy"


def tool(name):
    return shutil.which(name) or skip_outside_ci(f"{name} is not on PATH; .ci/install-tools installs it.")


def output_of(program, *arguments, **options):
    result = subprocess.run([tool(program), *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextmanager
def running(log_path, program, *arguments):
    with log_path.open("wb") as log:
        process = subprocess.Popen([tool(program), *map(str, arguments)], stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
