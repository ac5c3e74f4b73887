import numpy as np
import pytest
import torch

from sparring.experience.windows import Minibatch, cut_windows
from sparring.steps import TERMINATED
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner, random_steps

CPU = torch.device("cpu")
MEMORY = {"memory": {"memory_size": 8, "sequence_length": 5}}
NETWORKS = {
    "plain": (HYBRID, {}),
    "memory": (HYBRID, MEMORY),
    "every sensor": (EVERYTHING, MEMORY | {"precision": "float32"}),
}


def make_poca(name="plain", **settings):
    spec, network = NETWORKS[name]
    algorithm, collector = make_learner(spec, trainer_type="poca", network=network, **settings)
    return algorithm, collector, RandomLives(spec, 1, agents=8, groups=2)


def estimates(algorithm, rollout, minibatch):
    batch = algorithm.evaluate_actions(rollout, minibatch)
    return batch.values, batch.baselines


def match_with_a_casualty(order_seed):
    """Three play; agent 0 dies at step 4, and the others end at step 10 with a group reward of 1.

    Returns the rollout's returns and advantages, each by agent and age.
    """
    algorithm, collector, _ = make_poca(
        hyperparameters={"lambd": 1}, reward_signals={"extrinsic": {"gamma": 0.9}}
    )
    rng, order = np.random.default_rng(0), np.random.default_rng(order_seed)
    for step in range(11):
        agents = [0, 1, 2] if step <= 4 else [1, 2]
        endings = [TERMINATED * (step == (10 if agent else 4)) for agent in agents]
        steps = random_steps(HYBRID, rng, agents, endings, rewards=[0] * len(agents))
        steps.group[:], steps.group_reward[:] = 7, step == 10
        collector.act(steps.take(order.permutation(len(agents))))
    table = collector.drain()
    table.continuous[:], table.discrete[:] = table.observations[1], table.observations[1] > 0
    found = algorithm.estimate_advantages(table)
    rows = {(table.agent[row], table.age[row]): row for row in table.transitions()}
    return [
        {key: column[row] for key, row in rows.items()} for column in (found.returns[:, 0], found.advantages)
    ]


def test_an_early_casualty_gets_credit_and_the_order_of_records_does_not_matter():
    returns, advantages = match_with_a_casualty(0)

    assert len(returns) == 24 and returns == pytest.approx({key: 0.9 ** (9 - key[1]) for key in returns})
    for seed in (1, 2):
        assert match_with_a_casualty(seed)[1] == pytest.approx(advantages, abs=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_before_any_update_windows_give_the_tables_values_and_baselines(name):
    algorithm, collector, game = make_poca(name)
    algorithm.estimate_advantages(collect(collector, game, 10))
    found = algorithm.estimate_advantages(table := collect(collector, game, 30))
    batch = Minibatch(game.rng.permutation(cut_windows(table.successor, 5))[:20], CPU)

    values, baselines = estimates(algorithm, found, batch)

    torch.testing.assert_close(values, batch.steps(found.values), atol=1e-5, rtol=0)
    torch.testing.assert_close(baselines, batch.steps(found.baselines), atol=1e-5, rtol=0)


def one_lineup(algorithm, collector, rng):
    """A rollout of four groupmates that decide once, and a minibatch of those decisions."""
    for ending in (0, TERMINATED):
        steps = random_steps(HYBRID, rng, range(4), [ending] * 4)
        steps.group[:] = 1
        collector.act(steps)
    return algorithm.estimate_advantages(collector.drain()), Minibatch(np.arange(4)[:, None], CPU)


def test_an_action_moves_the_groupmates_baselines_but_not_the_agents_own_nor_the_value():
    algorithm, collector, game = make_poca()
    found, batch = one_lineup(algorithm, collector, game.rng)
    values, baselines = estimates(algorithm, found, batch)
    found.experience.continuous[0] += 5

    after = estimates(algorithm, found, batch)

    assert torch.equal(after[0], values)
    assert (after[1] != baselines)[:, 0].tolist() == [False, True, True, True]


def test_the_critic_encodes_each_member_once_a_step():
    algorithm, collector, game = make_poca()
    found, batch = one_lineup(algorithm, collector, game.rng)
    encoded = []
    algorithm.critic.encoder.register_forward_hook(lambda _, inputs, result: encoded.append(len(result[0])))

    estimates(algorithm, found, batch)

    assert encoded == [4]


@pytest.mark.parametrize("name", NETWORKS)
def test_every_parameter_changes_in_an_update(name):
    algorithm, collector, game = make_poca(name)
    before = {key: value.clone() for key, value in algorithm.optimizer.module.named_parameters()}

    algorithm.learn(collect(collector, game, 30), step=0)

    still = [
        key for key, value in algorithm.optimizer.module.named_parameters() if torch.equal(value, before[key])
    ]
    assert [key for key in still if not key.endswith("key.bias")] == []  # Softmax ignores a common shift.
