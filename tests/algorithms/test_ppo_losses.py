import pytest
import torch

from sparring.algorithms.ppo import clipped_policy_loss, value_loss


def test_each_component_is_clipped_alone_and_only_where_that_is_pessimistic():
    ratio = torch.tensor([[2.0, 0.5], [2.0, 0.5]])
    advantage = torch.tensor([1.0, -3.0])

    loss = clipped_policy_loss(ratio.log(), torch.zeros(2, 2), advantage, torch.ones(2, 2), 0.2)

    assert loss.item() == pytest.approx(-(1.2 * 1 + 0.5 * 1 + 2.0 * -3 + 0.8 * -3) / 4)


def test_inactive_components_are_left_out_of_the_mean():
    active = torch.tensor([[1.0, 0.0], [0.0, 0.0], [1.0, 1.0]])
    same = torch.zeros(3, 2)

    loss = clipped_policy_loss(same, same, torch.tensor([3.0, 100.0, 6.0]), active, 0.2)

    assert loss.item() == pytest.approx(-(3 + 6 + 6) / 3)
    assert clipped_policy_loss(same, same, torch.ones(3), same, 0.2) == 0


@pytest.mark.parametrize(("clip", "errors"), [(None, [1, 0.1, 5]), (0.5, [1.5, 0.1, 5])])
def test_the_value_loss_is_the_mean_square_and_clipping_never_lowers_it(clip, errors):
    value, target = torch.tensor([[1.0], [0.2], [-3.0]]), torch.tensor([[2.0], [0.3], [2.0]])

    loss = value_loss(value, torch.zeros(3, 1), target, clip)

    assert loss.item() == pytest.approx(sum(error**2 for error in errors) / 3)
