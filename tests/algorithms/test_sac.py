import copy
import math

import numpy as np
import pytest
import torch

from sparring.fast.eager_sac import EagerSAC, SoftBatch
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
    learner, collector = make_learner(
        spec,
        trainer_type="sac",
        hyperparameters={"batch_size": 20, "buffer_size": 500, **hyperparameters},
        network=network,
        reward_signals={"extrinsic": {"gamma": 0.9, "strength": 2}},
    )
    return learner, collector, RandomLives(spec, 1)


def gathered(learner, chains):
    return SoftBatch.gather(learner.replayed(chains), torch.device("cpu"))


@torch.no_grad()
def slow_targets(learner, chain, window, n_step):
    """Walks one chain of rows step by step."""
    rows, values = learner.replay.rows, []
    memory = torch.from_numpy(rows.memory[chain[:1]])
    for row in chain:
        inputs = learner.policy.inputs([torch.from_numpy(sensor[[row]]) for sensor in rows.observations])
        features, memory = learner.target.body(inputs, memory)
        values.append(0.0 if rows.ending[row] == TERMINATED else learner.target.heads(features).item())
    for start in range(min(window, len(chain) - 1)):
        rewards = rows.reward[chain[start + 1 : start + 1 + n_step]]
        earned = sum(2 * reward * 0.9**delay for delay, reward in enumerate(rewards))
        yield earned + 0.9 ** len(rewards) * values[start + len(rewards)]


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("name", ["hybrid", "memory"])
def test_targets_equal_a_slow_loop_that_bootstraps_from_the_true_next_observation(name, n_step):
    learner, collector, game = make_sac(name, n_step=n_step)
    learner.replay.add(collect(collector, game, 60))
    window = 5 if name == "memory" else 1
    chains = learner.replay.follow(learner.replay.sample(80, window, game.rng), window + n_step)

    targets = learner.q_targets(gathered(learner, chains))

    slow = [each for chain in chains for each in slow_targets(learner, chain[chain >= 0], window, n_step)]
    np.testing.assert_allclose(targets[:, 0], slow, atol=1e-5)
    assert set(learner.replay.rows.ending[chains[chains >= 0]]) == {0, 1, 2}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_parameter_changes_in_an_update_and_the_target_follows_by_tau(name):
    learner, collector, game = make_sac(name, tau=0.25)
    learner.replay.add(collect(collector, game, 30))
    parts = torch.nn.ModuleList([learner.policy, learner.critics, learner.alphas, learner.target])
    before = copy.deepcopy(parts)

    metrics = learner.update(learning_rate=1e-3)

    pairs = zip(parts.named_parameters(), before.parameters(), strict=True)
    assert [key for (key, new), old in pairs if torch.equal(new, old)] == []
    assert np.isfinite(list(metrics.values())).all()
    moved = learner.target.parameters(), before[3].parameters(), learner.critics.value.parameters()
    for new, old, value in zip(*moved, strict=True):
        torch.testing.assert_close(new, 0.75 * old + 0.25 * value)


def test_each_loss_is_the_mean_over_real_steps_whatever_the_padding():
    learner, collector, game = make_sac("discrete memory")
    learner.replay.add(collect(collector, game, 60))
    chains = learner.replay.follow(learner.replay.sample(10, 5, game.rng), 6)
    steps = (chains[:, 1:] >= 0).sum(axis=1)

    together = learner.losses(gathered(learner, chains))[0]

    assert len(set(steps)) > 1
    for name, loss in together.items():
        alone = [learner.losses(gathered(learner, chain[None]))[0][name].item() for chain in chains]
        assert loss.item() == pytest.approx(np.average(alone, weights=steps), abs=1e-4)


@pytest.mark.parametrize("steps_per_update", [0.5, 3, 10])
def test_after_the_initial_steps_there_is_one_update_for_every_steps_per_update(steps_per_update):
    learner, collector, game = make_sac("continuous", steps_per_update=steps_per_update, buffer_init_steps=60)
    learned_from = 0
    for _ in range(30):
        collector.act(game.next_steps())
        if learner.ready(collector.table):
            table = collector.drain()
            learner.learn(table, step=0)
            learned_from += len(table.transitions()) * (len(learner.replay) >= 60)

    assert learner.updates == learned_from // steps_per_update > 0


@pytest.mark.parametrize(("log_std", "direction"), [(0.0, -1), (-8.0, 1)])
def test_a_coefficient_falls_while_entropy_is_above_its_target_and_rises_below(log_std, direction):
    learner, collector, game = make_sac("continuous", steps_per_update=20)
    learner.policy.heads.spread.bias.data.fill_(log_std)

    learner.learn(collect(collector, game, 30), step=0)

    assert learner.alphas["log"].sign().item() == direction


def undecided(spec, eager=True):
    """A learner that has yet to prefer any choice, and 30 replayed rows in which everything is allowed."""
    learner, collector = make_learner(spec, trainer_type="sac", hyperparameters={"buffer_size": 500})
    if eager:
        learner._descent = EagerSAC(learner.step, torch.device("cpu"))
    learner.policy.heads.output.weight.data.zero_()
    game = RandomLives(spec, 1)
    learner.replay.add(collect(collector, game, 30))
    learner.replay.rows.masks[:] = True
    starts = np.flatnonzero(learner.replay.rows.ending[: len(learner.replay)] == 0)[:30]
    return (
        learner,
        starts,
        lambda: learner._descent([learner.replayed(learner.replay.follow(starts, 2))], 0.0),
    )


@pytest.mark.parametrize("eager", [False, True])
def test_a_branch_that_is_wholly_masked_in_a_third_of_the_rows_counts_for_nothing_there(eager):
    learner, rows, step = undecided(BehaviorSpec(HYBRID.sensors, branches=(3, 2)), eager)
    table = learner.replay.rows
    table.masks[rows[::3], :3] = False

    figures = step()
    table.discrete[rows[::3], 0] = (table.discrete[rows[::3], 0] + 1) % 3

    entropy = np.array([2 / 3 * math.log(3), math.log(2)])
    assert figures[4] == pytest.approx(entropy.sum(), abs=1e-5)
    assert learner.optimizers[2].gradients[:2].numpy() == pytest.approx(0.8 * entropy, abs=1e-5)
    assert step() == pytest.approx(figures, abs=1e-5)


def test_an_argument_counts_only_as_often_as_its_function_is_chosen():
    spec = BehaviorSpec(HYBRID.sensors, branches=(4, 5), arguments=((), (1,), (), ()))
    learner, _, step = undecided(spec, eager=False)
    discrete = learner.replay.rows.discrete

    figures = step()
    discrete[discrete[:, 0] != 1, 1] = 0

    entropy = np.array([math.log(4), math.log(5) / 4])
    assert figures[4] == pytest.approx(entropy.sum(), abs=1e-5)
    assert learner.optimizers[2].gradients[:2].numpy() == pytest.approx(0.8 * entropy, abs=1e-5)
    assert step() == pytest.approx(figures, abs=1e-5)
