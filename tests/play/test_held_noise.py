import numpy as np
import pytest
import torch

from sparring.fast.actors import TorchActor, choose_actor
from sparring.play.held_noise import HeldNoiseCollector
from sparring.steps import DECIDING, TERMINATED, Steps
from tests.lives import HYBRID, make_learner, random_steps

AGENTS = 200
CHANCES = [0.2, 0.3, 0.5], [0.5, 0.5]


@pytest.fixture
def policy():
    """It has the same `CHANCES` whatever it sees."""
    policy = make_learner(HYBRID)[0].policy
    with torch.no_grad():
        policy.heads.output.weight.zero_()
        policy.heads.output.bias[-5:] = torch.tensor(np.concatenate(CHANCES)).log()
    return policy


def collector_for(policy, holding=True):
    rng = np.random.default_rng(0)
    return HeldNoiseCollector(
        policy, choose_actor(policy, False, rng), rng, lambda: holding, record=False
    ), rng


def batch(agents, ending=DECIDING):
    observations = [np.zeros((len(agents), *each.shape), np.float32) for each in HYBRID.sensors]
    rewards, endings = np.zeros(len(agents), np.float32), np.full(len(agents), ending, np.int8)
    return Steps.solo(agents, observations, rewards, endings, np.ones((len(agents), 5), bool))


def play(collector, decisions, *, ends=False):
    """[decisions, agents, branches] choices. The agents report in another order each time."""
    rng, choices = np.random.default_rng(1), []
    for _ in range(decisions):
        agents = rng.permutation(AGENTS)
        choices.append(collector.act(batch(agents))[0].discrete[agents.argsort()])
        if ends:
            collector.act(batch(agents, TERMINATED))
    return np.array(choices)


def repeats(choices):
    """How often the even branch's choice is the one before."""
    return (choices[1:, :, 1] == choices[:-1, :, 1]).mean()


def test_each_agent_repeats_its_choices_and_makes_each_as_often_as_the_policy_says(policy):
    choices = play(collector_for(policy)[0], 600)

    mean_hold = 1 + sum(1 - sum(6 / (np.pi * k) ** 2 for k in range(1, n + 1)) for n in range(1, 64))
    assert repeats(choices) == pytest.approx(1 - 0.5 / mean_hold, abs=0.015)
    assert np.bincount(choices[..., 0].ravel()) / choices[..., 0].size == pytest.approx(CHANCES[0], abs=0.025)
    assert abs(np.corrcoef(choices.reshape(-1, 2).T)[0, 1]) < 0.04


@pytest.mark.parametrize(("holding", "ends"), [(False, False), (True, True)])
def test_nothing_is_held_unasked_or_into_the_next_episode(policy, holding, ends):
    assert repeats(play(collector_for(policy, holding)[0], 50, ends=ends)) == pytest.approx(0.5, abs=0.02)


def test_a_restored_collector_goes_on_with_the_numbers_that_were_held(policy):
    (first, rng), (second, other_rng) = collector_for(policy), collector_for(policy)
    play(first, 10)

    second.load_state_dict(first.state_dict())
    other_rng.bit_generator.state = rng.bit_generator.state

    np.testing.assert_array_equal(play(second, 10), play(first, 10))


@pytest.mark.parametrize("kernels", [True, False])
def test_an_actor_takes_the_allowed_choice_at_each_quantile(policy, kernels):
    rng = np.random.default_rng(0)
    steps, uniform = random_steps(HYBRID, rng, range(AGENTS)), rng.random((AGENTS, 2))
    uniform[:30], uniform[30:60] = 0, np.nextafter(1, 0)
    actor = choose_actor(policy, False, rng) if kernels else TorchActor(policy, False)

    decisions = actor(steps.observations, steps.masks, np.empty((AGENTS, 0), np.float32), uniform)

    for row in steps.masks[:, :3].any(axis=1).nonzero()[0]:
        (allowed,) = steps.masks[row, :3].nonzero()
        chances = np.take(CHANCES[0], allowed) / np.take(CHANCES[0], allowed).sum()
        at = (chances.cumsum()[:-1] <= uniform[row, 0]).sum()
        assert decisions.actions.discrete[row, 0] == allowed[at]
        assert decisions.log_prob[row, 2] == pytest.approx(np.log(chances[at]), abs=1e-5)
