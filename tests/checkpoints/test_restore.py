from pathlib import Path

import numpy as np
import pytest

from sparring.algorithms.poca import POCA
from sparring.algorithms.ppo import PPO

SMALL = {"batch_size": 32, "buffer_size": 64, "learning_rate_schedule": "constant"}


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("learner", [PPO, POCA])
def test_a_critic_keeps_its_estimates_when_normalize_values_is_switched(
    train, monkeypatch, capsys, learner, first
):
    trainer, learn, estimates = learner.__name__.lower(), learner.learn, {}
    train(trainer_type=trainer, hyperparameters=SMALL | {"normalize_values": first, "learning_rate": 0.01})

    def noting(self, experience, step):
        metrics = learn(self, experience, step)
        estimates[normalize].append(metrics["Policy/Extrinsic Value Estimate"])
        return metrics

    monkeypatch.setattr(learner, "learn", noting)
    for normalize in (False, True):
        estimates[normalize] = []
        still = SMALL | {"normalize_values": normalize, "learning_rate": 0}
        train(
            "--run-id",
            str(normalize),
            "--initialize-from",
            "ppo",
            trainer_type=trainer,
            hyperparameters=still,
        )

    # Units that were loaded move on at the first update. Those that it sets hold until the second.
    updates = 1 if first else 2
    np.testing.assert_allclose(estimates[True][:updates], estimates[False][:updates], rtol=1e-3, atol=1e-5)
    assert "since normalize_values has changed: optimizer." in capsys.readouterr().out
    assert Path("results/True/Basic.onnx").exists()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"trainer_type": "poca"}, "since the trainer was ppo: critic, optimizer."),
        ({"hyperparameters": {"shared_critic": True}}, "since shared_critic has changed: critic, optimizer."),
        ({"reward_signals": {"extrinsic": {}, "rnd": {}}}, "since the reward signals were extrinsic: critic"),
    ],
)
def test_the_reason_for_starting_a_part_afresh_is_the_change_that_was_made(train, capsys, change, reason):
    train(max_steps=1)

    assert train("--resume", max_steps=1, **change) == 0 and reason in capsys.readouterr().out
