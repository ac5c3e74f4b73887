import pytest

from tests.fake_starcraft.launcher import CAN_LAUNCH, install_game


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install the stand-in, with quirks, where SC2PATH points."""
    if not CAN_LAUNCH:
        pytest.skip("the stand-in is launched through a shell script")
    monkeypatch.setenv("SC2PATH", str(tmp_path / "StarCraft II"))
    return lambda *quirks: install_game(tmp_path / "StarCraft II", *quirks)
