import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from sparring.cli.main import main
from sparring.config.load import load_settings, settings_yaml
from sparring.config.schema import config_schema
from sparring.config.yaml_file import _Loader
from sparring.errors import ConfigError
from tests.reference_data import reference

ROOT = Path(__file__).parents[2]
SCHEMA = config_schema()


def complaints(text):
    """As an editor reads YAML, with 3e-4 a number."""
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(yaml.load(text, _Loader))]


def faulty(files):
    return {file.name: found for file in files if (found := complaints(file.read_bytes()))}


def test_the_committed_schema_is_the_one_that_the_command_prints_and_writes(capsys, tmp_path):
    assert main(["schema"]) == main(["schema", "-o", str(tmp_path / "written.json")]) == 0

    printed = json.loads(capsys.readouterr().out)
    Draft7Validator.check_schema(printed)
    assert printed == json.loads((tmp_path / "written.json").read_bytes())
    stale = printed != json.loads((ROOT / "sparring.schema.json").read_bytes())
    assert not stale, "The settings have changed. Run: sparring schema -o sparring.schema.json"


def test_every_key_is_described():
    sections = [SCHEMA, *SCHEMA["definitions"].values()]
    keys = [(name, key) for section in sections for name, key in section.get("properties", {}).items()]

    assert len(keys) > 150 and [name for name, key in keys if not key.get("description")] == []


def test_every_example_is_valid_as_written_and_as_resolved():
    examples = sorted((ROOT / "examples").glob("*.yaml"))

    assert len(examples) > 15 and faulty(examples) == {}
    for file in examples:
        assert complaints(settings_yaml(load_settings(file, runnable=False))) == [], file


def test_every_official_config_is_valid_and_a_real_typo_is_not():
    official = sorted(reference("unity/configs/official").rglob("*.yaml"))

    assert len(official) == 39 and faulty(official) == {}
    assert faulty([reference("unity/configs/users/3d-ai-racing__CarRacingConfig-typo.yaml")])


@pytest.mark.parametrize(
    "text",
    [
        "behaviors: {A: {max_steps: 5e5, hyperparameters: {learning_rate: 3e-4}, network_settings: }}",
        "{default_settings: {trainer_type: sac}, behaviors: {A: {hyperparameters: {tau: 0.1}}}}",
        "default_settings: {network_settings: {encoders: {Eye: 'nets:Eye'}}, reward_signals: {rnd: }}",
        "env_settings: {env_path: 'sc2:MoveToBeacon', starcraft: {screen: 16}}",
        "{checkpoint_settings: {run_id: 7}, environment_parameters: {a: 1, b: true}}",
    ],
)
def test_short_forms_that_training_accepts_are_valid(text):
    load_settings(yaml.load(text, _Loader))

    assert complaints(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "behaviours: {}",
        "behaviors: {A: {max_step: 5}}",
        "behaviors: {A: {max_steps: many}}",
        "behaviors: {A: {max_steps: 1.5}}",
        "behaviors: {A: {max_steps: 0}}",
        "behaviors: {A: {trainer_type: pop}}",
        "behaviors: {A: {hyperparameters: {batchsize: 5}}}",
        "behaviors: {A: {trainer_type: ppo, hyperparameters: {tau: 0.1}}}",
        "behaviors: {A: {trainer_type: a3c, hyperparameters: {workers: 61}}}",
        "behaviors: {A: {network_settings: {normalize: 3}}}",
        "behaviors: {A: {reward_signals: {curiosty: {}}}}",
        "behaviors: {A: {reward_signals: {extrinsic: {learning_rate: 0.1}}}}",
        "behaviors: {A: {reward_signals: {extrinsic: {gamma: 2}}}}",
        "env_settings: {env_path: 'sc2:MoveToBeacon', starcraft: {screen: 4}}",
        "environment_parameters: {a: heavy}",
        "environment_parameters: {a: {sampler_type: uniform, sampler_parameters: {mean: 1}}}",
        "environment_parameters: {a: {curriculum: [{name: first}]}}",
    ],
)
def test_typos_and_wrong_values_fail_as_they_do_in_training(text):
    with pytest.raises(ConfigError):
        load_settings(yaml.load(text, _Loader))

    assert complaints(text)


def test_a_file_that_cannot_be_written_is_a_wrong_flag(tmp_path, capsys):
    assert main(["schema", "-o", str(tmp_path / "no" / "such.json")]) == 2
    assert "Choose another --output" in capsys.readouterr().err
