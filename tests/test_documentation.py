"""Every example in the README, the manual, the docstrings and the command's help runs."""

import doctest
import importlib
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import pytest
from matplotlib import pyplot

import gaussgm as gm
from gaussgm import cli

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if re.search("```(python|sh|json)", page.read_text("utf-8"))
]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def run_commands(text):
    commands = re.findall(r"(?m)^ *gaussgm (.*)", text)
    assert [cli.main(shlex.split(command)) for command in commands] == [0] * len(commands)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page, scratch):
    namespace = {}
    for language, code in re.findall(r"(?s)```(\w+)\n(.*?)```", page.read_text("utf-8")):
        if language == "python" and "dask" not in code:  # learning/test_dask.py runs that, if Dask is installed
            exec(code, namespace)
        elif language == "sh":
            run_commands(code)
        elif language == "json":
            Path("typed.json").write_text(code)
            gm.load("typed.json")


def test_help(scratch):
    run_commands("".join(cli.EXAMPLES.values()))


def test_docstrings():
    names = [module.name for module in pkgutil.walk_packages(gm.__path__, "gaussgm.") if "__main__" not in module.name]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 10


def test_the_reference_lists_every_public_name():
    assert set(gm.__all__) <= set(re.findall(r"::: gaussgm\.(\w+)\n", (ROOT / "docs" / "reference.md").read_text()))
