import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import sparring
from sparring.algorithms.poca import POCA
from sparring.algorithms.ppo import PPO
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.errors import CheckpointError, ConfigError
from sparring.extend import Algorithm, RewardSignal, Settings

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


class Counting(Algorithm):
    """A user's algorithm, with a torch optimiser and a state that grows."""

    class Hyperparameters(Settings):
        buffer_size: int = 20
        rate: float = 0.01

    def __init__(self, policy, settings, rng):
        super().__init__(policy, settings, rng)
        self.optimizer = torch.optim.RMSprop(policy.parameters(), self.hyperparameters.rate, momentum=0.5)
        self.notes = {"visits": {}, "sizes": np.zeros(0, np.int32)}

    def update(self, batch, step):
        self.optimizer.zero_grad()
        sum(
            (weight - len(self.notes["visits"])).square().sum() for weight in self.policy.parameters()
        ).backward()
        self.optimizer.step()
        self.notes["visits"][step, "seen"] = np.float32(self.rng.random())
        self.notes |= {"sizes": np.append(self.notes["sizes"], step), "last": {step}}
        return {}

    def state_dict(self):
        return super().state_dict() | self.notes

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.notes = {key: state[key] for key in ("visits", "sizes", "last") if key in state}


def run(folder, max_steps, resume=False, **behavior):
    small = {"max_steps": max_steps, "network_settings": {"hidden_units": 8}}
    settings = {"default_settings": small | behavior}
    result = sparring.train(
        "builtin:Basic", settings, results_dir=folder, seed=1, resume=resume, verbose=False
    )
    return read_checkpoint(result.folder / "Basic/checkpoint.pt")


def test_a_users_algorithm_resumes_exactly_with_its_own_optimiser_and_keys(tmp_path):
    straight = run(tmp_path / "straight", 130, trainer_type=Counting)
    run(tmp_path, 50, trainer_type=Counting)

    resumed = run(tmp_path, 130, resume=True, trainer_type=Counting)

    torch.testing.assert_close(resumed.policy, straight.policy, rtol=0, atol=0)
    assert resumed.learner["visits"] == straight.learner["visits"] and len(resumed.learner["sizes"]) == 6


def test_a_users_algorithm_keeps_its_state_when_a_hyperparameter_changes(tmp_path, caplog):
    first = run(tmp_path, 50, trainer_type=Counting)

    second = run(tmp_path, 55, resume=True, trainer_type=Counting, hyperparameters={"rate": 0.5})

    assert [second.learner[key] for key in ("visits", "last")] == [
        first.learner[key] for key in ("visits", "last")
    ]
    torch.testing.assert_close(second.learner["optimizer"]["state"], first.learner["optimizer"]["state"])
    assert "afresh" not in caplog.text


def test_a_state_that_could_not_be_loaded_back_is_refused_before_any_training(tmp_path):
    class Careless(Counting):
        def state_dict(self):
            return super().state_dict() | {"extra": [self.rng]}

    with pytest.raises(ConfigError, match=r"state_dict\(\)\['extra'\]\[0\] is of the type Generator"):
        run(tmp_path, 50, trainer_type=Careless)
    assert not list(tmp_path.rglob("*.pt"))


def test_a_state_that_turns_unloadable_ends_the_run_at_its_first_save_and_loses_nothing_else(tmp_path):
    class Careless(Counting):
        def state_dict(self):
            return super().state_dict() | {"extra": Path() if self.updates else None}

    with pytest.raises(ConfigError, match=r"\['extra'\] is of the type .*All else has been saved"):
        run(tmp_path, 500, trainer_type=Careless, checkpoint_interval=50)

    saved = read_checkpoint(tmp_path / "ppo/Basic/checkpoint.pt")
    assert saved.step == 50 and saved.learner.keys() == {"optimizer", "visits", "sizes", "last"}


class Body(nn.Module):
    def __init__(self, sensors, gain=1):
        super().__init__()
        self.layer, self.gain = nn.Linear(sensors[0].shape[0], 8), gain

    def forward(self, observations):
        return self.gain * self.layer(observations[0])


class OtherBody(Body):
    pass


@pytest.mark.parametrize(
    ("first", "second", "named"),
    [
        ({}, {"activation": "tanh"}, "activation was swish and is now tanh"),
        ({}, {"body": Body}, "body was off"),
        ({"body": Body}, {"body": {"module": Body, "arguments": {"gain": 2}}}, "gain"),
    ],
)
def test_weights_are_not_loaded_into_a_network_that_computes_something_else(tmp_path, first, second, named):
    run(tmp_path, 1, network_settings=first)

    with pytest.raises(CheckpointError, match=f"does not fit the network: .*{named}"):
        run(tmp_path, 2, resume=True, network_settings=second)


def test_weights_that_fit_another_body_are_loaded_with_a_warning(tmp_path, caplog):
    run(tmp_path, 1, network_settings={"body": Body})

    run(tmp_path, 2, resume=True, network_settings={"body": OtherBody})

    (warning,) = (record.message for record in caplog.records if record.levelno == logging.WARNING)
    assert ":Body" in warning and ":OtherBody" in warning


def test_a_reward_signal_of_another_class_starts_afresh(tmp_path, caplog):
    class Bonus(RewardSignal):
        def reward(self, batch):
            return torch.ones(len(batch.masks))

    class Penalty(Bonus):
        pass

    run(tmp_path, 1, reward_signals={"own": Bonus})

    run(tmp_path, 2, resume=True, reward_signals={"own": Penalty})

    assert "start afresh, since their settings have changed: own." in caplog.text
