import numpy as np
import pytest
import torch

from sparring.algorithms.advantages import active_components, importance_weights
from sparring.experience.windows import cut_windows
from sparring.steps import TERMINATED
from tests.lives import HYBRID, RandomLives, collect, make_learner


def lagging(**settings):
    """An algorithm, and a table that it played before its weights moved."""
    algorithm, collector = make_learner(HYBRID, hyperparameters={"lambd": 0.8}, time_horizon=1000, **settings)
    table = collect(collector, RandomLives(HYBRID, 1), 40)
    with torch.no_grad():
        algorithm.optimizer.values.add_(0.1 * torch.randn_like(algorithm.optimizer.values))
    return algorithm, table


def test_targets_equal_the_papers_sum():
    algorithm, played = lagging()

    table, importance = importance_weights(algorithm.policy, played, cut_windows(played.successor, 1))
    rollout = algorithm.estimate_advantages(table, importance)

    with torch.no_grad():
        now, _ = algorithm.policy(
            list(map(torch.from_numpy, played.observations)), torch.from_numpy(played.masks), None
        )
        log_prob = now.log_prob(
            torch.from_numpy(played.continuous), torch.from_numpy(played.discrete)
        ).numpy()
    active = active_components(HYBRID, played.masks, played.discrete) > 0
    ratio = np.minimum(np.exp(np.where(active, log_prob - played.log_prob, 0).sum(axis=1)), 1)
    value, steps = rollout.values[:, 0], played.transitions()
    assert 0.2 < (ratio[steps] < 0.9).mean() < 0.8
    for first in steps:
        row, weight, target = first, 1.0, value[first]
        while (after := played.successor[row]) >= 0:
            future = 0 if played.ending[after] == TERMINATED else value[after]
            target += weight * ratio[row] * (played.reward[after] + 0.99 * future - value[row])
            row, weight = after, weight * 0.99 * 0.8 * ratio[row]
        assert rollout.returns[first, 0] == pytest.approx(target, abs=1e-4)
    np.testing.assert_allclose(
        table.log_prob[steps][active[steps]], log_prob[steps][active[steps]], atol=1e-5
    )


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_without_lag_it_changes_no_update(trainer):
    def weights(vtrace):
        network = {"memory": {"sequence_length": 4, "memory_size": 8}}
        hyper = {"vtrace": vtrace, "batch_size": 32}
        algorithm, collector = make_learner(
            HYBRID, trainer_type=trainer, hyperparameters=hyper, network=network
        )
        algorithm.learn(collect(collector, RandomLives(HYBRID, 1, groups=2), 30), 0)
        return algorithm.optimizer.values

    torch.testing.assert_close(weights(True), weights(False), atol=2e-4, rtol=0)


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_an_update_counts_a_step_less_the_less_likely_it_has_become(trainer):
    algorithm, played = lagging(trainer_type=trainer)
    table, importance = importance_weights(algorithm.policy, played, cut_windows(played.successor, 1))
    gone = played.transitions()[::2]
    importance[gone] = 0

    rollout = algorithm.estimate_advantages(table, importance)

    assert not rollout.advantages[gone].any() and rollout.advantages[played.transitions()[1::2]].all()
    np.testing.assert_array_equal(rollout.returns[gone], rollout.values[gone])
