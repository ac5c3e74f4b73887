"""The auto preset: what it chooses, how play changes its mind, and what a stored run keeps."""

import logging
from pathlib import Path

import pytest
import torch

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.cli.main import main
from sparring.config.load import load_settings
from sparring.experience.table import row_bytes
from sparring.spec import BehaviorSpec, Layer, Sensor
from sparring.training import auto
from sparring.training.configure import completed_settings, run_settings
from tests.memory_games import Cue

VECTOR = BehaviorSpec((Sensor("state", (348,)),), continuous=17)
SCREEN = BehaviorSpec((Sensor("screen", (1, 8, 8), "int16", layers=(Layer("a"),)),), branches=(2,))
CHEAP = {"preset": "auto", "compute_ms": 0.05}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chosen(behavior, spec=VECTOR, top=None, **seen):
    run = load_settings({"default_settings": behavior, "preset": "auto", **(top or {})})
    return run.in_force("A", spec, auto.choose(run, "A", spec, seen=auto.FirstReport(**seen)).settings)


def saved(run_id="ppo"):
    return read_checkpoint(next(Path("results", run_id).glob("*/checkpoint.pt")))


def train(game, max_steps, behavior=None, top=None, **options):
    config = {"default_settings": {"max_steps": max_steps, **(behavior or {})}, **CHEAP, **(top or {})}
    return sparring.train(game, config, seed=1, verbose=False, **options)


def same_weights(one, other):
    return all(
        torch.equal(one.policy[key], value) for key, value in other.policy.items() if torch.is_tensor(value)
    )


def test_it_replaces_how_a_config_learns_and_keeps_the_rest():
    kept = {
        "max_steps": 123,
        "behavioral_cloning": {"demo_path": "a.demo"},
        "reward_signals": {
            "extrinsic": {"gamma": 0.5, "strength": 2},
            "gail": {"gamma": 0.6, "demo_path": "a.demo"},
        },
        "network_settings": {"hidden_units": 7, "memory": {"memory_size": 6}, "encoders": {"state": "a:B"}},
    }

    own = chosen(kept | {"hyperparameters": {"batch_size": 3}, "threaded": True})

    assert own.trainer_type == auto.LEARNER and own.traits.off_policy and not own.threaded
    assert own.hyperparameters.batch_size != 3 and own.network_settings.hidden_units != 7
    game, novelty = own.reward_signals.values()
    assert game.gamma > 0.9 and (game.strength, novelty.gamma, own.max_steps) == (2, 0.6, 123)
    assert own.network_settings.memory and own.network_settings.encoders and own.behavioral_cloning


def test_keys_that_were_written_for_its_learner_stand():
    written = {"hyperparameters": {"batch_size": 3}, "network_settings": {"hidden_units": 7}}

    own = chosen(written | {"trainer_type": auto.LEARNER, "reward_signals": {"extrinsic": {"gamma": 0.5}}})

    assert (own.hyperparameters.batch_size, own.network_settings.hidden_units) == (3, 7)
    assert own.reward_signals["extrinsic"].gamma == 0.5
    assert own.hyperparameters.buffer_size == chosen({}).hyperparameters.buffer_size


@pytest.mark.parametrize(
    ("behavior", "spec", "top"),
    [
        ({"trainer_type": "poca"}, VECTOR, {}),
        ({"trainer_type": "a3c"}, VECTOR, {}),
        ({"reward_signals": {"curiosity": {}}}, VECTOR, {}),
        ({}, SCREEN, {}),
        ({}, BehaviorSpec(VECTOR.sensors, branches=(4672,)), {}),
        ({}, VECTOR, {"cluster_settings": {"workers": 2}, "env_settings": {"env_path": "builtin:Basic"}}),
    ],
)
def test_where_its_learner_does_not_fit_it_is_the_tuned_preset(behavior, spec, top):
    tuned = load_settings({"default_settings": behavior, "preset": "tuned", **top})

    assert chosen(behavior, spec, top) == tuned.in_force("A", spec)


def test_the_replay_of_a_large_vector_leaves_room_within_a_gigabyte():
    steps = chosen({}).hyperparameters.buffer_size

    assert steps > 200_000 and steps * row_bytes(VECTOR, 0) < 400e6


def test_computing_follows_the_camera_the_crowd_and_above_all_the_user():
    camera = BehaviorSpec((Sensor("camera", (3, 64, 84), "uint8"),), branches=(5,))
    written = {"trainer_type": "dsac", "hyperparameters": {"compute_ms": 3}}

    def compute_ms(*given, **seen):
        return chosen(*given, **seen).hyperparameters.compute_ms

    assert (compute_ms({}), compute_ms({}, camera), compute_ms(written, remote_agents=120)) == (2, 5, 3)
    assert 120 * compute_ms({}, remote_agents=120) == 12 * compute_ms({}, remote_agents=12) < 12 * 2
    assert compute_ms(written, VECTOR, {"compute_ms": 7}, remote_agents=120) == 7


def test_without_a_config_it_is_the_preset_and_has_its_own_max_steps():
    def without_config(**flags):
        settings = completed_settings(None, None, {"env_settings": {"env_path": "builtin:3DBall"}, **flags})
        return settings.preset, settings.for_behavior("3DBall").max_steps

    assert without_config() == ("auto", 12_000)
    assert without_config(max_steps=99) == ("auto", 99)
    assert without_config(preset="tuned") == ("tuned", 500_000)


def test_a_game_with_a_hidden_cue_gets_memory_and_keeps_it_on_a_resume(caplog):
    caplog.set_level(logging.INFO, "sparring")

    steps = train(Cue, 3400).steps
    first = saved()
    train(Cue, 3500, resume=True)
    sparring.export_onnx("results/ppo", "again.onnx")

    assert list(steps.values()) == [3402]  # Those that it played without memory count too.
    assert first.settings.network_settings.memory and saved().step > first.step
    assert saved().settings == first.settings.model_copy(update={"max_steps": 3500})
    stored = load_settings(Path("results/ppo/configuration.yaml")).default_settings
    assert stored.network_settings == first.settings.network_settings
    for text in caplog.text, Path("results/ppo/run_logs/choices.txt").read_text("utf-8"):
        assert "Memory: none" in text and "Memory: added, since" in text


def test_group_rewards_bring_poca_also_after_a_resume_before_they_were_looked_for():
    whole = {"trainer_type": "ppo", "hyperparameters": {}}
    train("builtin:Drawbridge", 300, whole)
    before = saved().settings.trainer_type

    assert main(["train", "--resume", "--max-steps", "3400"]) == 0

    assert (before, saved().settings.trainer_type) == (auto.LEARNER, "poca")
    assert saved().settings.hyperparameters.normalize_values  # of the tuned preset
    train(
        "builtin:Drawbridge",
        20,
        whole | {"init_path": str(next(Path("results/ppo").glob("*/checkpoint.pt")))},
        run_id="again",
    )
    assert saved("again").settings.trainer_type == "poca"


@pytest.mark.parametrize(("game", "first_part"), [("builtin:3DBall", 600), ("builtin:Basic", 1200)])
def test_a_stop_and_a_resume_change_nothing_and_the_stored_file_repeats_the_run(game, first_part):
    def stop(summary):
        summary.stop()

    train(game, 1500, run_id="straight")
    train(game, 1500, {"summary_freq": first_part}, callbacks=[stop])
    assert saved().step < first_part + 200
    assert main(["train", "--resume"]) == 0
    assert main(["train", "results/straight/configuration.yaml", "--run-id", "again"]) == 0

    assert same_weights(saved(), saved("straight")) and same_weights(saved("again"), saved("straight"))


def test_loaded_weights_decide_on_the_network_and_the_kind_of_algorithm():
    narrow = {"max_steps": 20, "hyperparameters": {}, "network_settings": {"hidden_units": 5}}
    sparring.train("builtin:Basic", {"default_settings": narrow}, verbose=False)
    train("builtin:Basic", 20, run_id="auto")

    train("builtin:Basic", 20, {"init_path": "results/ppo/Basic/checkpoint.pt"}, run_id="from-ppo")
    assert (
        main(
            ["train", "--env=builtin:Basic", "--initialize-from=auto", "--run-id=from-auto", "--max-steps=20"]
        )
        == 0
    )

    for source in "ppo", "auto":
        assert saved(f"from-{source}").settings.trainer_type == saved(source).settings.trainer_type
        assert saved(f"from-{source}").settings.network_settings == saved(source).settings.network_settings


def test_a_run_that_starts_from_the_learners_weights_keeps_it_under_any_preset_and_gets_its_length():
    train("builtin:Basic", 20)
    flags = {
        "env_settings": {"env_path": "builtin:Basic"},
        "checkpoint_settings": {"initialize_from": "ppo", "run_id": "b"},
    }

    assert run_settings(None, None, flags).for_behavior("Basic").max_steps == 5000
    assert (
        main(
            [
                "train",
                "--env=builtin:Basic",
                "--initialize-from=ppo",
                "--run-id=b",
                "--preset=tuned",
                "--max-steps=9",
            ]
        )
        == 0
    )
    assert saved("b").settings.trainer_type == auto.LEARNER


def test_a_built_in_scene_does_not_tell_the_preset_of_its_memory():
    settings = completed_settings(None, None, {"env_settings": {"env_path": "builtin:Hallway"}})

    assert settings.for_behavior("Hallway").network_settings.memory is None
