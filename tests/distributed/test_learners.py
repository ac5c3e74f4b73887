"""Runs with a real second learner. Each costs seconds to start, so each test checks several things."""

import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
import torch

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.extend import PPO
from sparring.fast import hardware
from tests.distributed.own_classes import train_with_own_classes
from tests.lives import HYBRID
from tests.scripted_demos import record_noise
from tests.shaped_game import ShapedGame, Side
from tests.tiny_games import Aim, quick_settings

TWO = {"cluster_settings": {"learners": 2}, "torch_settings": {"device": "cpu"}}
ON_POSIX = pytest.mark.skipif(os.name != "posix", reason="the signals are POSIX's")


def test_two_learners_learn_and_one_takes_over(tmp_path, caplog):
    caplog.set_level(logging.INFO, "sparring")
    settings, environment = quick_settings(6000, network={"normalize": True}), dict(os.environ)
    start = {"results_dir": tmp_path, "seed": 1, "verbose": False}

    (model,) = sparring.train(Aim, settings | TWO, **start).models.values()

    assert "as one of 2 learners" in caplog.text
    assert sparring.evaluate(model, Aim, settings, episodes=200, deterministic=True)["Aim"].mean_reward > 0.85
    assert not multiprocessing.active_children() and dict(os.environ) == environment
    further = sparring.train(Aim, quick_settings(6500, network={"normalize": True}), resume=True, **start)
    assert further.steps["Aim"] > 6500


@pytest.mark.long
def test_another_learner_is_sent_the_classes_that_it_could_not_import(tmp_path):
    train_with_own_classes(PPO, tmp_path, {"batch_size": 32, "buffer_size": 64}, **TWO)


class Eventful(ShapedGame):
    """A behavior appears late. Later still, the second learner is killed."""

    def _report(self, endings, stats):
        report = super()._report(endings, stats)
        if self.exchanges == 120:
            (learner,) = multiprocessing.active_children()
            learner.kill()
        if self.exchanges < 20:
            self.report = replace(report, steps={"Early": report.steps["Early"]})
        return self.report


def test_threaded_behaviors_take_turns_and_a_learners_death_saves_them_all(play, tmp_path):
    game = Eventful(Side("Early", HYBRID), Side("Late", HYBRID, grouped=True), Side("Soft", HYBRID))
    demos = {"demo_path": record_noise(tmp_path / "noise.demo", HYBRID)}
    behaviors = {
        "Early": {"behavioral_cloning": demos, "reward_signals": {"extrinsic": {}, "gail": demos}},
        "Late": {"trainer_type": "poca"},
        "Soft": {"trainer_type": "sac", "hyperparameters": {"steps_per_update": 20}},
    }

    with pytest.raises(sparring.SparringError, match=r"Learner 1 ended with exit code .* has been saved"):
        play(game, TWO | {"behaviors": behaviors}, threaded=True, max_steps=10**6)

    saved = {name: read_checkpoint(tmp_path / "ppo" / name / "checkpoint.pt") for name in behaviors}
    assert all(each.step >= 400 for each in saved.values())
    optimizers = [
        ("Early", "optimizer"),
        ("Early", "cloning"),
        ("Late", "optimizer"),
        ("Soft", "policy optimizer"),
    ]
    assert all(saved[name].learner[key]["steps"] > 0 for name, key in optimizers)
    assert not multiprocessing.active_children() and not torch.distributed.is_initialized()


@ON_POSIX
@pytest.mark.long
@pytest.mark.parametrize("stop", ["Ctrl-C", "kill"])
def test_only_loopback_is_used_and_no_process_outlives_the_run(tmp_path, stop):
    config = tmp_path / "config.yaml"
    config.write_text(
        json.dumps(quick_settings(10**9, summary_freq=500, threaded=True) | TWO), encoding="utf-8"
    )
    command = [sys.executable, "-m", "sparring", "train", config, "--env", "builtin:Basic"]
    start = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}

    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, **start) as trainer:
        next(line for line in trainer.stdout if "Step: 1500" in line)
        leader = psutil.Process(trainer.pid)
        family = leader.children(recursive=True)
        addresses = {each.laddr.ip for process in (leader, *family) for each in process.net_connections()}
        if stop == "kill":
            trainer.kill()
        else:
            os.killpg(trainer.pid, signal.SIGINT)  # as a terminal does
        status = trainer.wait(60)

    assert addresses and addresses <= {"127.0.0.1", "::1"}
    left = psutil.wait_procs(family, timeout=10)[1]
    assert [each for each in left if each.status() != psutil.STATUS_ZOMBIE] == []
    if stop == "Ctrl-C":
        assert status == 0 and read_checkpoint(tmp_path / "results/ppo/Basic/checkpoint.pt").step >= 1500


class FailsElsewhere(torch.nn.Linear):
    """An encoder that only rank 0 can build."""

    def __init__(self, shape):
        if multiprocessing.parent_process() is not None and torch.distributed.get_rank():
            raise MemoryError("no room")
        super().__init__(shape[0], 4)


@pytest.mark.long
def test_an_error_in_another_learner_reaches_the_user(play):
    network = {"hidden_units": 8, "encoders": {"a": {"module": f"{__name__}:FailsElsewhere"}}}
    three = TWO | {"cluster_settings": {"learners": 3}}

    with pytest.raises(sparring.SparringError, match=r"Learner 1 failed with .*no room"):
        play(ShapedGame(Side("A", HYBRID)), three, network_settings=network)


@pytest.mark.long
def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import sparring\nsparring.train('builtin:Basic', {TWO!r})", encoding="utf-8")

    result = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, check=False
    )

    assert "__main__" in result.stderr.splitlines()[-1]


def test_a3c_is_refused_before_anything_is_written(train, tmp_path, capsys):
    assert train("--learners", "2", trainer_type="a3c", hyperparameters={}) == 2

    assert "does not apply to a3c" in capsys.readouterr().err
    assert not (tmp_path / "results").exists()


def test_inference_starts_no_learners(train, monkeypatch):
    assert train() == 0
    monkeypatch.setattr(multiprocessing, "get_context", None)

    assert train("--resume", "--inference", "--learners", "2", top={"max_minutes": 0.001}) == 0


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr(hardware, "_failure_on", lambda device: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)


@pytest.mark.parametrize(
    ("requested", "expected"),
    [(None, ["cuda:0", "cuda:1"]), ("cuda:1", ["cuda:1", "cuda:2"]), ("cpu", ["cpu", "cpu"])],
)
def test_each_learner_gets_a_gpu_of_its_own(three_gpus, requested, expected):
    assert list(map(str, hardware.choose_devices(2, requested))) == expected


@pytest.mark.parametrize(
    ("requested", "message"),
    [("cuda:2", "cuda:2 to cuda:3, but PyTorch sees 3"), ("mps", "takes CUDA and NCCL")],
)
def test_too_few_gpus_and_other_devices_are_refused(three_gpus, requested, message):
    with pytest.raises(sparring.SparringError, match=message):
        hardware.choose_devices(2, requested)
