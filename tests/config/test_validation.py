import random

import pytest
import yaml

from sparring.config.load import load_settings, settings_yaml
from sparring.errors import ConfigError


def test_every_problem_is_listed_in_the_order_of_the_file(refusal):
    assert refusal("""
        engine_settings:
          time_scale: fast
        behaviors:
          Ball:
            hyperparameters:
              batchsize: 64
              learning_rate_schedule: liner
    """).splitlines() == [
        "run.yaml:2: engine_settings.time_scale: expected a number, got 'fast'.",
        "run.yaml:6: behaviors.Ball.hyperparameters.batchsize: unknown key. Did you mean 'batch_size'?",
        "run.yaml:7: behaviors.Ball.hyperparameters.learning_rate_schedule: "
        "expected 'linear' or 'constant', got 'liner'. Did you mean 'linear'?",
    ]


@pytest.mark.parametrize(
    ("behavior", "message"),
    [
        ("batch_size: 3", "batch_size: unknown key. It belongs under hyperparameters"),
        ("hyperparameters: {max_steps: 3}", "It belongs directly under a behavior's name"),
        ("extrinsic: {}", "It belongs under reward_signals"),
        ("env_settings: {}", "It belongs at the top level"),
        ("zzz: 1", "The keys here are trainer_type, hyperparameters,"),
        ("hyperparameters: {tau: 0.1}", "tau: a key of sac and dsac, but trainer_type is ppo."),
        ("reward_signals: {curiousity: {}}", "Did you mean 'curiosity'?"),
        ("reward_signals: {gail: }", "reward_signals.gail.demo_path: required"),
        ("reward_signals: []", "reward_signals: expected indented"),
        ("reward_signals: {extrinsic: {gamma: 99}}", "gamma: expected 1 or less, got 99."),
        ("trainer_type: dqn", "Trainer plugins"),
        ("max_steps: ", "max_steps: expected a whole number, got nothing."),
        ("max_steps: 2.5", "expected a whole number"),
        ("max_steps: '500,000'", "between thousands"),
        ("max_steps: true", "expected a whole number"),
        ("hyperparameters: {beta: nan}", "beta: expected a finite number"),
        ("hyperparameters: 'beta:0.1'", "space after its colon"),
        ("network_settings: {memory: {memory_size: 5}}", "memory_size: must be even"),
        ("network_settings: {encoders: {eye: nets.Eye}}", "expected package.module:ClassName"),
        ("even_checkpoints: true, keep_checkpoints: 0", "even_checkpoints: needs a keep_checkpoints"),
    ],
)
def test_a_faulty_behavior_is_explained(refusal, behavior, message):
    assert message in refusal(f"behaviors: {{Ball: {{{behavior}}}}}", runnable=False)


def test_a_setting_indented_like_a_behaviors_name_is_not_taken_for_one(refusal):
    message = refusal("behaviors:\n  Ball:\n  self_play:\n")

    assert message.startswith(
        "run.yaml:3: behaviors.self_play: a setting, not a behavior. It belongs directly"
    )


def test_unknown_keys_in_lenient_sections_warn_with_the_likely_key(load, caplog):
    settings = load("""
        behaviors:
          Ball:
            framework: pytorch
            network_settings:
              hiden_units: 8
              num_layers: 3
              memory_size: 8
        torch_settings:
          devise: cpu
    """)

    assert settings == load("behaviors: {Ball: {network_settings: {num_layers: 3}}}")
    assert caplog.messages == [
        "run.yaml:3: behaviors.Ball.framework: ignored: training always uses PyTorch.",
        "run.yaml:5: behaviors.Ball.network_settings.hiden_units: "
        "unknown key, ignored. Did you mean 'hidden_units'?",
        "run.yaml:7: behaviors.Ball.network_settings.memory_size: "
        "unknown key, ignored. It belongs under network_settings.memory: check the indentation.",
        "run.yaml:9: torch_settings.devise: unknown key, ignored. Did you mean 'device'?",
    ]


def test_a_fault_in_the_defaults_is_reported_once_at_its_own_line(refusal, caplog):
    message = refusal("""
        default_settings:
          max_steps: many
          network_settings: {normalise: true}
        behaviors:
          A:
          B: {time_horizon: 0}
    """)

    assert [line.split(": ")[:2] for line in message.splitlines()] == [
        ["run.yaml:2", "default_settings.max_steps"],
        ["run.yaml:6", "behaviors.B.time_horizon"],
    ]
    assert len(caplog.messages) == 1


def test_a_mapping_is_reported_by_key_alone():
    with pytest.raises(ConfigError, match=r"^behaviors\.1\.max_steps: expected a number, got True\.$"):
        load_settings({"behaviors": {1: {"max_steps": True}}})


def _slots(value):
    """Every (container, key) inside nested dictionaries and lists."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    return [slot for key in keys for slot in [(value, key), *_slots(value[key])]]


def test_any_wrong_value_anywhere_is_accepted_and_reloads_or_is_a_config_error(load):
    complete = load(
        """
        default_settings: {network_settings: {memory: {}, encoders: {eye: 'a:B'}}, self_play: {}}
        behaviors: {A: {trainer_type: sac, reward_signals: {gail: {demo_path: a}}}}
        environment_parameters: {a: {sampler_type: multirangeuniform, sampler_parameters: {}}}
        env_settings: {env_path: 'pettingzoo:a', agents: {a: {}}, env_kwargs: {a: 1}}
        """,
        runnable=False,
    )
    junk = [None, -1, 0, 0.5, "1e999", 10**400, "", "x", True, [], [[1]], {}, {"x": 1}, {1: None}]
    rng, refused = random.Random(0), 0
    for _ in range(300):
        values = complete.model_dump()
        container, key = rng.choice(_slots(values))
        container[key] = rng.choice(junk)
        try:
            settings = load_settings(values, runnable=False)
        except ConfigError:
            refused += 1
            continue
        if rng.random() < 0.2:
            assert load_settings(yaml.safe_load(settings_yaml(settings)), runnable=False) == settings
    assert 150 < refused < 300
