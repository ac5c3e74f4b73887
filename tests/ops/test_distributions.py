import math

import pytest
import torch

from sparring.ops.distributions import ActionDistribution, Categorical, Gaussian


def test_a_hybrid_distribution_agrees_with_pytorchs():
    torch.manual_seed(0)
    mean, log_std, logits = torch.randn(3, 5, 4)
    ours = ActionDistribution(Gaussian(mean, log_std), [Categorical.masked(logits, torch.ones(5, 4))])
    normal, choice = (
        torch.distributions.Normal(mean, log_std.exp()),
        torch.distributions.Categorical(logits=logits),
    )

    continuous, discrete = ours.choose(deterministic=False)

    expected = torch.column_stack([normal.log_prob(continuous), choice.log_prob(discrete[:, 0])])
    torch.testing.assert_close(ours.log_prob(continuous, discrete), expected)
    torch.testing.assert_close(ours.entropy().sum(dim=1), normal.entropy().mean(dim=1) + choice.entropy())


def test_the_game_gets_a_third_of_the_sample_clipped_to_one():
    values = torch.tensor([[-9.0, 1.5, 3.5]])
    assert Gaussian(values, values).for_game(values).tolist() == [[-1.0, 0.5, 1.0]]


def test_with_3_of_1400_allowed_everything_comes_from_the_renormalised_distribution():
    torch.manual_seed(0)
    choices, shares = [7, 700, 1399], torch.tensor([0.2, 0.3, 0.5])
    logits, allowed = torch.full((1400,), 1e4), torch.zeros(1400)
    logits[choices], allowed[choices] = shares.log() - 50, 1
    branch = Categorical.masked(logits.expand(4000, -1), allowed.expand(4000, -1))

    drawn = branch.sample()

    counts = torch.bincount(drawn[:, 0], minlength=1400)[choices]
    assert counts.sum() == 4000
    torch.testing.assert_close(counts / 4000, shares, atol=0.03, rtol=0)
    torch.testing.assert_close(branch.log_prob(drawn).exp().unique(), shares)
    torch.testing.assert_close(branch.entropy()[0, 0], -(shares * shares.log()).sum())
    assert branch.mode()[0] == 1399


def test_a_branch_with_nothing_allowed_is_uniform():
    branch = Categorical.masked(torch.tensor([[5.0, -2.0, 0.0]]), torch.zeros(1, 3))
    assert branch.entropy().item() == pytest.approx(math.log(3))
