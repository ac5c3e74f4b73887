import numpy as np
import pytest
import torch

from sparring.algorithms.vtrace import caught_up
from sparring.experience.samples import active_components
from sparring.experience.windows import cut_windows
from sparring.steps import TERMINATED
from tests.lives import HYBRID, RandomLives, collect, make_learner


def lagging(**settings):
    """A learner, and a table that it played before its weights moved."""
    learner, collector = make_learner(HYBRID, hyperparameters={"lambd": 0.8}, time_horizon=1000, **settings)
    table = collect(collector, RandomLives(HYBRID, 1), 40)
    with torch.no_grad():
        learner.optimizer.values.add_(0.1 * torch.randn_like(learner.optimizer.values))
    return learner, table


def test_targets_equal_the_papers_sum():
    learner, played = lagging()

    table, lag = caught_up(learner.policy, played, cut_windows(played.successor, 1))
    samples = learner.samples(table, lag)

    with torch.no_grad():
        now, _ = learner.policy(
            list(map(torch.from_numpy, played.observations)), torch.from_numpy(played.masks), None
        )
        log_prob = now.log_prob(
            torch.from_numpy(played.continuous), torch.from_numpy(played.discrete)
        ).numpy()
    active = active_components(HYBRID, played.masks, played.discrete) > 0
    ratio = np.minimum(np.exp(np.where(active, log_prob - played.log_prob, 0).sum(axis=1)), 1)
    value, steps = samples.values[:, 0], played.transitions()
    assert 0.2 < (ratio[steps] < 0.9).mean() < 0.8
    for first in steps:
        row, weight, target = first, 1.0, value[first]
        while (after := played.successor[row]) >= 0:
            future = 0 if played.ending[after] == TERMINATED else value[after]
            target += weight * ratio[row] * (played.reward[after] + 0.99 * future - value[row])
            row, weight = after, weight * 0.99 * 0.8 * ratio[row]
        assert samples.returns[first, 0] == pytest.approx(target, abs=1e-4)
    np.testing.assert_allclose(
        table.log_prob[steps][active[steps]], log_prob[steps][active[steps]], atol=1e-5
    )


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_without_lag_it_changes_no_update(trainer):
    def weights(vtrace):
        network = {"memory": {"sequence_length": 4, "memory_size": 8}}
        hyper = {"vtrace": vtrace, "batch_size": 32}
        learner, collector = make_learner(
            HYBRID, trainer_type=trainer, hyperparameters=hyper, network=network
        )
        learner.learn(collect(collector, RandomLives(HYBRID, 1, groups=2), 30), 0)
        return learner.optimizer.values

    torch.testing.assert_close(weights(True), weights(False), atol=2e-4, rtol=0)


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_an_update_counts_a_step_less_the_less_likely_it_has_become(trainer):
    learner, played = lagging(trainer_type=trainer)
    table, lag = caught_up(learner.policy, played, cut_windows(played.successor, 1))
    gone = played.transitions()[::2]
    lag.weight[gone] = 0

    found = learner.samples(table, lag)

    samples = getattr(found, "samples", found)
    assert not samples.advantage[gone].any() and samples.advantage[played.transitions()[1::2]].all()
    np.testing.assert_array_equal(samples.returns[gone], samples.values[gone])
