"""A partial config is laid over the game's defaults, and a whole one is not."""

from pathlib import Path

import pytest

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.config.load import load_settings
from sparring.errors import ConfigError
from sparring.run import run_training
from sparring.training.configure import completed_settings

CARTPOLE = "gym:CartPole-v1"
RATE = {"hyperparameters": {"learning_rate": 0.01}}


def completed(config, game, **flags):
    return completed_settings(config, None, {"env_settings": {"env_path": game}, **flags})


@pytest.mark.parametrize(("game", "name"), [(CARTPOLE, "CartPole-v1"), ("builtin:Hallway", "Hallway")])
def test_a_config_with_only_max_steps_is_the_flag(game, name):
    flagged = completed(None, game, max_steps=70_000)

    for config in {"default_settings": {"max_steps": 70_000}}, {"behaviors": {name: {"max_steps": 70_000}}}:
        settings = completed(config, game)
        assert (settings.preset, settings.env_settings) == ("auto", flagged.env_settings)
        assert settings.for_behavior(name) == flagged.for_behavior(name)


def test_a_key_on_learning_takes_effect_over_the_games_defaults():
    settings = completed_settings(
        {"default_settings": RATE, "env_settings": {"env_path": CARTPOLE}}, None, {}
    )

    own = settings.default_settings
    assert (settings.preset, own.hyperparameters.learning_rate) == ("default", 0.01)
    assert (own.hyperparameters.num_epoch, own.max_steps, settings.env_settings.num_envs) == (6, 300_000, 8)


def test_another_algorithm_gets_the_games_network_and_its_own_hyperparameters():
    own = completed({"default_settings": {"trainer_type": "sac"}}, "builtin:Basic").for_behavior("Basic")

    assert own.network_settings.hidden_units == 20 and own.hyperparameters == type(own.hyperparameters)()


def test_null_and_a_list_of_signals_take_a_default_away():
    forgetful = {"default_settings": {"network_settings": {"memory": None}}}
    plain = {"behaviors": {"Maze": {"reward_signals": {"extrinsic": {}}}}}

    assert completed(forgetful, "builtin:Hallway").for_behavior("Hallway").network_settings.memory is None
    signals = completed(plain, "builtin:Maze").for_behavior("Maze").reward_signals
    assert {name: each.gamma for name, each in signals.items()} == {"extrinsic": 0.97}


@pytest.mark.parametrize(
    ("game", "behavior"),
    [
        ("builtin:Sumo", RATE | {"trainer_type": "ppo"}),
        (CARTPOLE, RATE | {"network_settings": {"hidden_units": 8}}),
        (CARTPOLE, {}),
        ("Builds/Game", {"max_steps": 1000}),
    ],
)
def test_a_whole_config_and_any_for_unity_have_mlagents_defaults(game, behavior):
    config = {"default_settings": behavior}

    assert completed(config, game) == load_settings(config, {"env_settings": {"env_path": game}})


def test_a_fault_is_reported_once_at_its_line_and_a_misspelt_behavior_is_not_covered(tmp_path):
    (path := tmp_path / "c.yaml").write_text("default_settings:\n  max_step: 5\n")

    with pytest.raises(ConfigError, match=r"\A.*c.yaml:2: default_settings.max_step: unknown key.*\Z"):
        completed(path, "builtin:Basic")
    with pytest.raises(ConfigError, match="Did you mean 'basic'"):
        completed({"behaviors": {"basic": {"max_steps": 5}}}, "builtin:Basic").for_behavior("Basic")


@pytest.mark.parametrize("behavior", [{}, RATE])
def test_a_run_that_had_other_defaults_resumes_with_them_and_lends_its_weights(
    behavior, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    config = {"default_settings": behavior | {"max_steps": 20}, "env_settings": {"env_path": CARTPOLE}}
    run_training(load_settings(config), live=False)  # As it was read before the game's defaults lay under it.
    then = read_checkpoint(path := Path("results/ppo/CartPole-v1/checkpoint.pt"))

    config["default_settings"]["max_steps"] = 40
    steps = sparring.train(None, config, resume=True, verbose=False).steps
    sparring.train(
        None, config | {"checkpoint_settings": {"initialize_from": "ppo"}}, run_id="new", verbose=False
    )

    assert steps == {"CartPole-v1": 41}  # by one copy of the game
    assert read_checkpoint(path).settings == then.settings.model_copy(update={"max_steps": 40})
