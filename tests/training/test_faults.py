"""Bad values, slow runs, full disks and rival trainers."""

import errno
import os
import re
from pathlib import Path

import numpy as np
import pytest

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.checkpoints.folder import sole_use
from sparring.config.settings import CheckpointSettings
from sparring.training import checkpointer
from sparring.training.trainer import Trainer
from tests.lives import HYBRID
from tests.shaped_game import ShapedGame, Side

CHECKPOINT = Path("results/ppo/Basic/checkpoint.pt")


class Faulty(ShapedGame):
    """Agent 2 sends `value` in the exchanges listed. Every episode is worth 1."""

    def __init__(self, when, value=np.nan, column="observation", agents=(2,)):
        super().__init__(Side("A", HYBRID, last_reward=1))
        self.when, self.value, self.column, self.agents = when, value, column, agents

    def _report(self, endings, stats):
        steps = super()._report(endings, stats).steps["A"]
        if self.exchanges in self.when:
            rows = np.isin(steps.agent, self.agents) & (steps.ending == endings[0])
            (steps.observations[1][:, 1] if self.column == "observation" else steps.reward)[rows] = self.value
        return self.report


@pytest.mark.parametrize("trainer", ["ppo", "sac", "poca"])
@pytest.mark.parametrize(
    ("fault", "message", "lost"),
    [
        ({"when": [7]}, r"sensor 'b' is nan at index \[1\]", 3),
        ({"when": [10], "value": np.inf, "column": "reward"}, "the reward is inf", 1),
    ],
    ids=["midway", "at the end"],
)
def test_a_bad_value_costs_one_episode_and_is_named(play, caplog, trainer, fault, message, lost):
    hyperparameters = {"batch_size": 16, "buffer_size": 32} | (
        {"steps_per_update": 40} if trainer == "sac" else {}
    )
    network = {"hidden_units": 8, "normalize": True}

    result = play(
        game := Faulty(**fault),
        trainer_type=trainer,
        hyperparameters=hyperparameters,
        network_settings=network,
    )

    assert re.match(f"Behavior 'A', agent 2 of game 0: {message}.* dropped", caplog.messages[0])
    assert result.steps["A"] == 4 * (game.exchanges + 1) - lost and result.rewards["A"] == 1
    assert result.models and "skipped" not in caplog.text


def test_bad_values_that_keep_coming_end_the_run_saved(play, tmp_path):
    with pytest.raises(sparring.SparringError, match=r"Most of what 'A' sends is lost.* sensor 'b' is nan"):
        play(Faulty(range(10, 10**6), agents=range(4)), max_steps=10**6)

    assert read_checkpoint(tmp_path / "ppo/A/checkpoint.pt").step >= 40


def test_scoring_refuses_a_bad_value(play):
    folder = play(Faulty([])).folder

    with pytest.raises(sparring.SparringError, match="agent 2 of game 0: sensor 'b' is nan"):
        sparring.evaluate(folder, Faulty([3]))


@pytest.mark.parametrize("memory", [None, {"sequence_length": 4, "memory_size": 4}], ids=["fused", "eager"])
def test_an_update_that_is_not_finite_is_skipped_and_the_run_goes_on(play, caplog, memory):
    result = play(Faulty([7], 3e38, "reward"), network_settings={"hidden_units": 8, "memory": memory})

    saved = read_checkpoint(result.folder / "A/checkpoint.pt")
    assert "was skipped (1 so far)" in caplog.text and saved.learner["optimizer"]["steps"] > 10
    assert all(moments.isfinite().all() for moments in saved.learner["optimizer"]["squares"].values())


def test_a_slow_run_is_saved_by_the_clock_without_numbered_checkpoints(train, monkeypatch):
    monkeypatch.setattr(checkpointer, "SECONDS_BETWEEN_SAVES", -1)
    monkeypatch.setattr(Trainer, "finish", lambda _: None)  # as if killed
    monkeypatch.setattr(Trainer, "done", property(lambda trainer: trainer.behaviors["Basic"].step == 5))

    train()

    steps = {path.name: read_checkpoint(path).step for path in CHECKPOINT.parent.glob("*.pt")}
    assert steps == {"checkpoint.pt": 5, "checkpoint-before.pt": 4}


def test_a_full_disk_leaves_every_checkpoint_as_it_was(train, monkeypatch, capsys):
    train(checkpoint_interval=100, keep_checkpoints=2)
    before = {path: path.read_bytes() for path in CHECKPOINT.parent.glob("*.pt*")}
    sync = os.fsync

    def full(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", full)

    assert train("--resume", max_steps=500, checkpoint_interval=100, keep_checkpoints=2) == 1
    assert "Earlier checkpoints are intact" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in CHECKPOINT.parent.glob("*.pt*")} == before


@pytest.mark.parametrize("flags", [[], ["--resume"], ["--force"], ["--force", "--inference"]])
def test_two_trainers_cannot_share_a_folder(train, capsys, flags):
    train(max_steps=1)

    with sole_use(CheckpointSettings()):
        assert train(*flags) == 2

    assert "Another trainer is using" in capsys.readouterr().err and CHECKPOINT.exists()


def test_auto_resume_starts_a_run_and_later_continues_it(train):
    train("--run-id", "teacher")
    flags = "--auto-resume", "--initialize-from", "teacher"

    assert train(*flags, max_steps=100) == 0 and train(*flags, max_steps=150) == 0

    assert sorted(path.name for path in CHECKPOINT.parent.glob("Basic-*.pt")) == [
        "Basic-101.pt",
        "Basic-151.pt",
    ]


@pytest.mark.parametrize("damage", ["cut", "emptied", "one bit"])
def test_a_damaged_newest_checkpoint_falls_back_to_the_latest_sound_one(train, capsys, damage):
    train(checkpoint_interval=90)
    for path in (CHECKPOINT, CHECKPOINT.with_name("Basic-201.pt")):
        data = bytearray(path.read_bytes())
        weights = read_checkpoint(path).policy["heads.output.weight"].numpy().tobytes()
        data[data.index(weights)] ^= 1
        path.write_bytes(data[: {"cut": len(data) // 2, "emptied": 0}.get(damage)])
    capsys.readouterr()

    assert train("--resume") == 0

    output = capsys.readouterr().out
    assert output.count("is damaged, so Basic-180.pt is used") == 1 and "from step 180" in output
    assert read_checkpoint(CHECKPOINT).step == 201


def test_auto_resume_after_a_kill_before_the_first_save_initializes_again(train, monkeypatch, capsys):
    train("--run-id", "teacher")
    flags = "--auto-resume", "--initialize-from", "teacher"
    with monkeypatch.context() as patch:
        patch.setattr(checkpointer.Checkpointer, "_save", lambda *_, **__: None)
        train(*flags)
    capsys.readouterr()

    assert train(*flags) == 0 and "Initializing Basic from" in capsys.readouterr().out


def test_a_resume_does_not_start_afresh_over_numbered_checkpoints(train, capsys):
    train()
    CHECKPOINT.unlink()

    assert train("--resume") == 1 and "Basic-201.pt, copy it to that name" in capsys.readouterr().err


def test_a_resume_names_changes_to_the_game(train, capsys):
    train(max_steps=1)

    train("--resume", "--num-envs", "2")

    assert "have changed: env_settings.num_envs was 1 and is now 2." in capsys.readouterr().out


def test_freezing_a_behavior_leaves_its_saved_replay_alone(train):
    settings = {
        "trainer_type": "sac",
        "hyperparameters": {"save_replay_buffer": True, "buffer_init_steps": 999},
    }
    train(**settings)
    replay = CHECKPOINT.with_name("last_replay_buffer.pt")
    before = replay.read_bytes()

    assert train("--resume", frozen=True, **settings) == 0 and replay.read_bytes() == before


def test_a_few_faults_in_very_long_episodes_do_not_end_the_run(play):
    game = Faulty([10, 1100, 2200], agents=[0])
    game.sides, game.length = [Side("A", HYBRID, agents=1)], 10**6

    assert play(game, max_steps=300).steps == {"A": 301}
