"""What the base classes do for an algorithm of a user's."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from sparring.algorithms.hyperparameters import scheduled
from sparring.errors import ConfigError
from sparring.extend import PPO, Algorithm, OffPolicyAlgorithm, Settings
from sparring.steps import DECIDING, TERMINATED
from tests.lives import HYBRID, RandomLives, collect, make_learner
from tests.scripted_demos import record_noise

SIGNALS = {"extrinsic": {"gamma": 0.9, "strength": 2}, "rnd": {"gamma": 0.5, "strength": 0}}


@pytest.mark.parametrize(("progress", "expected"), [(0, 0.3), (0.5, 0.2), (1, 0.1), (7, 0.1)])
def test_a_linear_schedule_ends_at_its_floor(progress, expected):
    assert scheduled("linear", 0.3, 0.1, progress) == pytest.approx(expected)
    assert scheduled("constant", 0.3, 0.1, progress) == 0.3


class Keeps:
    def update(self, batch, step):
        self.batch = batch


class KeepsRollout(Keeps, Algorithm):
    pass


class KeepsSample(Keeps, OffPolicyAlgorithm):
    pass


def given(kind, **hyperparameters):
    """The batch that `update` gets, and by each of its rows the records of that life from there on."""
    algorithm, collector = make_learner(
        HYBRID, trainer_type=kind, hyperparameters=hyperparameters, reward_signals=SIGNALS
    )
    game = RandomLives(HYBRID, 1)
    algorithm.train_on(collect(collector, game, 40), 0)
    rests = {
        each.observations[0][0, 0]: life.records[at:]
        for life in game.lives
        for at, each in enumerate(life.records)
    }
    return algorithm.batch, [rests[first] for first in algorithm.batch.observations[0][:, 0].numpy()]


def discounted(records):
    return sum(2 * record.reward[0] * 0.9**delay for delay, record in enumerate(records))


def test_a_rollouts_discounted_sums_equal_a_slow_loop_over_each_life():
    batch, rests = given(KeepsRollout)

    returns = batch.discounted_sum(batch.rewards)

    np.testing.assert_allclose(returns[:, 0], [discounted(rest[1:]) for rest in rests], atol=1e-5)
    assert returns.shape == (len(rests), 2) and not returns[:, 1].any()


@pytest.mark.parametrize("n_step", [1, 3])
def test_a_replayed_sample_has_n_step_rewards_and_what_follows_them(n_step):
    batch, rests = given(KeepsSample, batch_size=100, buffer_size=1000, steps_per_update=100, n_step=n_step)

    assert len(rests) == 100
    for row, rest in enumerate(rests):
        *_, last = steps = rest[1 : 1 + n_step]
        assert batch.rewards[row, 0].item() == pytest.approx(discounted(steps), abs=1e-5)
        assert batch.discounts[row, 0].item() == pytest.approx(
            0.9 ** len(steps) * (last.ending[0] != TERMINATED)
        )
        assert batch.next_observations[0][row].tolist() == last.observations[0][0].tolist()
        assert batch.next_masks[row].tolist() == (last.masks[0] | (last.ending[0] != DECIDING)).tolist()


class Stateful(Algorithm):
    """Has one of each kind of part."""

    class Hyperparameters(Settings):
        rate: float = 0.01

    def __init__(self, policy, settings, rng):
        super().__init__(policy, settings, rng)
        self._twins, self.offset = [nn.Linear(3, 1), nn.Linear(3, 1)], nn.Parameter(torch.zeros(()))
        weights = [*policy.parameters(), *nn.ModuleList(self._twins).parameters(), self.offset]
        self.optimizer = torch.optim.RMSprop(weights, self.hyperparameters.rate, momentum=0.5)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.5)

    def update(self, batch, step):
        distribution, _ = self.policy(batch.observations, batch.masks, batch.memory)
        values = sum(twin(batch.observations[0]) for twin in self._twins) + self.offset
        self.optimizer.zero_grad()
        (loss := (values - batch.rewards).square().mean() + distribution.entropy().mean()).backward()
        self.optimizer.step()
        self.schedule.step()
        return {"Losses/Loss": loss}


def trained_once(**settings):
    algorithm, collector = make_learner(HYBRID, trainer_type=Stateful, **settings)
    algorithm.train_on(table := collect(collector, RandomLives(HYBRID, 1), 10), 0)
    return algorithm, table


def restored(algorithm, **hyperparameters):
    fresh, _ = make_learner(HYBRID, seed=1, trainer_type=Stateful, hyperparameters=hyperparameters)
    state = copy.deepcopy(algorithm.state_dict())
    assert all(fresh.fits(key, part) for key, part in state.items())
    fresh.policy.load_state_dict(algorithm.policy.state_dict())
    fresh.load_state_dict(state)
    return fresh


def test_modules_parameters_optimisers_and_schedulers_are_saved_unasked():
    algorithm, table = trained_once()
    fresh = restored(algorithm)

    for _ in range(2):
        assert fresh.train_on(table, 0) == algorithm.train_on(table, 0)
    torch.testing.assert_close(fresh.policy.state_dict(), algorithm.policy.state_dict(), rtol=0, atol=0)


def test_a_changed_learning_rate_wins_over_the_saved_one_and_the_optimiser_keeps_its_averages():
    fresh = restored(trained_once()[0], rate=0.3)

    assert (
        fresh.optimizer.param_groups[0]["lr"] == 0.3 and fresh.optimizer.state[fresh.offset]["square_avg"] > 0
    )


def test_the_state_of_an_optimiser_for_other_shapes_does_not_fit():
    wider, _ = make_learner(HYBRID, trainer_type=Stateful, network={"hidden_units": 20})

    assert not wider.fits("optimizer", trained_once()[0].state_dict()["optimizer"])


def test_every_trained_weight_is_offered_for_the_check_on_nans():
    algorithm, _ = trained_once()
    trained = algorithm.optimizer.param_groups[0]["params"]

    assert {each.data_ptr() for each in algorithm.trained_weights} == {each.data_ptr() for each in trained}


def test_cloning_moves_a_policy_that_a_torch_optimiser_trains(tmp_path):
    cloning = {"demo_path": record_noise(tmp_path / "noise.demo", HYBRID)}
    (alone, _), (cloned, _) = trained_once(), trained_once(behavioral_cloning=cloning)

    assert cloned.state_dict()["cloning"]["steps"] == 3
    difference = (cloned.policy.heads.output.bias - alone.policy.heads.output.bias).abs().max()
    assert difference.item() == pytest.approx(3 * 3e-4, rel=0.1)  # Adam's first steps are about its rate.


class NoUpdate(Algorithm):
    pass


class NoSuper(Algorithm):
    def __init__(self, policy, settings, rng):
        pass


class NoPolicy(Algorithm):
    @classmethod
    def build_policy(cls, spec, settings):
        return nn.Linear(1, 1)


class Raises(Algorithm):
    def update(self, batch, step):
        return batch.nothing


class BareLoss(Algorithm):
    def update(self, batch, step):
        return batch.rewards.mean()


class WideMetric(Algorithm):
    def update(self, batch, step):
        return {"Rewards": batch.rewards}


class OwnReplay(Algorithm):
    def __init__(self, policy, settings, rng):
        super().__init__(policy, settings, rng)
        self.replay = []


class OtherKeys(PPO):
    class Hyperparameters(Settings):
        weight: float = 1.0


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (NoUpdate, r"NoUpdate has no update\(self, batch, step\)"),
        (NoSuper, r"must begin with super\(\).__init__"),
        (NoPolicy, "build_policy returned a Linear"),
        (Raises, r"Raises failed with AttributeError at .*test_base.py, line \d+"),
        (BareLoss, "must return a dict of metrics"),
        (WideMetric, "one number each"),
        (OwnReplay, r"sets self\.replay, which its base class uses"),
        (OtherKeys, r"class Hyperparameters\(PPO.Hyperparameters\)"),
    ],
)
def test_a_broken_class_gets_an_error_that_says_what_to_mend(kind, message):
    with pytest.raises(ConfigError, match=message):
        algorithm, collector = make_learner(HYBRID, trainer_type=kind)
        algorithm.train_on(collect(collector, RandomLives(HYBRID, 1), 10), 0)


def test_a_reward_signal_cannot_take_the_name_of_a_saved_part():
    with pytest.raises(ConfigError, match=r"reward_signals\.critic: .*Rename"):
        make_learner(HYBRID, reward_signals={"critic": {"module": "rnd"}})
