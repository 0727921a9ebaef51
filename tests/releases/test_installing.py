"""The package runs outside the checkout, from a wheel and from a git URL, on a Python that it suits."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

from scripts import run
from tests.support.broker import skip_outside_ci
from tests.support.checks import rate
from tests.support.pipeline import Pipeline

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_and_worker_run_when_installed(source, brokers, tmp_path):
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True)
        (target,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        target = f"git+{ROOT.as_uri()}"
    else:
        skip_outside_ci("This is not a git checkout.")
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", target], check=True
    )
    # The dependencies come from the present environment. Its link to the checkout does not.
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    outside = {
        "cwd": tmp_path,
        "env": {**os.environ, "PYTHONPATH": "", "NUMBA_CACHE_DIR": str(tmp_path / "cache")},
    }
    where = subprocess.check_output(
        [python, "-c", "import stream; print(stream.__file__)"], text=True, **outside
    )
    assert where.startswith(str(packages))
    command = [environment / "bin" / "sketchcf"]
    demo = subprocess.run([*command, "demo"], capture_output=True, text=True, **outside)
    assert demo.returncode == 0 and "western-fan" in demo.stdout, demo.stderr
    assert "compiling" in demo.stderr

    with Pipeline(brokers, tmp_path) as pipeline:
        pipeline.send([rate(1, "a"), rate(2, "a")])
        worker = pipeline.start(launcher=command, **outside)
        pipeline.settle()
        assert set(pipeline.lists()) == {"1", "2"}
        assert worker.stop() == 0
        assert "compiling" not in worker.log()


def test_the_script_and_the_package_ask_for_the_same_pythons():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"]
    assert required == f">={run.VERSION},<3.{int(run.VERSION[2:]) + 1}"
    assert run.works(sys.executable)


@pytest.mark.parametrize(
    ("running", "answer", "machine", "refusal"),
    [
        ("3.15", "echo 3.14", "arm64", None),
        ("3.9", "echo 3.14", "arm64", None),
        # A version manager's shim is on the PATH even when its Python is not switched on.
        ("3.15", "exit 127", "arm64", r"Install Python 3\.14"),
        ("3.15", "echo 3.14", "x86_64", "no build for Intel Macs"),
    ],
)
def test_the_script_picks_a_python_that_works_or_says_why_not(
    tmp_path, monkeypatch, running, answer, machine, refusal
):
    for version, line in (running, f"echo {running}"), ("3.14", answer):
        (tmp_path / f"python{version}").write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / f"python{version}").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / f"python{running}"))
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(run.platform, "machine", lambda: machine)
    if refusal:
        with pytest.raises(SystemExit, match=refusal):
            run.choose_python()
    else:
        assert run.choose_python() == "python3.14"
