import itertools
import math

import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from sparring.algorithms.sac import SoftPolicy, entropy_targets, taken_value
from sparring.ops.distributions import ActionDistribution, Categorical, SquashedGaussian


def test_the_squashed_density_is_that_of_a_normal_through_tanh_and_stays_finite_far_out():
    torch.manual_seed(0)
    mean, log_std, sample = torch.randn(3, 5, 2, dtype=torch.float64)
    reference = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())

    gaussian = SquashedGaussian(mean, log_std)

    torch.testing.assert_close(gaussian.log_prob(sample), reference.log_prob(sample.tanh()))
    assert gaussian.log_prob(torch.full((5, 2), 50.0)).isfinite().all()


def hybrid_policy():
    """One row with two continuous values, and branches of 2 and 3. Also the drawn action's log-density."""
    torch.manual_seed(0)
    gaussian = SquashedGaussian(torch.zeros(1, 2), torch.zeros(1, 2))
    chances = [0.2, 0.8], [0.1, 0.3, 0.6]
    branches = [Categorical(torch.tensor([each]).log()) for each in chances]
    policy = SoftPolicy.draw(ActionDistribution(gaussian, branches), torch.randn(1, 2), torch.ones(1, 2))
    return policy, chances, gaussian.log_prob(policy.action.atanh()).sum().item()


def test_hybrid_state_value_and_loss_equal_sums_over_every_discrete_action():
    policy, chances, log_density = hybrid_policy()
    q = torch.tensor([[[1.0, 2.0, 3.0, 5.0, 8.0]]])
    alpha = torch.tensor([0.5, 0.25, 0.125])

    value = loss = 0.0
    for first, second in itertools.product(range(2), range(3)):
        chance = chances[0][first] * chances[1][second]
        taken = taken_value(q, torch.tensor([[first, second]]), (2, 3), torch.ones(1, 2)).item()
        bonus = -0.25 * math.log(chances[0][first]) - 0.125 * math.log(chances[1][second])
        value += chance * (taken + bonus / 2 - 0.5 * log_density)  # Entropy adds, for both kinds.
        loss -= chance * (2 * taken + bonus - 0.5 * log_density)

    assert policy.state_value(q + 1, q, alpha).item() == pytest.approx(value, abs=1e-5)
    assert policy.loss(q, alpha).item() == pytest.approx(loss, abs=1e-5)


def test_with_only_branches_the_state_value_holds_no_entropy():
    branch = Categorical(torch.tensor([[0.25, 0.75]]).log())
    policy = SoftPolicy.draw(ActionDistribution(None, [branch]), torch.zeros(1, 0), torch.ones(1, 1))
    q = torch.tensor([[[4.0, 8.0]]])

    assert policy.state_value(q + 1, q, torch.ones(1)).item() == pytest.approx(0.25 * 4 + 0.75 * 8)


def test_entropy_targets_count_only_allowed_choices():
    masks = torch.tensor([[True, True, True, True, True], [True, False, True, False, True]])

    targets = entropy_targets(4, (2, 3), masks, torch.ones(2, 2))

    expected = [[-4, 0.2 * math.log(2), 0.2 * math.log(3)], [-4, 0, 0.2 * math.log(2)]]
    torch.testing.assert_close(targets, torch.tensor(expected))
