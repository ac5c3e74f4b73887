"""Results folders that a release wrote still resume whole, and export. `make.py` stored them."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import sparring
from sparring.export.runtime import OnnxPolicy
from sparring.training.trainer import Trainer

RUNS = sorted(path.parent for path in Path(__file__).parent.glob("*/*/configuration.yaml"))


@pytest.fixture(params=RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def run(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / request.param.name)


def stored(run, file="checkpoint.pt"):
    """Read without Sparring's reader, so that what it drops is missed. None if there is no such file."""
    return next((torch.load(path, weights_only=True) for path in run.glob(f"*/{file}")), None)


def assert_holds(now, then, where):
    """All that was stored is there, unchanged. A later version may have more."""
    if isinstance(then, dict | list):
        for key, value in then.items() if isinstance(then, dict) else enumerate(then):
            assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(then, torch.Tensor):
        assert torch.equal(torch.as_tensor(now), then), where
    else:
        assert now == then, where


def test_the_stored_runs_are_found():
    assert {"memory", "sac", "poca", "self-play"} <= {path.name for path in RUNS}


def test_a_released_run_resumes_whole_and_learns_on(run, monkeypatch, caplog):
    saved, replay = stored(run), stored(run, "last_replay_buffer.pt")
    metrics, add_behavior, checked = (run / "metrics.jsonl").read_bytes(), Trainer.add_behavior, []

    def add_and_check(trainer, name, *arguments, **options):
        behavior = add_behavior(trainer, name, *arguments, **options)
        algorithm = behavior.algorithm
        assert (behavior.step, trainer.run.seed) == (saved["step"], saved["seed"])
        assert trainer.lessons.numbers == saved["lessons"]
        assert_holds(algorithm.policy.state_dict(), saved["policy"], "policy")
        assert_holds(algorithm.state_dict(), saved["learner"], "learner")
        assert all(optimizer.steps > 0 for optimizer in algorithm.flat_optimizers)
        if saved["settings"]["trainer_type"] == "sac":
            assert_holds(algorithm.replay.state_dict()["columns"], replay["columns"], "replay")
        if saved["settings"]["self_play"]:
            opponents = trainer.league.behaviors[name].state_dict()
            assert_holds(opponents, saved["self_play"]["opponents"], "opponents")
        checked.append(name)
        return behavior

    monkeypatch.setattr(Trainer, "add_behavior", add_and_check)
    caplog.set_level(logging.INFO, "sparring")
    settings = yaml.safe_load((run / "configuration.yaml").read_bytes())
    settings["default_settings"]["max_steps"] += 400

    result = sparring.train(None, settings, results_dir=run.parent, resume=True, verbose=False)

    assert checked == [saved["behavior"]] and result.steps[saved["behavior"]] > saved["step"] + 300
    assert not [message for message in caplog.messages if "afresh" in message or "Cannot" in message]
    assert "The episodes that were under way go on." in caplog.messages
    with pytest.raises(AssertionError):
        assert_holds(stored(run)["policy"], saved["policy"], "policy")
    grown = (run / "metrics.jsonl").read_bytes()
    steps = [json.loads(line)["step"] for line in grown.splitlines()]
    assert grown.startswith(metrics) and steps == list(range(100, steps[-1] + 1, 100))
    assert steps[-1] >= saved["step"] + 300


def test_a_released_checkpoint_exports_a_model_that_acts_as_the_released_one(run, tmp_path):
    (exported,) = sparring.export_onnx(run, tmp_path / "exported")
    then, now = OnnxPolicy(run / exported.name, seed=0), OnnxPolicy(exported, seed=0)
    rng = np.random.default_rng(0)
    observations = [rng.standard_normal((50, *sensor.shape), np.float32) for sensor in then.spec.sensors]
    masks = np.ones((50, sum(then.spec.branches)), bool)
    memory = rng.standard_normal((50, then.memory_size), np.float32)

    answers = [model.act(observations, masks, memory, deterministic=True) for model in (then, now)]

    torch.testing.assert_close(*answers)
