import textwrap
from pathlib import Path

import pytest

from sparring.config.load import load_settings
from sparring.errors import ConfigError


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Load text or bytes as the file `run.yaml`."""
    monkeypatch.chdir(tmp_path)

    def load(content, *overrides, **options):
        if isinstance(content, str):
            content = textwrap.dedent(content).removeprefix("\n").encode()
        Path("run.yaml").write_bytes(content)
        return load_settings(Path("run.yaml"), *overrides, **options)

    return load


@pytest.fixture
def refusal(load):
    """The message with which loading fails."""

    def refusal(content, *overrides, **options):
        with pytest.raises(ConfigError) as failure:
            load(content, *overrides, **options)
        return str(failure.value)

    return refusal
