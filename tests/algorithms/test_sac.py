import copy
import math

import numpy as np
import pytest
import torch

from sparring.algorithms.sac import SACBatch
from sparring.spec import BehaviorSpec
from sparring.steps import TERMINATED
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner

MEMORY = {"memory": {"memory_size": 8, "sequence_length": 5}}
NETWORKS = {
    "continuous": (BehaviorSpec(HYBRID.sensors, continuous=2), {}),
    "discrete": (BehaviorSpec(HYBRID.sensors, branches=(3, 2)), {}),
    "hybrid": (HYBRID, {}),
    "memory": (HYBRID, MEMORY),
    "discrete memory": (BehaviorSpec(HYBRID.sensors, branches=(3, 2)), MEMORY),
    "every sensor": (EVERYTHING, {}),
}


def make_sac(name, **hyperparameters):
    spec, network = NETWORKS[name]
    algorithm, collector = make_learner(
        spec,
        trainer_type="sac",
        hyperparameters={"batch_size": 20, "buffer_size": 500, **hyperparameters},
        network=network,
        reward_signals={"extrinsic": {"gamma": 0.9, "strength": 2}},
    )
    return algorithm, collector, RandomLives(spec, 1)


def gathered(algorithm, chains):
    return SACBatch.gather(algorithm.replay_sample(chains), torch.device("cpu"))


@torch.no_grad()
def slow_targets(algorithm, chain, window, n_step):
    """Walks one chain of rows step by step."""
    rows, values = algorithm.replay.rows, []
    memory = torch.from_numpy(rows.memory[chain[:1]])
    for row in chain:
        inputs = algorithm.policy.inputs([torch.from_numpy(sensor[[row]]) for sensor in rows.observations])
        features, memory = algorithm.target.body(inputs, memory)
        values.append(0.0 if rows.ending[row] == TERMINATED else algorithm.target.heads(features).item())
    for start in range(min(window, len(chain) - 1)):
        rewards = rows.reward[chain[start + 1 : start + 1 + n_step]]
        earned = sum(2 * reward * 0.9**delay for delay, reward in enumerate(rewards))
        yield earned + 0.9 ** len(rewards) * values[start + len(rewards)]


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("name", ["hybrid", "memory"])
def test_targets_equal_a_slow_loop_that_bootstraps_from_the_true_next_observation(name, n_step):
    algorithm, collector, game = make_sac(name, n_step=n_step)
    algorithm.replay.add(collect(collector, game, 60))
    window = 5 if name == "memory" else 1
    chains = algorithm.replay.follow(algorithm.replay.sample(80, window, game.rng), window + n_step)

    targets = algorithm.q_targets(gathered(algorithm, chains))

    slow = [each for chain in chains for each in slow_targets(algorithm, chain[chain >= 0], window, n_step)]
    np.testing.assert_allclose(targets[:, 0], slow, atol=1e-5)
    assert set(algorithm.replay.rows.ending[chains[chains >= 0]]) == {0, 1, 2}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_parameter_changes_in_an_update_and_the_target_follows_by_tau(name):
    algorithm, collector, game = make_sac(name, tau=0.25)
    algorithm.replay.add(collect(collector, game, 30))
    parts = torch.nn.ModuleList([algorithm.policy, algorithm.critics, algorithm.alphas, algorithm.target])
    before = copy.deepcopy(parts)

    metrics = algorithm.replay_updates(1, step=0)

    pairs = zip(parts.named_parameters(), before.parameters(), strict=True)
    assert [key for (key, new), old in pairs if torch.equal(new, old)] == []
    assert np.isfinite(list(metrics.values())).all()
    moved = algorithm.target.parameters(), before[3].parameters(), algorithm.critics.value.parameters()
    for new, old, value in zip(*moved, strict=True):
        torch.testing.assert_close(new, 0.75 * old + 0.25 * value)


def test_each_loss_is_the_mean_over_real_steps_whatever_the_padding():
    algorithm, collector, game = make_sac("discrete memory")
    algorithm.replay.add(collect(collector, game, 60))
    chains = algorithm.replay.follow(algorithm.replay.sample(10, 5, game.rng), 6)
    steps = (chains[:, 1:] >= 0).sum(axis=1)

    together = algorithm.losses(gathered(algorithm, chains))[0]

    assert len(set(steps)) > 1
    for name, loss in together.items():
        alone = [algorithm.losses(gathered(algorithm, chain[None]))[0][name].item() for chain in chains]
        assert loss.item() == pytest.approx(np.average(alone, weights=steps), abs=1e-4)


@pytest.mark.parametrize("steps_per_update", [0.5, 3, 10])
def test_after_the_initial_steps_there_is_one_update_for_every_steps_per_update(steps_per_update):
    algorithm, collector, game = make_sac(
        "continuous", steps_per_update=steps_per_update, buffer_init_steps=60
    )
    learned_from = 0
    for _ in range(30):
        collector.act(game.next_steps())
        if algorithm.ready(collector.table):
            table = collector.drain()
            algorithm.learn(table, step=0)
            learned_from += len(table.transitions()) * (len(algorithm.replay) >= 60)

    assert algorithm.updates == learned_from // steps_per_update > 0


@pytest.mark.parametrize(("log_std", "direction"), [(0.0, -1), (-8.0, 1)])
def test_a_coefficient_falls_while_entropy_is_above_its_target_and_rises_below(log_std, direction):
    algorithm, collector, game = make_sac("continuous", steps_per_update=20)
    algorithm.policy.heads.spread.bias.data.fill_(log_std)

    algorithm.learn(collect(collector, game, 30), step=0)

    assert algorithm.alphas["log"].sign().item() == direction


@pytest.mark.parametrize(
    ("name", "initial", "updates"),
    [("discrete", 1.0, 50), ("discrete", 0.1, 50), ("discrete", 0.0125, 23), ("continuous", 1.0, 461)],
)
def test_a_high_coefficient_falls_faster_if_all_actions_are_discrete(name, initial, updates):
    algorithm, collector, game = make_sac(name, init_entcoef=initial, learning_rate=0.01)
    algorithm.replay.add(collect(collector, game, 30))

    algorithm.replay_updates(1, step=0)

    pace = math.log(initial) - algorithm.alphas["log"].numpy(force=True)
    assert math.log(initial / 0.01) / pace == pytest.approx(updates, abs=1)  # to reach 0.01


def undecided(spec, autograd=True):
    """An algorithm that has yet to prefer any choice, and 30 replayed rows in which everything is allowed."""
    algorithm, collector = make_learner(
        spec, trainer_type="sac", hyperparameters={"buffer_size": 500}, autograd=autograd
    )
    optimize = algorithm.accelerator.optimize or algorithm.optimize
    algorithm.policy.heads.output.weight.data.zero_()
    game = RandomLives(spec, 1)
    algorithm.replay.add(collect(collector, game, 30))
    algorithm.replay.rows.masks[:] = True
    starts = np.flatnonzero(algorithm.replay.rows.ending[: len(algorithm.replay)] == 0)[:30]
    return (
        algorithm,
        starts,
        lambda: optimize([algorithm.replay_sample(algorithm.replay.follow(starts, 2))], 0.0),
    )


@pytest.mark.parametrize("autograd", [False, True])
def test_a_branch_that_is_wholly_masked_in_a_third_of_the_rows_counts_for_nothing_there(autograd):
    algorithm, rows, step = undecided(BehaviorSpec(HYBRID.sensors, branches=(3, 2)), autograd)
    table = algorithm.replay.rows
    table.masks[rows[::3], :3] = False

    metrics = step()
    table.discrete[rows[::3], 0] = (table.discrete[rows[::3], 0] + 1) % 3

    entropy = np.array([2 / 3 * math.log(3), math.log(2)])
    assert metrics["Policy/Entropy"] == pytest.approx(entropy.sum(), abs=1e-5)
    assert algorithm.flat_optimizers[2].gradients[:2].numpy() == pytest.approx(0.8 * entropy, abs=1e-5)
    assert step() == pytest.approx(metrics, abs=1e-5)


def test_an_argument_counts_only_as_often_as_its_function_is_chosen():
    spec = BehaviorSpec(HYBRID.sensors, branches=(4, 5), arguments=((), (1,), (), ()))
    algorithm, _, step = undecided(spec, autograd=False)
    discrete = algorithm.replay.rows.discrete

    metrics = step()
    discrete[discrete[:, 0] != 1, 1] = 0

    entropy = np.array([math.log(4), math.log(5) / 4])
    assert metrics["Policy/Entropy"] == pytest.approx(entropy.sum(), abs=1e-5)
    assert algorithm.flat_optimizers[2].gradients[:2].numpy() == pytest.approx(0.8 * entropy, abs=1e-5)
    assert step() == pytest.approx(metrics, abs=1e-5)
