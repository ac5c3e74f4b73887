import math

import numpy as np
import pytest
import torch

from sparring.algorithms.on_policy import explained_variance
from sparring.algorithms.ppo import kl_and_clip_fraction
from sparring.experience.windows import cut_windows
from sparring.spec import BehaviorSpec, Sensor
from tests.lives import HYBRID, RandomLives, collect, make_learner

MEMORY = {"memory": {"memory_size": 8, "sequence_length": 5}}


def judged(spec, exchanges, network=None):
    algorithm, collector = make_learner(spec, network=network)
    rollout = algorithm.estimate_advantages(collect(collector, RandomLives(spec, 1, agents=60), exchanges))
    return algorithm, rollout, cut_windows(rollout.experience.successor, 5 if network else 1)[None]


@pytest.mark.parametrize("network", [None, MEMORY])
def test_a_policy_that_has_not_changed_shows_no_shift(network):
    algorithm, rollout, minibatches = judged(HYBRID, 10, network)

    assert kl_and_clip_fraction(algorithm.policy, rollout, minibatches, 0.01) == pytest.approx(
        {"Policy/Approx KL": 0, "Policy/Clip Fraction": 0}, abs=1e-6
    )


def test_moving_two_unit_gaussians_gives_the_closed_form_kl_and_clip_fraction():
    algorithm, rollout, minibatches = judged(
        BehaviorSpec((Sensor("a", (3,)),), continuous=2, branches=()), 300
    )
    with torch.no_grad():
        algorithm.policy.heads.output.bias += 0.3

    shift = kl_and_clip_fraction(algorithm.policy, rollout, minibatches, 0.2)

    # The log-ratio of a component is normal, with mean -0.045 and deviation 0.3.
    below = [0.5 * math.erfc(-(math.log(ratio) + 0.045) / 0.3 / math.sqrt(2)) for ratio in (0.8, 1.2)]
    assert shift["Policy/Approx KL"] == pytest.approx(2 * 0.3**2 / 2, rel=0.05)
    assert shift["Policy/Clip Fraction"] == pytest.approx(1 - below[1] + below[0], abs=0.02)


@pytest.mark.parametrize(("slope", "expected"), [(1, 1), (0.5, 0.75), (0, 0), (-1, -3)])
def test_explained_variance_is_one_less_the_squared_error_of_the_slope(slope, expected):
    returns = np.random.default_rng(0).normal(size=(50, 2))

    found = explained_variance(returns, slope * returns + 7)

    assert found == pytest.approx({"Policy/Explained Variance": expected}, abs=1e-4)


def test_equal_returns_have_no_variance_to_explain():
    assert explained_variance(np.ones((5, 1)), np.arange(5)[:, None]) == {}


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_an_update_reports_all_four_figures_and_a_higher_rate_shifts_further(trainer):
    def metrics(rate):
        hyperparameters = {"learning_rate": rate, "batch_size": 64}
        algorithm, collector = make_learner(HYBRID, trainer_type=trainer, hyperparameters=hyperparameters)
        return algorithm.learn(collect(collector, RandomLives(HYBRID, 1), 100), 0)

    slow, fast = metrics(1e-4), metrics(1e-2)

    assert 0 < 100 * slow["Policy/Approx KL"] < fast["Policy/Approx KL"]
    assert slow["Policy/Clip Fraction"] == 0 < fast["Policy/Clip Fraction"]
    assert slow["Policy/Gradient Norm"] > 0
    assert abs(slow["Policy/Explained Variance"]) < 1
