"""Runs with real worker processes. Each costs seconds to start, so each test checks several things."""

import json
import multiprocessing
import os
import sys
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import torch

import sparring
from sparring.algorithms.a3c import A3C
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.config.settings import RunSettings
from sparring.engines.catalog import as_engine, open_env
from sparring.fast.choose import build_algorithm
from sparring.steps import DECIDING, TERMINATED, Actions
from sparring.training.behavior import seed_behavior
from tests.distributed.own_classes import train_with_own_classes
from tests.fake_unity.client import free_ports
from tests.fake_unity.launcher import write_player
from tests.terminal import in_terminal, press_ctrl_c, survivors
from tests.tiny_games import Recall


def a3c(max_steps, copies=1, network=None, **hyperparameters):
    behavior = {"trainer_type": "a3c", "max_steps": max_steps, "hyperparameters": hyperparameters}
    behavior["network_settings"] = {"hidden_units": 16, **(network or {})}
    return {"env_settings": {"num_envs": copies}, "default_settings": behavior}


def train(game, settings, folder):
    result = sparring.train(game, settings, results_dir=folder, seed=1, verbose=False)
    return result, read_checkpoint(next(result.folder.glob("*/checkpoint.pt")))


def reference_loop(spec, settings, updates):
    """Plain A3C on CartPole with one worker that takes the likeliest action. Returns the policy and the steps."""
    algorithm = build_algorithm(spec, settings, seed_behavior("CartPole-v1", 1))
    network = algorithm.optimizer.module
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)

    def think(steps):
        seen = [torch.from_numpy(steps.observations[0])]
        distribution, _ = algorithm.policy(seen, torch.ones(1, 2), torch.zeros(1, 0))
        values = algorithm.critic.heads(algorithm.critic.body.perceive(algorithm.policy.inputs(seen)))
        return distribution.branches[0], values[0, 0]

    def act(steps):
        return Actions(np.zeros((1, 0), np.float32), think(steps)[0].mode().numpy())

    env = open_env(RunSettings(), 1, None, as_engine("gym:CartPole-v1"))
    now = env.reset().steps["CartPole-v1"]
    action, decisions = act(now), 1
    for _ in range(updates):
        rollout = []
        for _ in range(7):
            report = env.step({"CartPole-v1": action}).steps["CartPole-v1"]
            rollout.append((now, action, report.take(np.array([0]))))
            now = report.take(report.ending == DECIDING)
            action, decisions = act(now), decisions + 1
        advantage = loss = 0.0
        for before, taken, outcome in reversed(rollout):
            branch, value = think(before)
            future = 0.0 if outcome.ending[0] == TERMINATED else think(outcome)[1].item()
            later = 0.0 if outcome.ending[0] else advantage
            advantage = outcome.reward[0] + 0.99 * future - value.item() + 0.99 * 0.9 * later
            gain = branch.log_prob(torch.from_numpy(taken.discrete)) * advantage + 0.02 * branch.entropy()
            loss = loss + (0.5 * (value - (value.item() + advantage)) ** 2 - gain.sum()) / 7
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 3.0)
        optimizer.step()
    return algorithm.policy, decisions


def test_one_worker_with_a_fixed_seed_equals_a_plain_loop(tmp_path):
    hyper = {"batch_size": 7, "learning_rate": 0.01, "learning_rate_schedule": "constant", "lambd": 0.9}
    settings = a3c(140, network={"deterministic": True}, workers=1, beta=0.02, max_gradient_norm=3, **hyper)

    _, saved = train("gym:CartPole-v1", settings, tmp_path)

    policy, decisions = reference_loop(saved.spec, saved.settings, updates=20)
    assert saved.step == decisions and saved.learner["optimizer"]["steps"] == 20
    torch.testing.assert_close(saved.policy, dict(policy.state_dict()), atol=1e-4, rtol=0)


class Watched(Recall):
    """Counts its steps into a file for each process. The first process to reach `fatal_step` dies there."""

    fatal_step = 0

    def __init__(self, folder):
        self.folder, self.steps = Path(folder), 0

    def step(self, action):
        self.steps += 1
        if self.steps == self.fatal_step and not (self.folder / "died").exists():
            (self.folder / "died").touch()
            os._exit(3)
        return super().step(action)

    def close(self):
        with (self.folder / f"{os.getpid()}.steps").open("a") as file:
            print(self.steps, file=file)


@pytest.mark.long
def test_two_workers_learn_to_remember_count_every_step_and_follow_a_lesson(tmp_path):
    network = {"normalize": True, "memory": {"sequence_length": 8, "memory_size": 16}}
    settings = a3c(16_000, 8, network, batch_size=64, learning_rate=0.01)
    criteria = {"behavior": "Watched", "threshold": 0.9, "min_lesson_length": 100}
    lessons = [{"name": "a", "value": 0, "completion_criteria": criteria}, {"name": "b", "value": -1}]
    settings["environment_parameters"] = {"fatal_step": {"curriculum": lessons}}

    result, saved = train(lambda: Watched(tmp_path), settings, tmp_path)

    counts = [[int(line) for line in path.read_text().split()] for path in tmp_path.glob("*.steps")]
    assert len(counts) == 2 and saved.step == sum(map(sum, counts)) + 16  # Each copy has one action in hand.
    assert saved.policy["inputs.scalers.0._extra_state"]["samples"] == saved.step - 16
    assert saved.lessons == {"fatal_step": 1} and not multiprocessing.active_children()
    assert sparring.evaluate(result.models["Watched"], Recall, seed=1)["Recall"].mean_reward > 0.9


@pytest.mark.long
def test_a_worker_that_dies_is_replaced_and_both_are_sent_the_game_itself_and_a_local_encoder(
    tmp_path, caplog
):
    class Local(torch.nn.Linear):
        def __init__(self, shape):
            super().__init__(shape[0], 3)

    settings = a3c(300, network={"encoders": {"observation": Local}}, workers=1)
    settings["environment_parameters"] = {"fatal_step": 100}

    result, saved = train(Watched(tmp_path), settings, tmp_path)

    assert "Worker 0 ended with exit code 3" in caplog.text
    assert saved.step > 300 and not result.interrupted


class Endless(gymnasium.Env):
    """Pays 1 at every step, for ever."""

    observation_space, action_space = gymnasium.spaces.Box(1, 2, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.low, {}

    def step(self, action):
        return self.observation_space.low, 1.0, False, False, {}


def test_the_cap_on_an_episodes_length_is_a_truncation(tmp_path):
    settings = a3c(3000, 2, workers=1, batch_size=10, learning_rate=0.02, max_episode_length=3)
    settings["default_settings"] |= {"summary_freq": 500, "reward_signals": {"extrinsic": {"gamma": 0.9}}}

    result, _ = train(Endless, settings, tmp_path)

    tags = json.loads((result.folder / "metrics.jsonl").read_bytes().splitlines()[-1])["tags"]
    assert result.rewards == {"Endless": 3}
    assert tags["Policy/Extrinsic Value Estimate"] == pytest.approx(10, abs=0.3)  # As an ending, under 3.


@pytest.mark.long
def test_ctrl_c_saves_and_leaves_no_worker_or_player_behind(tmp_path):
    config, settings = tmp_path / "a3c.yaml", a3c(10**9)
    settings["env_settings"]["base_port"], settings["default_settings"]["summary_freq"] = free_ports(2), 1000
    config.write_text(json.dumps(settings), encoding="utf-8")
    command = [sys.executable, "-m", "sparring", "train", config, "--env", write_player(tmp_path)]

    with in_terminal(command, cwd=tmp_path) as trainer:
        next(line for line in trainer.stdout if "Step: 3000" in line)
        family = psutil.Process(trainer.pid).children(recursive=True)
        press_ctrl_c(trainer)
        trainer.communicate(timeout=60)

    assert trainer.returncode == 0 and len(family) >= 4
    assert read_checkpoint(tmp_path / "results/ppo/Balance/checkpoint.pt").step >= 3000
    assert not survivors(family)


def test_an_error_in_a_workers_game_reaches_the_user(tmp_path):
    with pytest.raises(sparring.SparringError, match="Did you mean builtin:Basic"):
        train("builtin:Basik", a3c(100, workers=1), tmp_path)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"behaviors": {"B": {"trainer_type": "sac"}}}, "sac cannot share a run with a3c"),
        ({"behaviors": {"B": {"self_play": {}}}}, "not in a run with a3c"),
        ({}, "the Unity Editor is a single game"),
    ],
)
def test_what_workers_cannot_do_is_refused_before_any_starts(tmp_path, more, message):
    with pytest.raises(sparring.SparringError, match=message):
        train("builtin:Basic" if more else None, a3c(100) | more, tmp_path)


def test_a_worker_learns_with_an_algorithm_a_signal_a_body_and_an_engine_that_it_could_not_import(tmp_path):
    train_with_own_classes(A3C, tmp_path, {"workers": 1})
