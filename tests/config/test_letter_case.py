import pytest
import yaml
from jsonschema import Draft7Validator

from sparring.config.behavior import BehaviorSettings
from sparring.config.schema import config_schema
from sparring.engines.builtin.engine import SCENES, TEAM_GAMES
from sparring.tools.sweep.plan import read_space

WRITTEN = """
preset: <tuned>
default_settings: {trainer_type: <ppo>, hyperparameters: {learning_rate_schedule: <constant>, beta: 0.1}}
behaviors:
  A:
    trainer_type: <sac>
    network_settings: {vis_encode_type: <nature_cnn>, goal_conditioning_type: <none>, precision: <float32>}
    reward_signals: {gail: {demo_path: D, demo_pairing: <next>, demo_image_order: <hwc>}}
env_settings:
  env_path: <sc2>:MoveToBeacon
  float_image_order: <chw>
  starcraft: {agent: <flat>, layers: [<unit_type>]}
torch_settings: {device: <cpu>}
cluster_settings: {ray_address: <auto>}
environment_parameters:
  size:
    curriculum:
      - {name: a, value: 1, completion_criteria: {behavior: A, measure: <progress>}}
      - {name: b, value: {sampler_type: <gaussian>, sampler_parameters: {mean: 2}}}
"""
FLAT = "A: {trainer: <sac>, tau: 0.1}\nB: {trainer: <ppo>, learning_rate_schedule: <constant>}"


def with_words(text, change):
    first, *parts = (part.partition(">") for part in text.split("<"))
    return first[0] + "".join(change(word) + rest for word, _, rest in parts)


@pytest.mark.parametrize("text", [WRITTEN, FLAT], ids=["nested", "flat"])
def test_letter_case_does_not_matter_in_a_value_from_a_fixed_list(load, text):
    assert load(with_words(text, str.upper)) == load(with_words(text, str.lower))


def test_the_schema_takes_any_case_and_still_tells_the_trainers_apart():
    schema = Draft7Validator(config_schema())

    assert schema.is_valid(yaml.safe_load(with_words(WRITTEN, str.title)))
    assert not schema.is_valid({"default_settings": {"trainer_type": "PPO", "hyperparameters": {"tau": 0.1}}})
    assert not schema.is_valid({"default_settings": {"trainer_type": "PPOs"}})


@pytest.mark.parametrize("name", [*SCENES, *TEAM_GAMES, "MoveToBeacon"])
def test_a_built_in_game_is_found_in_any_case(load, name):
    assert (
        load(f"env_settings: {{env_path: 'BuiltIn:{name.upper()}'}}").env_settings.env_path
        == f"builtin:{name}"
    )


def test_a_sweep_takes_choices_in_any_case(tmp_path):
    (file := tmp_path / "space.yaml").write_text("hyperparameters.beta_schedule: [Linear, linear, CONSTANT]")

    assert read_space(file, BehaviorSettings()) == {"hyperparameters.beta_schedule": ["linear", "constant"]}
