import pytest

from sparring.config.load import load_settings, settings_yaml

FLAT = """
    default:
        trainer: ppo
        batch_size: 64
        beta: 1.0e-2
        use_recurrent: false
        memory_size: 256
        max_steps: 5.0e4
        reward_signals:
            extrinsic: {strength: 1.0, gamma: 0.9}
    Plain:
    Hallway:
        use_recurrent: true
        sequence_length: 32
        hidden_units: 16
        learning_rate_schedule: constant
        self_play: {play_against_current_self_ratio: 0.25}
    Walker:
        trainer: sac
        tau: 0.01
        train_interval: 2
        hiden_units: 3
        reward_signals:
            curiosity: {encoding_size: 8}
"""


def test_the_flat_layout_resolves_like_its_modern_form(load):
    modern = """
        default_settings:
            hyperparameters: {batch_size: 64, beta: 0.01}
            max_steps: 50000
            reward_signals: {extrinsic: {gamma: 0.9}}
        behaviors:
            Plain:
            Hallway:
                hyperparameters: {learning_rate_schedule: constant}
                network_settings: {hidden_units: 16, memory: {memory_size: 256, sequence_length: 32}}
                self_play: {play_against_latest_model_ratio: 0.25}
            Walker:
                trainer_type: sac
                hyperparameters: {tau: 0.01}
                reward_signals: {curiosity: {encoding_size: 8}}
    """
    converted = load(FLAT)

    assert converted == load(modern) == load(settings_yaml(converted))


def test_the_conversion_says_what_it_could_not_carry_over(load, caplog):
    load(FLAT)

    notice, cadence, typo, signal = caplog.messages
    assert notice.startswith("run.yaml: this is the flat layout") and "converted" in notice
    assert cadence.startswith("run.yaml:20: Walker.train_interval: ignored: write steps_per_update")
    assert typo.startswith("run.yaml:21: Walker.hiden_units") and "'hidden_units'" in typo
    assert signal.startswith("run.yaml:22: Walker.reward_signals: now also has the default's extrinsic")


def test_a_behavior_can_switch_off_the_defaults_memory_and_set_the_oldest_gamma():
    settings = load_settings(
        {"default": {"use_recurrent": True}, "A": {"use_recurrent": False, "gamma": 0.5}}
    )

    assert settings.for_behavior("Other").network_settings.memory is not None
    assert settings.behaviors["A"].network_settings.memory is None
    assert settings.behaviors["A"].reward_signals["extrinsic"].gamma == 0.5


@pytest.mark.parametrize(
    ("good", "bad", "expected"),
    [
        (
            "hidden_units: 16",
            "hidden_units: many",
            "run.yaml:14: behaviors.Hallway.network_settings.hidden_units",
        ),
        ("gamma: 0.9", "gamma: 9", "run.yaml:9: default_settings.reward_signals.extrinsic.gamma"),
        ("use_recurrent: true", "use_recurrent: maybe", "run.yaml:12: Hallway.use_recurrent: expected true"),
        ("trainer: sac", "trainer: offline_bc", "run.yaml:18: behaviors.Walker.trainer_type"),
        ("Plain:", "Plain: Hallway", "run.yaml:10: behaviors.Plain: expected indented"),
        ("Plain:", "env_settings: {seed: 1}", "run.yaml:10: env_settings: the rest of the file has the flat"),
    ],
)
def test_a_fault_in_a_flat_file_is_refused_with_its_own_line(refusal, good, bad, expected):
    assert refusal(FLAT.replace(good, bad)).startswith(expected)
