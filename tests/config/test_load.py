import copy
import json
import re
from pathlib import Path

import pytest
import yaml

from sparring.algorithms.poca import POCAHyperparameters
from sparring.algorithms.sac import SACHyperparameters
from sparring.config.behavior import BehaviorSettings
from sparring.config.load import load_settings, settings_yaml
from sparring.errors import ConfigError
from tests.reference_data import reference


def inherit(defaults, own):
    return load_settings({"default_settings": defaults, "behaviors": {"A": own}}, runnable=False).behaviors[
        "A"
    ]


def test_without_a_configuration_every_behavior_gets_the_defaults():
    assert load_settings(None).for_behavior("Any") == BehaviorSettings()


def test_a_mapping_may_hold_paths_and_models_and_is_left_unchanged():
    source = {
        "default_settings": {"network_settings": {"unknown": 1}},
        "behaviors": {"A": BehaviorSettings(max_steps=5)},
        "checkpoint_settings": {"results_dir": Path("out")},
    }
    before = copy.deepcopy(source)

    settings = load_settings(source, {"checkpoint_settings": {"run_id": 3}})

    assert settings.behaviors["A"].max_steps == 5
    assert (settings.checkpoint_settings.results_dir, settings.checkpoint_settings.run_id) == ("out", "3")
    assert source == before


def test_a_behavior_overrides_the_defaults_key_by_key():
    merged = inherit(
        {"hyperparameters": {"beta": 0.1}, "network_settings": {"hidden_units": 8, "num_layers": 5}},
        {"hyperparameters": None, "network_settings": {"num_layers": 1}},
    )

    assert merged.hyperparameters.beta == 0.1
    assert (merged.network_settings.hidden_units, merged.network_settings.num_layers) == (8, 1)


def test_unwritten_defaults_are_inherited_too_as_in_mlagents():
    own = {"reward_signals": {"rnd": {}}, "hyperparameters": {"learning_rate_schedule": "constant"}}
    alone, merged = inherit(None, own), inherit({}, own)

    assert (list(alone.reward_signals), alone.hyperparameters.beta_schedule) == (["rnd"], "constant")
    assert (list(merged.reward_signals), merged.hyperparameters.beta_schedule) == (
        ["extrinsic", "rnd"],
        "linear",
    )


def test_null_switches_inherited_memory_off():
    merged = inherit({"network_settings": {"memory": {}}}, {"network_settings": {"memory": None}})

    assert merged.network_settings.memory is None


def test_a_replaced_encoder_does_not_inherit_arguments():
    merged = inherit(
        {"network_settings": {"encoders": {"eye": {"module": "a:B", "arguments": {"x": 1}}, "ear": "a:C"}}},
        {"network_settings": {"encoders": {"eye": {"module": "a:D"}}}},
    )

    assert merged.network_settings.model_dump()["encoders"] == {
        "eye": {"module": "a:D", "arguments": {}},
        "ear": {"module": "a:C", "arguments": {}},
    }


def test_ppo_defaults_go_with_a_sac_or_poca_behavior():
    defaults = {
        "trainer_type": "ppo",
        "hyperparameters": {"batch_size": 32, "beta": 0.1, "shared_critic": True},
    }

    assert inherit(defaults, {"trainer_type": "sac"}).hyperparameters == SACHyperparameters(batch_size=32)
    assert inherit(defaults, {"trainer_type": "poca"}).hyperparameters == POCAHyperparameters(
        batch_size=32, beta=0.1
    )


def test_sac_defaults_go_with_a_ppo_behavior():
    merged = inherit({"trainer_type": "sac", "hyperparameters": {"tau": 0.1}}, {"trainer_type": "ppo"})

    assert merged == BehaviorSettings()


def test_even_checkpoints_use_the_behaviors_own_max_steps():
    assert inherit({"even_checkpoints": True}, {"max_steps": 1000}).checkpoint_interval == 200


def test_a_batch_larger_than_the_buffer_warns(load, caplog):
    settings = load("behaviors:\n  A:\n    hyperparameters: {batch_size: 4096, buffer_size: 1024}")

    assert settings.behaviors["A"].hyperparameters.batch_size == 4096
    assert "run.yaml:3: behaviors.A.hyperparameters.batch_size: 4096 is more than buffer_size" in caplog.text


def test_an_encoding_size_that_has_no_effect_warns(caplog):
    inherit(None, {"reward_signals": {"rnd": {"encoding_size": 7, "network_settings": {}}}})

    assert "rnd.encoding_size: ignored" in caplog.text


def test_threaded_warns_only_where_it_has_no_effect(load, caplog):
    load("default_settings: {threaded: true}")
    assert not caplog.messages

    load("default_settings: {threaded: true, trainer_type: a3c}")
    assert "threaded: has no effect with a3c" in caplog.text


@pytest.mark.parametrize(
    ("criteria", "message"),
    [
        ("{behavior: Bal}", r"behavior: 'Bal' is not among the behaviors \(Ball\).*Did you mean 'Ball'"),
        ("{behavior: Ball, measure: elo}", "measure: 'Ball' has no rating. Give it self_play"),
        ("{behavior: Ball, measure: statistic}", "write both or neither"),
    ],
)
def test_a_lesson_that_could_never_end_is_refused(refusal, criteria, message):
    content = f"""
    behaviors: {{Ball: }}
    environment_parameters:
      a:
        curriculum:
        - {{name: first, value: 1, completion_criteria: {criteria}}}
        - {{name: last, value: 2}}
    """

    assert re.match(rf"run.yaml:5: environment_parameters.a.curriculum\[0\].*{message}", refusal(content))


@pytest.mark.parametrize(
    ("key", "value", "readers"),
    [
        ("env_args", ["-x"], ["gym", r"C:\Game.exe", None]),
        ("env_kwargs", {"a": 1}, ["gym:A", "pettingzoo:a"]),
        ("subprocesses", True, ["gym:A", "pettingzoo:a"]),
        ("agents", {"a*": {"team": 1}}, ["pettingzoo:a"]),
        ("num_envs", 2, ["gym", r"C:\Game.exe", "builtin:A", "gym:A", "pettingzoo:a"]),
    ],
)
@pytest.mark.parametrize("game", [None, "gym", r"C:\Game.exe", "builtin:A", "gym:A", "pettingzoo:a"])
def test_a_key_is_refused_for_a_game_that_would_ignore_it(key, value, readers, game):
    source = {"env_settings": {"env_path": game, key: value}}
    if game in readers:
        assert getattr(load_settings(source).env_settings, key)
    else:
        with pytest.raises(ConfigError, match=rf"^env_settings\.{key}: "):
            load_settings(source)


def test_a_check_allows_for_a_game_that_is_named_later(caplog):
    load_settings({"env_settings": {"num_envs": 4}}, runnable=False)

    assert "Name a built player with --env" in caplog.text


def test_the_dump_has_mlagents_order_and_none_of_our_keys_at_their_defaults():
    text = settings_yaml(load_settings({"default_settings": {}, "behaviors": {"A": None}}))

    assert " ".join(yaml.safe_load(text)) == (
        "default_settings behaviors env_settings engine_settings environment_parameters "
        "checkpoint_settings torch_settings debug"
    )
    assert not re.search("clip_value_loss|encoders|env_kwargs|subprocesses|float_image_order|agents", text)


def test_our_own_keys_survive_the_dump(load):
    settings = load("""
        default_settings:
          hyperparameters: {clip_value_loss: true}
          network_settings: {encoders: {eye: {module: 'a:B', arguments: {network_settings: {encoders: {}}}}}}
        behaviors:
          'null': {hyperparameters: {clip_value_loss: false}}
          'a: b':
        env_settings:
          env_path: pettingzoo:a
          env_kwargs: {text: '1e-3', number: 1e-3, limit: .inf, costs: {1: 2}}
          subprocesses: true
          float_image_order: hwc
          agents: {'red_*': {behavior: Red, team: 1}}
    """)

    assert load(settings_yaml(settings)) == settings


def _leaves(value, path=()):
    if not isinstance(value, dict):
        return {path: value}
    return {key: leaf for name, item in value.items() for key, leaf in _leaves(item, (*path, name)).items()}


def test_what_mlagents_saved_resolves_to_the_values_it_saved():
    files = list(reference("unity/configs/users").glob("*-configuration.yaml"))
    assert files
    for file in files:
        saved = _leaves(yaml.safe_load(file.read_bytes()))
        ours = _leaves(yaml.safe_load(settings_yaml(load_settings(file, runnable=False))))
        assert {path[-1] for path in saved if ours.get(path, "absent") != saved[path]} <= {"framework"}, file


def test_real_configurations_load_and_reload_or_are_refused_with_line_and_cause(load):
    folder = reference("unity/configs")
    causes = {
        "ValueError": "max_steps: expected a whole number",
        "ScannerError": "merge-conflict",
    }
    for name, verdict in json.loads((folder / "expected.json").read_bytes())["configs"].items():
        # Here a sequence may be longer than a batch, and the flat layout is converted.
        if verdict == "ok" or "sequence length" in verdict or "The option default" in verdict:
            settings = load_settings(folder / name, runnable=False)
            assert load(settings_yaml(settings), runnable=False) == settings
        else:
            [cause] = [cause for start, cause in causes.items() if verdict.startswith(start)]
            with pytest.raises(ConfigError, match=rf"\.yaml:\d+: .*{cause}"):
                load_settings(folder / name, runnable=False)
