import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import sparring
from sparring.cli.main import main
from sparring.config.load import load_settings
from sparring.config.registry import import_named
from tests.engines.python.games import Fixed
from tests.engines.python.zoo_games import Relay
from tests.tiny_games import Aim, Recall, quick_settings

ROOT = Path(__file__).resolve().parents[1]


def trained(game, settings, folder):
    return sparring.train(game, settings, results_dir=folder, seed=1, verbose=False)


@pytest.mark.long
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
    with pytest.raises(sparring.SparringError, match="model is of the type TrainingResult"):
        sparring.load(result, Aim.observation_space, Aim.action_space)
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
    assert (result.steps, result.interrupted) == ({"Basic": 5001}, False)


@pytest.mark.parametrize(
    ("make", "behavior"), [(Aim, "Aim"), (lambda: SyncVectorEnv([Aim, Aim]), "Aim"), (Relay, "p")]
)
def test_a_game_that_exists_already_is_trained_and_scored_and_left_open(tmp_path, make, behavior, caplog):
    game, closed = make(), []
    game.close = lambda **_: closed.append(True)

    result = trained(game, quick_settings(20, copies=1), tmp_path)

    assert sparring.evaluate(result.folder, game, episodes=3)[behavior].episodes == 3
    assert not closed and "one copy" not in caplog.text


def test_settings_that_cannot_reach_a_game_that_exists_already_are_named(tmp_path, caplog):
    trained(Aim(), quick_settings(20, copies=4), tmp_path / "many")
    assert "played as one copy" in caplog.text

    with pytest.raises(sparring.SparringError, match="env_kwargs cannot reach it"):
        trained(Aim(), {"env_settings": {"env_kwargs": {"a": 1}}}, tmp_path / "arguments")
    with pytest.raises(sparring.SparringError, match=r"The game is 7, of the type builtins\.int"):
        trained(7, None, tmp_path / "number")


class Tiny(torch.nn.Linear):
    def __init__(self, shape, width=3):
        super().__init__(shape[0], width)


def local_encoder(width):
    class Local(Tiny):
        def __init__(self, shape):
            super().__init__(shape, width)

    return Local


@pytest.mark.parametrize("entry", [Tiny, {"module": Tiny, "arguments": {"width": 5}}, local_encoder(5)])
def test_an_encoder_given_as_a_class_trains_resumes_exports_and_plays(tmp_path, entry):
    settings = quick_settings(20, copies=1, network={"encoders": {"observation": entry}})
    trained(Aim, settings, tmp_path)

    result = sparring.train(Aim, results_dir=tmp_path, resume=True, verbose=False)

    (model,) = sparring.export_onnx(result.folder, tmp_path / "again.onnx")
    agents = [
        sparring.load(each, Aim.observation_space, Aim.action_space, deterministic=True)
        for each in (result.folder, model)
    ]
    assert agents[0].act([1800]) == pytest.approx(agents[1].act([1800]), abs=1e-3)


def test_initializing_without_a_config_runs_no_code_that_the_checkpoint_names(tmp_path, capsys):
    class Spy(torch.nn.Linear):
        def __init__(self, sensors):
            super().__init__(1, 3)
            built.append(self)

        def forward(self, observations):
            return super().forward(observations[0])

    built = []
    trained(Aim, quick_settings(20, copies=1, network={"body": Spy}), tmp_path)
    built.clear()
    flags = "--results-dir", str(tmp_path), "--run-id", "next", "--initialize-from", "ppo"

    assert main(["train", "--env", "gym:tests.tiny_games:Aim", *flags]) == 1 and not built
    assert "does not fit the network: network_settings.body was" in capsys.readouterr().err


def test_two_encoder_classes_of_one_name_stay_apart_and_an_object_is_refused():
    def encoders(**given):
        settings = load_settings({"default_settings": {"network_settings": {"encoders": given}}})
        return [each.module for each in settings.default_settings.network_settings.encoders.values()]

    classes = [local_encoder(2), local_encoder(3)]

    assert list(map(import_named, encoders(a=classes[0], b=classes[1]))) == classes
    with pytest.raises(sparring.SparringError, match="expected a class, got an object of the type Tiny"):
        encoders(a=Tiny((1,)))
    with pytest.raises(sparring.SparringError, match="inside a function"):
        import_named("some_script:Local#1")


def test_the_default_encoder_takes_small_thin_and_odd_images_side_by_side(tmp_path):
    shapes = [(7, 7, 3), (3, 5, 5), (1, 1), (2, 300), (19, 19, 1), (2, 4, 4, 3), (20, 20)]
    space = spaces.Tuple([spaces.Box(0, 255, shape, np.uint8) for shape in shapes])
    small = {"batch_size": 8, "buffer_size": 8}

    result = trained(
        lambda: gymnasium.wrappers.TimeLimit(Fixed(space), 5),
        quick_settings(20, copies=1, hyperparameters=small),
        tmp_path,
    )

    assert sparring.load(result.models["Fixed"], space, spaces.Discrete(2)).act(space.sample()) in (0, 1)


def test_every_public_name_resolves_and_is_documented():
    assert all(getattr(sparring, name).__doc__ for name in sparring.__all__)
    assert not hasattr(sparring, "Policy")


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name)
def test_each_example_config_loads_without_a_warning(path, caplog):
    game = "sc2:any" if path.name.startswith("starcraft") else "pettingzoo:any"
    load_settings(path, {"env_settings": {"env_path": game}})
    assert not caplog.records
