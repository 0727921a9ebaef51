"""What the jobs of one run share: inputs, a broker, scratch space and the peers' environment."""

import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.inputs import Inputs
from scripts.broker import Broker, cache_directory

CHECKOUT = Path(__file__).parent.parent
REQUIREMENTS = CHECKOUT / "benchmarks" / "requirements.txt"
# Apart, so that a failure to compile it stops no other job.
COMPILED_PEERS = {"tuple_sketch": CHECKOUT / "benchmarks" / "requirements-compiled.txt"}
CACHE = cache_directory() / "benchmarks"
# While the broker deletes nothing, a topic's size on disk is all that was written to it.
NO_CLEANING = dict.fromkeys(["log.initial.task.delay.ms", "log.cleaner.backoff.ms"], 86_400_000)
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], "1")


class Bench(ExitStack):
    """Leaving the `with` block stops the broker and deletes the scratch space."""

    def __init__(self, seed: int, small: bool, baseline: str) -> None:
        super().__init__()
        self.seed, self.small, self.baseline = seed, small, baseline
        self.inputs = Inputs(CACHE / "inputs", seed, small)
        self.scratch = Path(self.enter_context(TemporaryDirectory(prefix="sketchcf-benchmark-")))

    @functools.cached_property
    def broker(self) -> Broker:
        return self.enter_context(Broker(heap="1g", properties=NO_CLEANING))

    @property
    def brokers(self) -> str:
        return self.broker.address

    @property
    def hash_key(self) -> str:
        return f"benchmark-{self.seed}"

    @property
    def baseline_title(self) -> str:
        return f"commit {self.baseline}"

    @functools.cached_property
    def baseline_source(self) -> Path:
        """A folder with the baseline's two packages."""
        git = ["git", "-C", str(CHECKOUT)]
        commit = subprocess.check_output(
            [*git, "rev-parse", "--verify", f"{self.baseline}^{{commit}}"], text=True
        )
        folder = CACHE / f"source-{commit.strip()}"
        if not (folder / "complete").exists():
            archive = self.new_path(".zip")
            subprocess.run([*git, "archive", "-o", archive, commit.strip(), "sketchcf", "stream"], check=True)
            shutil.unpack_archive(archive, folder)
            (folder / "complete").touch()
        return folder

    def seconds(self, full: int) -> int:
        """How long a phase of traffic lasts."""
        return 8 if self.small else full

    def new_path(self, suffix: str = "") -> Path:
        return self.scratch / f"{uuid.uuid4().hex[:8]}{suffix}"

    def peer(self, function: str, **arguments: Any) -> Any:
        """Call MODULE:FUNCTION of `benchmarks.peers` in the peers' environment."""
        requirements = COMPILED_PEERS.get(function.partition(":")[0], REQUIREMENTS)
        return _call(peers_python(requirements), f"peers.{function}", arguments)

    def isolated(self, function: str, source: Path = CHECKOUT, **arguments: Any) -> Any:
        """Call MODULE:FUNCTION of `benchmarks` in a fresh process, with the sketchcf in `source`."""
        return _call(Path(sys.executable), function, arguments, source)


def _call(python: Path, function: str, arguments: dict[str, Any], source: Path = CHECKOUT) -> Any:
    result = subprocess.run(
        [python, "-m", "benchmarks.isolated", function],
        input=json.dumps(arguments, default=str),
        capture_output=True,
        text=True,
        cwd=source,  # `python -m` looks here first
        env=os.environ | ONE_THREAD | {"PYTHONPATH": str(CHECKOUT)},
    )
    if result.returncode:
        raise RuntimeError(f"{function} failed:\n{result.stderr[-3000:]}")
    return json.loads(result.stdout.splitlines()[-1])


def peers_python(requirements: Path = REQUIREMENTS) -> Path:
    """The peers' interpreter. Its environment is made once for each list of requirements."""
    digest = hashlib.sha256(requirements.read_bytes() + sys.version.encode()).hexdigest()[:12]
    environment = CACHE / f"peers-{digest}"
    python, complete = environment / "bin" / "python", environment / "complete"
    if not complete.exists():
        print(f"Installing the peers in {environment}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        if uv := shutil.which("uv"):
            installer = [uv, "pip", "install", "--python", python]
        else:
            installer = [python, "-m", "pip", "install"]
        subprocess.run([*installer, "--quiet", "--requirement", requirements], check=True)
        complete.touch()
    return python
