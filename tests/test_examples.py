from pathlib import Path

import pytest

from sparring.config.load import load_settings

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.yaml"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_loads_without_a_warning(path, caplog):
    game = (
        {} if "env_path" in path.read_text(encoding="utf-8") else {"env_settings": {"env_path": "gym:Any-v0"}}
    )

    settings = load_settings(path, game)

    assert (settings.behaviors or settings.default_settings) and not caplog.messages
