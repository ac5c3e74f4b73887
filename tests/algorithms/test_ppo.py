import numpy as np
import pytest
import torch

from sparring.algorithms.ppo import Coefficients
from sparring.experience.windows import Minibatch, cut_windows
from sparring.steps import TERMINATED
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner, random_steps

CPU = torch.device("cpu")
MEMORY = {"memory": {"memory_size": 8, "sequence_length": 5}}
NETWORKS = {
    "plain": (HYBRID, {}, False),
    "shared": (HYBRID, {}, True),
    "memory": (HYBRID, MEMORY, False),
    "shared memory": (HYBRID, MEMORY, True),
    "every sensor": (EVERYTHING, MEMORY | {"precision": "float32"}, False),
}


def ppo_for(name, **settings):
    spec, network, shared = NETWORKS[name]
    return spec, *make_learner(
        spec, hyperparameters={"shared_critic": shared, "lambd": 0.8}, network=network, **settings
    )


@torch.no_grad()
def values_step_by_step(algorithm, life):
    body, values = algorithm.critic.body or algorithm.policy.body, []
    memory = torch.zeros(1, body.memory_size)
    for record in life.records:
        features, memory = body(
            algorithm.policy.inputs(list(map(torch.from_numpy, record.observations))), memory
        )
        values.append(algorithm.critic.heads(features).item())
    return values


@pytest.mark.parametrize("name", NETWORKS)
def test_returns_equal_a_slow_loop_over_each_life_across_horizons_and_tables(name):
    spec, algorithm, collector = ppo_for(
        name, time_horizon=4, reward_signals={"extrinsic": {"gamma": 0.9, "strength": 2}}
    )
    game, found = RandomLives(spec, 1), {}
    for table in range(3):
        rows = collect(collector, game, 25)
        returns = algorithm.estimate_advantages(rows).returns
        found |= {rows.observations[-1][row, 0]: (table, returns[row, 0]) for row in rows.transitions()}

    checked = 0
    for life in game.lives:
        values, advantage, later_table = values_step_by_step(algorithm, life), 0.0, None
        for age in reversed(range(len(life.records) - 1)):
            outcome = life.records[age + 1]
            table, actual = found[life.records[age].observations[-1][0, 0]]
            future = 0.0 if outcome.ending[0] == TERMINATED else values[age + 1]
            cut = (age + 1) % 4 == 0 or table != later_table
            advantage = (
                2 * outcome.reward[0] + 0.9 * future - values[age] + (0 if cut else 0.9 * 0.8 * advantage)
            )
            assert actual == pytest.approx(advantage + values[age], abs=1e-4)
            later_table, checked = table, checked + 1
    assert checked == len(found) > 150


@pytest.mark.parametrize("name", NETWORKS)
def test_before_any_update_windows_give_the_stored_log_probabilities_and_values(name):
    spec, algorithm, collector = ppo_for(name)
    game = RandomLives(spec, 2)
    algorithm.estimate_advantages(collect(collector, game, 10))
    rows = collect(collector, game, 40)  # The second table, where memories do not start from zero.
    rollout = algorithm.estimate_advantages(rows)
    batch = Minibatch(np.random.default_rng(0).permutation(cut_windows(rows.successor, 5)), CPU)

    now = algorithm.evaluate_actions(rollout, batch)

    torch.testing.assert_close(now.log_prob, batch.steps(rows.log_prob), atol=1e-4, rtol=0)
    torch.testing.assert_close(now.values, batch.steps(rollout.values), atol=1e-4, rtol=0)


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
@pytest.mark.parametrize(
    ("spec", "network"),
    [(HYBRID, {"normalize": True}), (HYBRID, {"normalize": True, **MEMORY}), (EVERYTHING, {})],
)
def test_the_ratio_is_1_before_the_first_gradient_step_although_the_normalisers_move(trainer, spec, network):
    hyper = {"learning_rate": 0, "learning_rate_schedule": "constant", "epsilon": 1e-4}
    algorithm, collector = make_learner(
        spec, trainer_type=trainer, hyperparameters=hyper, network=network, summary_freq=1
    )
    game = RandomLives(spec, 2)

    for step in range(2):
        assert algorithm.learn(collect(collector, game, 15), step)["Policy/Clip Fraction"] == 0


def test_the_loss_of_an_unchanged_policy_has_a_closed_form_whatever_the_padding():
    spec, algorithm, collector = ppo_for("memory")
    rows = collect(collector, RandomLives(spec, 3), 40)
    rollout, real = algorithm.estimate_advantages(rows), rows.transitions()
    windows = cut_windows(rows.successor, 5)
    assert (windows < 0).any()

    batch = algorithm.evaluate_actions(rollout, Minibatch(windows, CPU))
    total, terms = algorithm.loss(batch, Coefficients(0.0, 0.2, 0.5, False))

    policy = -(rollout.advantages[real, None] * rollout.active[real]).sum() / rollout.active[real].sum()
    value = ((rollout.returns - rollout.values)[real] ** 2).mean()
    # Untrained, the Gaussian is standard and each branch is nearly uniform over what is allowed.
    allowed = np.stack([rows.masks[real, :3].sum(axis=1), rows.masks[real, 3:].sum(axis=1)])
    entropy = 0.5 * np.log(2 * np.pi * np.e) + np.log(np.maximum(allowed, 1)).sum(axis=0).mean()
    assert terms["Policy/Entropy"].item() == pytest.approx(entropy, abs=0.01)
    assert total.item() == pytest.approx(
        policy + 0.5 * value - 0.5 * terms["Policy/Entropy"].item(), abs=1e-4
    )
    assert (rollout.advantages[real].mean(), rollout.advantages[real].std()) == pytest.approx(
        (0, 1), abs=1e-5
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_every_parameter_changes_in_an_update(name):
    spec, algorithm, collector = ppo_for(name)
    before = {key: value.clone() for key, value in algorithm.optimizer.module.named_parameters()}

    algorithm.learn(collect(collector, RandomLives(spec, 4), 30), step=0)

    assert [
        key for key, value in algorithm.optimizer.module.named_parameters() if torch.equal(value, before[key])
    ] == []


def test_65_samples_with_equal_advantages_in_batches_of_64_keep_the_weights_finite():
    algorithm, collector = make_learner(
        HYBRID, hyperparameters={"batch_size": 64}, network={"normalize": True}
    )
    same = random_steps(HYBRID, np.random.default_rng(0), [0]).take(np.zeros(65, int))
    same.agent[:] = range(65)
    collector.act(same)
    same.ending[:] = TERMINATED
    collector.act(same)

    metrics = algorithm.learn(collector.drain(), step=0)

    assert algorithm.optimizer.steps == 3
    assert algorithm.optimizer.values.isfinite().all() and np.isfinite(list(metrics.values())).all()


def test_the_normaliser_counts_each_decision_once():
    algorithm, collector = make_learner(HYBRID, network={"normalize": True})
    game = RandomLives(HYBRID, 5)
    for _ in range(3):
        algorithm.learn(collect(collector, game, 20), step=0)

    seen = np.concatenate([record.observations[0] for life in game.lives for record in life.records[:-1]])
    normalizer = algorithm.policy.inputs.scalers[0]
    assert normalizer.moments.samples == len(seen)
    np.testing.assert_allclose(normalizer.mean, seen.mean(axis=0), atol=1e-6)


def test_with_memory_a_crowd_does_not_trigger_an_update_before_a_window_is_full():
    algorithm, collector = make_learner(HYBRID, hyperparameters={"buffer_size": 100}, network=MEMORY)
    rng, ready = np.random.default_rng(0), []
    for _ in range(6):
        collector.act(random_steps(HYBRID, rng, range(200)))
        ready.append(algorithm.ready(collector.table))

    assert ready == [False] * 5 + [True]


PATHS = {
    "kernels": {},
    "towers": {"network": MEMORY},
    "autograd": {"autograd": True},
    "poca": {"trainer_type": "poca"},
}


def one_update(path, **hyperparameters):
    hyper = {"batch_size": 20, "learning_rate": 0.003, **hyperparameters}
    algorithm, collector = make_learner(HYBRID, hyperparameters=hyper, **PATHS[path])
    return algorithm, algorithm.learn(collect(collector, RandomLives(HYBRID, 1, groups=2), 30), step=0)


@pytest.mark.parametrize("path", PATHS)
def test_max_grad_norm_cuts_a_longer_gradient_to_its_length_and_leaves_a_shorter_one(path):
    free, loose, cut = (one_update(path, max_grad_norm=most)[1] for most in (None, 1e6, 0.01))

    assert cut["Policy/Gradient Norm"] == pytest.approx(0.01, rel=1e-3)
    assert loose["Policy/Gradient Norm"] == pytest.approx(free["Policy/Gradient Norm"], rel=1e-2)
    assert free["Policy/Gradient Norm"] > 0.1


@pytest.mark.parametrize("path", PATHS)
def test_target_kl_skips_the_epochs_after_the_policy_has_moved_that_far(path):
    (free, _), (loose, _), (held, metrics) = (
        one_update(path, num_epoch=10, target_kl=kl) for kl in (None, 1e6, 0.01)
    )

    assert torch.equal(loose.optimizer.values, free.optimizer.values)
    assert 1 <= metrics["Policy/Epochs"] < 10
    assert held.optimizer.steps == free.optimizer.steps * metrics["Policy/Epochs"] / 10
