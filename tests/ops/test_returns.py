import numpy as np
import pytest

from sparring.ops.moments import Moments
from sparring.ops.returns import discounted_sum, generalized_advantages, standardized


def test_interleaved_agents_each_sum_their_own_geometric_series():
    successor = np.array([2, 4, 3, -1, -1])
    rows_left = np.array([[3], [2], [2], [1], [1]])
    gamma = np.array([0.8, 0.25], np.float32)

    total = discounted_sum(np.ones((5, 2), np.float32), np.tile(gamma, (5, 1)), successor)

    np.testing.assert_allclose(total, (1 - gamma**rows_left) / (1 - gamma), rtol=1e-6)


@pytest.mark.parametrize("trace", [0.0, 1.0])
def test_gae_reduces_to_the_one_step_error_and_to_the_monte_carlo_return(trace):
    reward, value = np.random.default_rng(0).normal(size=(2, 6, 1))
    successor = np.array([1, 2, 3, 4, 5, -1])

    advantage = generalized_advantages(reward, value, np.full((6, 1), 0.9), np.full(6, trace), successor)

    reach = 5 if trace else 1
    earned = sum(0.9**step * reward[step] for step in range(reach)) + 0.9**reach * value[reach]
    np.testing.assert_allclose(advantage[0], earned - value[0], rtol=1e-5)
    assert advantage[5] == 0


def test_equal_advantages_standardise_to_zero():
    assert not standardized(np.full(65, 0.1, np.float32)).any()


def test_moments_of_values_near_1800_stay_accurate_in_any_batching():
    values = np.random.default_rng(0).normal(1800, [0.5, 20.0], size=(20_000, 2)).astype(np.float32)
    moments = Moments.empty(2)
    for batch in np.split(values, [0, 1, 3, 700, 15_000]):
        moments = moments.including(batch)

    np.testing.assert_allclose(moments.mean, values.astype(float).mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(moments.std(), values.astype(float).std(axis=0), rtol=1e-3)


def test_a_constant_feature_has_a_positive_deviation():
    assert Moments.empty(1).including(np.full((1000, 1), 1800.0)).std() > 0
