import json
import threading
from pathlib import Path

import pytest
import torch

import sparring
from sparring.algorithms.ppo import PPO
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.errors import ConfigError
from tests.lives import HYBRID
from tests.shaped_game import ShapedGame, Side
from tests.tiny_games import Aim, Recall, quick_settings

PATIENCE = 30  # seconds


def tags(folder, tag):
    lines = Path(folder, "metrics.jsonl").read_bytes().splitlines()
    return [value for line in lines if (value := json.loads(line)["tags"].get(tag)) is not None]


class Watched(ShapedGame):
    """Four agents, and a signal for each count of exchanges."""

    def __init__(self):
        super().__init__(Side("A", HYBRID), length=1000)
        self.moved = threading.Condition()

    def step(self, actions):
        with self.moved:
            report = super().step(actions)
            self.moved.notify_all()
        return report

    def reaches(self, exchanges, timeout):
        with self.moved:
            return self.moved.wait_for(lambda: self.exchanges >= exchanges, timeout)


def test_the_game_gathers_one_buffer_during_an_update_and_no_more(play, monkeypatch):
    game, learn, seen = Watched(), PPO.learn, []

    def slow_learn(self, experience, step):
        if self.updates < 3:
            next_buffer = 8 * (self.updates + 2)  # 32 steps are 8 exchanges.
            seen.append((game.reaches(next_buffer, PATIENCE), game.reaches(next_buffer + 1, 0.1)))
        return learn(self, experience, step)

    monkeypatch.setattr(PPO, "learn", slow_learn)
    result = play(game, threaded=True, summary_freq=32)

    assert seen == [(True, False)] * 3
    assert tags(result.folder, "Policy/Lag")[:4] == [0, 1, 1, 1]


def test_a_save_holds_whole_updates_and_the_run_resumes(play):
    result = play(Watched(), threaded=True, checkpoint_interval=33, keep_checkpoints=0)

    saves = sorted(map(read_checkpoint, result.folder.glob("A/A-*.pt")), key=lambda each: each.step)
    # Each save comes just as an update starts. One is 3 epochs of 2 minibatches.
    assert [each.learner["optimizer"]["steps"] for each in saves[:4]] == [6, 12, 18, 24]
    assert play(Watched(), resume=True, threaded=True, max_steps=300).steps["A"] > 300


def test_an_error_in_the_thread_ends_the_run_with_its_message_and_a_save(play, monkeypatch, tmp_path):
    def fail(*_):
        raise ConfigError("too small")

    monkeypatch.setattr(PPO, "learn", fail)
    with pytest.raises(ConfigError, match="too small"):
        play(Watched(), threaded=True)

    (saved,) = map(read_checkpoint, tmp_path.glob("*/A/checkpoint.pt"))
    assert 32 < saved.step < 100
    assert all(torch.isfinite(weights).all() for weights in saved.policy.values())


def test_self_play_and_poca_run_threaded(play):
    sides = [Side("A", HYBRID, team=team, grouped=True, last_reward=1 - 2 * team) for team in (0, 1)]

    result = play(ShapedGame(*sides), threaded=True, trainer_type="poca", self_play={"save_steps": 20})

    assert tags(result.folder, "Losses/Baseline Loss") and tags(result.folder, "Self-play/ELO")


@pytest.mark.parametrize(
    ("game", "steps", "changes"),
    [
        (Aim, 10_000, {"network": {"normalize": True}}),
        (Recall, 20_000, {"network": {"memory": {"memory_size": 32, "sequence_length": 8}}}),
        (
            Aim,
            6000,
            {
                "trainer_type": "sac",
                "network": {"normalize": True},
                "hyperparameters": {"buffer_size": 5000, "steps_per_update": 4, "init_entcoef": 0.01},
            },
        ),
    ],
    ids=["ppo", "memory", "sac"],
)
def test_the_weights_reach_the_game_and_it_learns(tmp_path, game, steps, changes):
    settings = quick_settings(steps, threaded=True, summary_freq=steps // 10, **changes)

    result = sparring.train(game, settings, results_dir=tmp_path, seed=1, verbose=False)

    assert tags(result.folder, "Environment/Cumulative Reward")[-1] > 0.7  # Blind, 0.5 at best.
    assert 0 < max(tags(result.folder, "Policy/Lag")) <= 1
