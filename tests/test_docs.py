"""The manual matches the code, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from docs.generate import ROOT, pages
from sparring.config.schema import config_schema

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(path):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_generated_pages_are_up_to_date():
    """The schema has a test of its own, since the way it is written varies with pydantic's version."""
    written = {path: text for path, text in pages().items() if path.suffix == ".md"}

    stale = [path.name for path, text in written.items() if path.read_text("utf-8") != text]

    assert not stale, "Run python docs/generate.py"


def test_the_page_of_keys_has_every_key_of_the_schema():
    schema, page = config_schema(), (ROOT / "docs" / "keys.md").read_text("utf-8")
    keys = {
        key for section in [schema, *schema["definitions"].values()] for key in section.get("properties", ())
    }

    assert len(keys) > 100
    assert not {key for key in keys if f"| `{key}`" not in page}


@pytest.mark.parametrize("page", MANUAL, ids=lambda path: path.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        path = page.parent / target if target else page
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(f"{target}#{anchor}")

    assert not broken


def test_every_page_that_a_message_names_exists():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    named = set(re.findall(r"docs/[\w-]+\.md", source))

    assert named
    assert not {name for name in named if not Path(ROOT, name).exists()}
