import pytest

from tests.fake_starcraft.launcher import install_game


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install the stand-in, with quirks, where SC2PATH points."""
    monkeypatch.setenv("SC2PATH", str(tmp_path / "StarCraft II"))
    return lambda *quirks: install_game(tmp_path / "StarCraft II", *quirks)
