"""The names, paths and links that the docs show are real, and the packages keep their shape."""

import pkgutil
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
IMAGE = [ROOT / "deploy/Dockerfile", ROOT / "deploy/image/precompile.py"]
each_file = pytest.mark.parametrize("path", PAGES + IMAGE, ids=lambda path: path.name)


@each_file
def test_python_names_import(path):
    text = path.read_text()
    dotted = re.findall(r"(?<![\w./-])(?:sketchcf|stream)(?:\.\w+)+", text)
    names = dotted if path.suffix == ".md" else []  # a script may give those names to other things
    for module, members in re.findall(r"^from ((?:sketchcf|stream)[\w.]*) import (.+)", text, re.MULTILINE):
        names += [f"{module}:{member}" for member in members.split(", ")]
    names += [f"sketchcf.Model.{name}" for name in re.findall(r"\b[Mm]odel\.(\w+)\(", text)]
    names += [f"stream.api.client.RemoteQueries.{name}" for name in re.findall(r"\bremote\.(\w+)\(", text)]
    for name in names:
        pkgutil.resolve_name(name)


@each_file
def test_paths_and_runnable_modules_exist(path):
    text, folders = path.read_text(), "sketchcf|stream|tests|scripts|benchmarks|deploy|docs|\\.ci"
    paths = set(re.findall(rf"(?:[\s`]|/src/)((?:{folders})/[\w./-]*\w)", text))
    made_by_the_reader = {"deploy/kubernetes/mine", "sketchcf/benchmarks"}
    assert [it for it in paths - made_by_the_reader if not (ROOT / it).exists()] == []
    for module in re.findall(r"python -m ((?:tests|benchmarks)[\w.]*)", text):
        stem = ROOT / module.replace(".", "/")
        assert stem.with_suffix(".py").exists() or (stem / "__main__.py").exists(), module


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_reach_their_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings], name


@pytest.mark.parametrize("package", ["sketchcf", "stream"])
def test_no_folder_is_crowded(package):
    for folder in {path.parent for path in (ROOT / package).rglob("*.py")}:
        modules = [path.name for path in folder.glob("*.py") if not path.name.startswith("__")]
        assert len(modules) <= (6 if folder == ROOT / package else 14), folder
