import signal

import pytest
import yaml

from sparring.cli.main import main
from sparring.fast.hardware import modest_threads


@pytest.fixture(autouse=True, scope="session")
def few_threads():
    """As in training. The networks here are tiny, and more threads only make them slower."""
    with modest_threads():
        yield


@pytest.fixture(autouse=True, scope="session")
def heed_ctrl_c():
    """A job in the background starts with it ignored, and so would every trainer that a test interrupts."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Run `sparring train` on builtin:Basic, in a fresh working directory. Returns the exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*flags, top=None, **behavior):
        small = {
            "hyperparameters": {"batch_size": 32, "buffer_size": 64},
            "network_settings": {"hidden_units": 8},
        }
        config = {
            "default_settings": {"max_steps": 200, "summary_freq": 100, **small, **behavior},
            **(top or {}),
        }
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
        return main(["train", "config.yaml", "--env", "builtin:Basic", "--seed", "1", *flags])

    return run


@pytest.fixture
def play(tmp_path):
    """Train on a `ShapedGame` with a tiny network. Keyword arguments go under `default_settings`."""

    def run(game, top=None, resume=False, **behavior):
        small = {
            "hyperparameters": {"batch_size": 16, "buffer_size": 32},
            "network_settings": {"hidden_units": 8},
        }
        settings = {"default_settings": {"max_steps": 200, "summary_freq": 50, **small, **behavior}}
        return game.train(tmp_path, settings | (top or {}), resume=resume)

    return run
