import pytest
from pydantic import ValidationError

from sparring.algorithms.ppo import PPOHyperparameters
from sparring.algorithms.sac import SACHyperparameters
from sparring.config import behavior, network, parameters, rewards, settings
from sparring.config.behavior import BehaviorSettings
from sparring.config.fields import Section
from sparring.config.settings import CheckpointSettings, EnvSettings, RunSettings
from sparring.errors import ConfigError


def test_the_trainer_type_chooses_the_hyperparameters_and_their_defaults():
    ppo, sac = BehaviorSettings().hyperparameters, BehaviorSettings(trainer_type="sac").hyperparameters

    assert (ppo.batch_size, ppo.buffer_size, ppo.learning_rate_schedule) == (1024, 10240, "linear")
    assert (sac.batch_size, sac.buffer_size, sac.learning_rate_schedule) == (128, 50000, "constant")


def test_another_trainers_hyperparameters_are_refused():
    with pytest.raises(ValidationError):
        BehaviorSettings(hyperparameters=SACHyperparameters())


def test_unwritten_schedules_follow_the_learning_rates():
    resolved = PPOHyperparameters(learning_rate_schedule="constant", epsilon_schedule="linear")

    assert (resolved.beta_schedule, resolved.epsilon_schedule) == ("constant", "linear")


def test_derived_values_are_resolved_and_survive_a_round_trip():
    resolved = BehaviorSettings(
        trainer_type="sac",
        hyperparameters={"steps_per_update": 20},
        self_play={"save_steps": 7},
        reward_signals={"gail": {"demo_path": "a.demo", "encoding_size": 48}, "rnd": None},
        max_steps=1000,
        keep_checkpoints=3,
        even_checkpoints=True,
    )

    assert resolved.hyperparameters.reward_signal_steps_per_update == 20
    assert resolved.self_play.team_change == 35
    assert list(resolved.reward_signals) == ["gail", "rnd"]
    assert resolved.reward_signals["gail"].network_settings.hidden_units == 48
    assert resolved.reward_signals["rnd"].learning_rate == 1e-4
    assert resolved.checkpoint_interval == 333
    assert BehaviorSettings.model_validate(resolved.model_dump(mode="json")) == resolved


def test_every_key_has_a_one_line_description():
    models = {
        model
        for module in (behavior, network, parameters, settings)
        for model in vars(module).values()
        if isinstance(model, type) and issubclass(model, Section)
    } | {*behavior.built_in_hyperparameters().values(), *rewards.built_in_signals().values()}
    descriptions = [field.description for model in models for field in model.model_fields.values()]

    assert len(descriptions) > 100
    assert all(text and "\n" not in text for text in descriptions)


def test_an_unlisted_behavior_gets_the_defaults():
    run = RunSettings(default_settings={"max_steps": 1}, behaviors={"Ball": {"max_steps": 2}})

    assert (run.for_behavior("Other").max_steps, run.for_behavior("Ball").max_steps) == (1, 2)


def test_an_unlisted_behavior_without_defaults_names_the_listed_ones_and_the_likely_one():
    run = RunSettings(behaviors={"3dball": {}, "Walker": {}})

    with pytest.raises(ConfigError, match=r"'3DBall'.*'3dball', 'Walker'\. Did you mean '3dball'\?"):
        run.for_behavior("3DBall")


@pytest.mark.parametrize("key", ["run_id", "initialize_from"])
@pytest.mark.parametrize(
    "name", ["../a", "a/../../b", r"a\..\..", "/a", r"\a", "C:a", r"\\host\a", ".", "", ".. "]
)
def test_a_run_cannot_leave_the_results_folder(key, name):
    with pytest.raises(ValidationError):
        CheckpointSettings(**{key: name})


@pytest.mark.parametrize("name", ["ball/seed1", "v0.2", "a..b", "球 1"])
def test_a_run_id_may_hold_folders_dots_and_any_script(name):
    assert CheckpointSettings(run_id=name).run_id == name


def test_arguments_that_could_not_be_saved_are_refused_at_once():
    with pytest.raises(ValidationError, match="cannot be saved"):
        EnvSettings(env_kwargs={"reward": len})
