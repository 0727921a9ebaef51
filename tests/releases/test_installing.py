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
    assert required == f">={run.VERSIONS[-1]},<3.{int(run.VERSIONS[0][2:]) + 1}"
    assert run.works(sys.executable)


@pytest.mark.parametrize(
    ("running", "others", "system", "chosen"),
    [
        ("3.11", ["3.14"], "linux x86_64", "3.11"),
        ("3.15", ["3.12", "3.14"], "linux x86_64", "3.14"),
        ("3.9", ["3.14"], "darwin arm64", "3.14"),
        ("3.14", ["3.12"], "darwin x86_64", "3.12"),
        ("3.14", [], "darwin x86_64", None),
        ("3.15", ["3.10"], "linux x86_64", None),
    ],
)
def test_the_script_picks_a_python_that_works_or_names_one(
    tmp_path, monkeypatch, running, others, system, chosen
):
    answers = {version: f"echo {version} {system}" for version in [running, *others]}
    # A version manager's shim is on the PATH even when its Python is not switched on.
    for version, answer in (answers | {"3.13": "exit 127"}).items():
        (tmp_path / f"python{version}").write_text(f"#!/bin/sh\n{answer}\n")
        (tmp_path / f"python{version}").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / f"python{running}"))
    if chosen:
        assert Path(run.choose_python()).name == f"python{chosen}"
    else:
        with pytest.raises(SystemExit, match=r"Install Python 3\.13"):
            run.choose_python()
