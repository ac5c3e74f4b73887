import re
from pathlib import Path

import numpy as np
import pytest

import sparring
from sparring.config.load import load_settings
from tests.tiny_games import Aim, Recall, quick_settings

ROOT = Path(__file__).resolve().parents[1]


def trained(game, settings, folder):
    return sparring.train(game, settings, results_dir=folder, seed=1, verbose=False)


def test_the_readmes_example_runs_and_solves_cartpole(tmp_path, monkeypatch):
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL
    )
    printed = []
    monkeypatch.chdir(tmp_path)

    exec(example, {"print": printed.append})

    scores, action = printed
    assert scores["CartPole-v1"].mean_reward >= 475 and action in (0, 1)


def test_a_loaded_agent_acts_in_the_games_own_units(tmp_path):
    result = trained(Aim, quick_settings(8000, network={"normalize": True}), tmp_path)

    for model in (result.folder, result.models["Aim"]):
        agent = sparring.load(model, Aim.observation_space, Aim.action_space, deterministic=True)
        action = agent.act(np.float32([1800.8]))
        assert action in Aim.action_space and action[0] == pytest.approx(0.8, abs=0.15)
    with pytest.raises(sparring.SparringError, match="does not fit these spaces"):
        sparring.load(result.folder, Recall.observation_space, Recall.action_space)
    with pytest.raises(sparring.SparringError, match="holds 'Aim'"):
        sparring.load(result.folder, Aim.observation_space, Aim.action_space, behavior="Other")


def test_a_loaded_agent_remembers_until_it_is_reset_and_obeys_a_mask(tmp_path):
    result = trained(
        Recall,
        quick_settings(10_000, network={"memory": {"memory_size": 16, "sequence_length": 8}}),
        tmp_path,
    )
    agent, game = (
        sparring.load(result.folder, Recall.observation_space, Recall.action_space, deterministic=True),
        Recall(),
    )

    for seed in range(10):
        agent.reset()
        observation, ended = game.reset(seed=seed)[0], False
        while not ended:
            observation, reward, ended, _, _ = game.step(agent.act(observation))
        assert reward == 1
    assert [agent.act(observation, np.eye(2, dtype=np.int8)[choice]) for choice in (0, 1)] == [0, 1]


def test_a_model_trained_on_a_unity_scene_plays_it_through_the_gymnasium_wrapper(tmp_path):
    result = trained("builtin:Basic", None, tmp_path)

    with sparring.UnityGymEnv("builtin:Basic") as game:
        agent = sparring.load(result.folder, game.observation_space, game.action_space, deterministic=True)
        observation, total, ended = game.reset()[0], 0, False
        for _ in range(7):
            observation, reward, ended, _, _ = game.step(agent.act(observation))
            total += reward

    assert ended and total == pytest.approx(0.93)
    assert (result.steps, result.interrupted) == ({"Basic": 30_001}, False)


def test_every_public_name_resolves_and_is_documented():
    assert all(getattr(sparring, name).__doc__ for name in sparring.__all__)
    assert not hasattr(sparring, "Policy")


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name)
def test_each_example_config_loads_without_a_warning(path, caplog):
    game = "sc2:any" if path.name.startswith("starcraft") else "pettingzoo:any"
    load_settings(path, {"env_settings": {"env_path": game}})
    assert not caplog.records
