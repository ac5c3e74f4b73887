import json
import shutil

import gymnasium
import numpy as np
import pytest

import sparring
from sparring.cli.main import main
from sparring.insight import evaluate
from tests.reference_data import reference
from tests.tiny_games import Patience, quick_settings


@pytest.fixture(scope="module")
def basic(tmp_path_factory):
    return sparring.train("builtin:Basic", results_dir=tmp_path_factory.mktemp("runs"), seed=1, verbose=False)


def evaluated(capsys, model, *flags):
    assert main(["eval", str(model), "--json", "--seed", "3", *flags]) == 0
    return json.loads(capsys.readouterr().out)


def test_basic_is_solved_with_its_default_settings_and_json_is_all_that_is_printed(basic, capsys):
    for model in (basic.folder, basic.models["Basic"]):
        scores = evaluated(capsys, model, "--env", "builtin:Basic", "--episodes", "25")

        assert list(scores) == ["Basic"] and scores["Basic"]["episodes"] == 25
        assert scores["Basic"]["mean_reward"] > 0.9


def test_a_lone_model_is_matched_by_shape_whatever_its_name(basic, capsys, tmp_path):
    renamed = shutil.copy(basic.models["Basic"], tmp_path / "final (2).ONNX")

    assert (
        evaluated(capsys, renamed, "--env", "builtin:Basic", "--deterministic")["Basic"]["mean_length"] == 7
    )
    assert main(["eval", str(renamed), "--env", "builtin:3DBall"]) == 1
    assert "The model takes: sensors 'obs_0' [20]" in capsys.readouterr().err


def test_unitys_own_model_balances_the_ball(capsys):
    scores = evaluated(
        capsys, reference("unity/models/3DBall.onnx"), "--env", "builtin:3DBall", "--episodes", "24"
    )
    assert scores["3DBall"]["mean_reward"] > 90


class Lottery(Patience):
    """Half of the episodes last one step and earn 0, the others `length` steps and earn 1."""

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.won = self.np_random.random() < 0.5
        self.left = self.length if self.won else 1
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.left -= 1
        return np.ones(1, np.float32), float(self.won and not self.left), not self.left, False, {}


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    return sparring.train(
        Patience, quick_settings(1), results_dir=tmp_path_factory.mktemp("runs"), verbose=False
    ).folder


def test_short_episodes_do_not_bias_the_mean(untrained):
    """The first 200 episodes to end would nearly all be losses."""
    copies = {"env_settings": {"num_envs": 200}}

    scores = sparring.evaluate(untrained, lambda: Lottery(50), copies, episodes=200, seed=0)

    assert scores["Lottery"].episodes == 200
    assert scores["Lottery"].mean_reward == pytest.approx(0.5, abs=0.1)


def test_an_episode_that_never_ends_is_an_error_and_not_a_hang(untrained, monkeypatch):
    monkeypatch.setattr(evaluate, "MAX_EPISODE_STEPS", 100)
    with pytest.raises(sparring.SparringError, match="has not ended after 100 decisions"):
        sparring.evaluate(untrained, lambda: Lottery(10**9), seed=0)
