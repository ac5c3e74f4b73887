"""On a built-in game, a stop and a resume change nothing."""

import logging
import signal

import pytest
import torch

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.training.supervisor import Supervisor

CONSTANT = {"batch_size": 32, "learning_rate_schedule": "constant"}
ON_POLICY = CONSTANT | {"buffer_size": 128, "num_epoch": 1}
MEMORY = {"hidden_units": 8, "normalize": True, "memory": {"sequence_length": 4, "memory_size": 4}}
LESSONS = [
    {
        "name": "a",
        "value": 2,
        "completion_criteria": {"behavior": "Drawbridge", "min_lesson_length": 40, "threshold": -1},
    },
    {
        "name": "b",
        "value": {"sampler_type": "uniform", "sampler_parameters": {"min_value": 2, "max_value": 4}},
    },
]
TUNED = "normalize_values", "steady_advantages", "growing_updates", "vtrace"
RUNS = {
    "ppo": ("3DBall", {}, {}),
    "the tuned preset's parts": ("3DBall", {"hyperparameters": ON_POLICY | dict.fromkeys(TUNED, True)}, {}),
    "memory and curiosity": (
        "3DBallHard",
        {"network_settings": MEMORY, "reward_signals": {"extrinsic": {}, "curiosity": {}}},
        {},
    ),
    "poca and a curriculum": ("Drawbridge", {"trainer_type": "poca"}, {"reach": {"curriculum": LESSONS}}),
    "self-play": ("Sumo", {"self_play": {"save_steps": 100, "swap_steps": 150, "team_change": 300}}, {}),
    "sac": (
        "3DBall",
        {
            "trainer_type": "sac",
            "hyperparameters": CONSTANT
            | {"buffer_size": 300, "steps_per_update": 50, "save_replay_buffer": True},
        },
        {},
    ),
}


def train(folder, game, behavior, parameters, max_steps, **options):
    small = {"max_steps": max_steps, "hyperparameters": ON_POLICY, "network_settings": {"hidden_units": 8}}
    settings = {"default_settings": small | behavior, "environment_parameters": parameters}
    result = sparring.train(f"builtin:{game}", settings, results_dir=folder, verbose=False, **options)
    return [read_checkpoint(path) for path in sorted(result.folder.glob("*/checkpoint.pt"))]


def assert_same(one, other):
    for ours, theirs in zip(one, other, strict=True):
        assert (ours.step, ours.seed, ours.lessons) == (theirs.step, theirs.seed, theirs.lessons)
        torch.testing.assert_close(
            [ours.policy, ours.learner], [theirs.policy, theirs.learner], rtol=0, atol=0
        )


@pytest.mark.parametrize("name", RUNS)
def test_stopping_and_resuming_gives_the_weights_of_not_stopping(tmp_path, name):
    straight = train(tmp_path / "straight", *RUNS[name], max_steps=1400, seed=3)
    train(tmp_path, *RUNS[name], max_steps=500, seed=3)

    assert_same(train(tmp_path, *RUNS[name], max_steps=1400, resume=True), straight)


def test_ctrl_c_and_resuming_gives_the_weights_of_not_stopping_for_two_behaviors(tmp_path, monkeypatch):
    run = (
        "MoveToBeacon",
        {"network_settings": {"hidden_units": 8, "convolutions": [{"channels": 2, "size": 1}]}},
        {},
    )
    straight = train(tmp_path / "straight", *run, max_steps=400, seed=3)
    note, calls = Supervisor.note_report, iter(range(10**6))

    def interrupt_once(supervisor, report):
        if next(calls) == 21:
            signal.raise_signal(signal.SIGTERM)
        note(supervisor, report)

    monkeypatch.setattr(Supervisor, "note_report", interrupt_once)
    assert train(tmp_path, *run, max_steps=400, seed=3)[0].step < 200

    assert_same(train(tmp_path, *run, max_steps=400, resume=True), straight)


@pytest.mark.parametrize("change", ["settings", "code"])
def test_episodes_that_no_longer_fit_are_begun_anew(tmp_path, monkeypatch, caplog, change):
    train(tmp_path, *RUNS["ppo"], max_steps=200, seed=3)
    caplog.set_level(logging.INFO, "sparring")
    if change == "code":
        monkeypatch.setattr("sparring.engines.builtin.ball.Ball.NOT_CAPTURED", ("spin",), raising=False)
    behavior = {"time_horizon": 7} if change == "settings" else {}

    (saved,) = train(tmp_path, "3DBall", behavior, {}, max_steps=400, resume=True)

    assert saved.step > 400 and "Resuming" in caplog.text and "under way go on" not in caplog.text
