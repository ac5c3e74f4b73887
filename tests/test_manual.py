"""The manual's Python snippets, as they stand there. Those of one page are one script."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import sparring.extend

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    """Runs a page in an empty folder, and returns what it has printed."""

    def run(name):
        script, printed = ModuleType("page"), []
        script.print = printed.append
        monkeypatch.setitem(sys.modules, "page", script)
        monkeypatch.chdir(tmp_path)
        snippets = re.findall(
            r"^```python\n(.*?)^```", (DOCS / name).read_text("utf-8"), re.DOTALL | re.MULTILINE
        )
        exec("\n".join(snippets), vars(script))
        return printed

    return run


def test_each_class_of_the_page_on_extending_learns(run_page):
    scores = run_page("extending.md")

    assert len(scores) == 5 and min(scores) > 44  # twice random play's


def test_the_page_on_extending_has_every_public_name():
    code = " ".join(re.findall(r"`(.+?)`", (DOCS / "extending.md").read_text("utf-8")))

    assert not set(sparring.extend.__all__) - set(re.findall(r"\w+", code))


def test_the_python_path_learns_and_its_callback_stops_the_run(run_page):
    reward, steps = run_page("python.md")

    assert reward > 100 and steps < 12_000
