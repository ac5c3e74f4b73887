"""Callbacks: what they see, what they can do, and that they leave the run as it would have been."""

import json
import os
import random
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.cli.main import main
from sparring.errors import GameClosed
from tests.lives import HYBRID
from tests.shaped_game import ShapedGame, Side
from tests.tiny_games import Aim, quick_settings

REWARD = "Environment/Cumulative Reward"


@pytest.fixture
def run(tmp_path):
    """Train with these callbacks, for four summaries. Other keyword arguments go under `default_settings`."""

    def train(*callbacks, game="builtin:Basic", run_id="ppo", resume=None, **behavior):
        small = {"batch_size": 16, "buffer_size": 32}
        behavior = {"max_steps": 200, "summary_freq": 50, "hyperparameters": small} | behavior
        settings = {"default_settings": {"network_settings": {"hidden_units": 8}} | behavior}
        start = {"results_dir": tmp_path, "run_id": run_id, "resume": resume, "seed": 1}
        return sparring.train(game, settings, verbose=False, callbacks=callbacks, **start)

    return train


def rows(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_bytes().splitlines()]


def saved(folder, name="Basic"):
    return read_checkpoint(folder / name / "checkpoint.pt")


def assert_same_weights(first, second):
    torch.testing.assert_close(first.policy, second.policy, rtol=0, atol=0)


def test_a_callback_sees_each_summary_of_each_behavior_as_it_is_written(run):
    seen = []

    result = run(seen.append, game=ShapedGame(Side("A", HYBRID, last_reward=3), Side("B", HYBRID, agents=2)))

    assert all(isinstance(each, sparring.TrainingSummary) for each in seen)
    assert [(each.behavior, each.step, each.episodes, each.training, each.metrics) for each in seen] == [
        (row["behavior"], row["step"], row["episodes"], row["training"], row["tags"])
        for row in rows(result.folder)
    ]
    assert [each.step for each in seen if each.behavior == "B"] == [50, 100, 150, 200]
    assert seen[0].metrics[REWARD] == 3 and not seen[-2].training


def test_a_recorded_metric_reaches_that_summary_everywhere(run, monkeypatch, tmp_path):
    class Writer:
        def write_stats(self, behavior, values, step):
            written.append((step, values["Mine/Half"].mean))

    def record(summary):
        summary.record("Mine/Half", -1)
        summary.record("Mine/Half", summary.step / 2)

    written, later = [], []
    monkeypatch.setattr("sparring.run.load_writers", lambda _: [Writer()])

    folder = run(record, lambda summary: later.append((summary.step, summary.metrics["Mine/Half"]))).folder

    expected = [(50, 25), (100, 50), (150, 75), (200, 100)]
    curve = EventAccumulator(str(folder / "Basic")).Reload().Scalars("Mine/Half")
    assert [(point.step, point.value) for point in curve] == written == later == expected
    assert [(row["step"], row["tags"]["Mine/Half"]) for row in rows(folder)] == expected
    assert main(["report", str(folder), "-o", str(page := tmp_path / "report.html")]) == 0
    assert "Mine/Half" in page.read_text("utf-8")


def test_numbers_of_numpy_and_pytorch_and_booleans_can_be_recorded(run):
    values = [
        True,
        np.True_,
        np.float16(1),
        np.ones(1),
        torch.ones((), requires_grad=True),
        float("nan"),
        1e300,
    ]

    def record(summary):
        for number, value in enumerate(values):
            summary.record(f"Mine/{number}", value)

    (row,) = rows(run(record, max_steps=50).folder)

    assert [row["tags"][f"Mine/{number}"] for number in range(7)] == [1, 1, 1, 1, 1, None, 1e300]


def test_a_stopped_run_is_saved_and_exported_and_resumes_as_if_it_had_not_stopped(run):
    straight = run(run_id="straight")

    result = run(lambda summary: summary.step == 100 and summary.stop())

    assert (result.steps, result.interrupted) == ({"Basic": 100}, False) and result.models["Basic"].exists()
    assert saved(result.folder).step == rows(result.folder)[-1]["step"] == 100
    assert_same_weights(saved(run(resume=True).folder), saved(straight.folder))


@pytest.mark.parametrize(
    "error", [ZeroDivisionError(), GameClosed("another game"), MemoryError(), SystemExit(3)]
)
def test_an_exception_passes_on_with_its_traceback_once_the_run_is_saved(run, tmp_path, error):
    def fail(summary):
        summary.record("Mine", 1)
        raise error

    with pytest.raises(type(error)) as caught:
        run(fail)

    assert caught.value is error and traceback.extract_tb(error.__traceback__)[-1].name == "fail"
    checkpoint = saved(tmp_path / "ppo")
    assert checkpoint.step == 50 and "game" in checkpoint.rollout and (tmp_path / "ppo/Basic.onnx").exists()
    assert [row["tags"]["Mine"] for row in rows(tmp_path / "ppo")] == [1]


def test_ctrl_c_within_a_callback_ends_the_run_as_it_does_elsewhere(run):
    def interrupt(summary):
        raise KeyboardInterrupt

    result = run(interrupt)

    assert result.interrupted and saved(result.folder).step == 50


class GlobalAim(Aim):
    """Draws from the global generators, as many games do."""

    def reset(self, *, seed=None, options=None):
        self.offset = np.random.uniform(-1, 1, 1) * random.random()
        return np.float32(1800 + self.offset), {}


def test_nothing_that_a_callback_draws_or_does_to_the_policy_changes_a_seeded_run(run):
    class Encoder(torch.nn.Linear):  # So that PyTorch acts, and draws the actions.
        def __init__(self, shape):
            super().__init__(shape[0], 3)

    def meddle(summary):
        draws.append((random.random(), np.random.rand(), torch.rand(()).item()))
        sparring.evaluate(summary.policy, GlobalAim, episodes=3, seed=5)
        torch.nn.init.zeros_(next(summary.policy.eval().parameters()))

    def weights(run_id, *callbacks):
        random.seed(0)
        np.random.seed(0)
        network = {"hidden_units": 8, "normalize": True, "encoders": {"observation": Encoder}}
        result = run(*callbacks, game=GlobalAim, run_id=run_id, network_settings=network)
        return saved(result.folder, "GlobalAim")

    draws = []

    assert_same_weights(weights("meddled", meddle), weights("plain"))
    assert len(set(np.ravel(draws))) == 12


def test_a_callback_can_stop_the_run_once_the_policy_does_well_in_its_own_game(tmp_path):
    def evaluate(summary):
        (score,) = sparring.evaluate(summary.policy, Aim, episodes=30, deterministic=True, seed=2).values()
        scores.append(score.mean_reward)
        policies.append(summary.policy)
        if score.mean_reward > 0.85:
            summary.stop()

    scores, policies = [], []
    settings = quick_settings(50_000, network={"normalize": True}, summary_freq=256)

    result = sparring.train(Aim, settings, results_dir=tmp_path, seed=1, verbose=False, callbacks=[evaluate])

    assert scores[0] < 0.8 and scores[-1] > 0.85 and result.steps["Aim"] < 20_000
    torch.testing.assert_close(policies[-1].state_dict(), saved(result.folder, "Aim").policy)
    agent = sparring.load(policies[-1], Aim.observation_space, Aim.action_space, deterministic=True)
    assert agent.act(np.float32([1800.5]))[0] == pytest.approx(0.5, abs=0.25)


def test_with_workers_callbacks_run_in_the_training_process(run):
    def watch(summary):
        seen.append((os.getpid(), summary.policy))
        summary.record("Mine", len(seen))
        if len(seen) == 3:
            summary.stop()

    seen = []

    result = run(watch, trainer_type="a3c", max_steps=10**6, hyperparameters={"workers": 1, "batch_size": 16})

    assert {process for process, _ in seen} == {os.getpid()} and result.steps["Basic"] < 1000
    assert not torch.equal(seen[0][1].heads.output.weight, seen[2][1].heads.output.weight)
    assert [row["tags"]["Mine"] for row in rows(result.folder)][:3] == [1, 2, 3] and result.models


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        (print, r"must be a list of functions.*callbacks=\[f\]"),
        ([print, 3], r"callbacks\[1\] must be a function that takes one argument, the summary, got 3"),
        ([lambda step, metrics: None], r"callbacks\[0\] must be a function that takes one argument"),
    ],
)
def test_what_cannot_be_called_back_is_refused_before_the_run_has_a_folder(tmp_path, callbacks, message):
    with pytest.raises(sparring.SparringError, match=message):
        sparring.train("builtin:Basic", results_dir=tmp_path, callbacks=callbacks)

    assert not any(Path(tmp_path).iterdir())


@pytest.mark.parametrize(
    ("tag", "value", "message"),
    [
        ("Mine", "0.5", "'Mine' must be a number, got '0.5'"),
        ("Mine", None, "'Mine' must be a number, got None"),
        ("Mine", np.zeros(3), r"'Mine' must be one number, got shape \(3,\)"),
        (0.5, "Mine", "tag must be a name"),
        ("Policy/Entropy", 1, "the run reports that itself"),
    ],
)
def test_a_metric_that_is_not_a_named_number_of_ones_own_is_refused(run, tag, value, message):
    with pytest.raises(sparring.SparringError, match=message):
        run(lambda summary: summary.record(tag, value))


def test_a_summary_that_has_been_written_takes_no_more(run):
    run((seen := []).append, max_steps=50)

    with pytest.raises(sparring.SparringError, match="summary of step 50 has been written"):
        seen[0].record("Mine", 1)
