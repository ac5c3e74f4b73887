"""Public Unity configs, models and recordings, which are not distributed with the project."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("SPARRING_TEST_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


def reference(relative):
    """The path of a reference file or folder. Skips the calling test where it is absent."""
    path = ROOT / relative
    if not path.exists():
        pytest.skip(f"reference data {relative} is absent; set SPARRING_TEST_DATA to the folder that has it")
    return path
