import numpy as np
import pytest
import torch

from sparring.fast.fused_sac import FusedSAC
from sparring.spec import BehaviorSpec, Sensor
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner

CONTINUOUS = BehaviorSpec((Sensor("a", (7,)),), continuous=3)
DISCRETE = BehaviorSpec((Sensor("a", (1,)),), branches=(4, 1))
EXTRINSIC = {"extrinsic": {"gamma": 0.9, "strength": 2}}
TWO_STREAMS = EXTRINSIC | {"rnd": {"gamma": 0.5, "strength": 0.3}}


def stirred(spec, layers=2, signals=EXTRINSIC, **hyperparameters):
    """An algorithm whose networks, target and alphas all differ, with some spreads past their upper limit."""
    algorithm, collector = make_learner(
        spec,
        trainer_type="sac",
        hyperparameters={"buffer_size": 500, "tau": 0.1, **hyperparameters},
        network={"normalize": True, "num_layers": layers},
        reward_signals=signals,
    )
    rows = collect(collector, RandomLives(spec, 0), 60)
    rows.masks[::7] = False  # nothing allowed
    algorithm.policy.inputs.observe(rows.observations, rows.transitions())
    algorithm.replay.add(rows)
    for network in (algorithm.policy, algorithm.critics, algorithm.alphas, algorithm.target):
        for parameter in network.parameters():
            parameter.data += 0.15 * torch.randn_like(parameter)
    if spec.continuous:
        algorithm.policy.heads.spread.bias.data[0] = 2.0
    return algorithm


def draws(algorithm, count, size, n_step=1):
    rng, replay = np.random.default_rng(0), algorithm.replay
    return [
        algorithm.replay_sample(replay.follow(replay.sample(size, 1, rng), 1 + n_step)) for _ in range(count)
    ]


def both_descents(fused, eager):
    return FusedSAC(fused).optimize, eager.optimize


def assert_same_state(fused, eager):
    for name, mine in fused.optimizer.items():
        reference = eager.optimizer[name]
        assert (mine.steps, mine.skipped) == (reference.steps, reference.skipped)
        for buffer in ("means", "squares", "values"):
            torch.testing.assert_close(
                getattr(mine, buffer), getattr(reference, buffer), rtol=1e-3, atol=2e-5
            )
    torch.testing.assert_close(fused.target.state_dict(), eager.target.state_dict())


@pytest.mark.parametrize("spec", [HYBRID, CONTINUOUS, DISCRETE])
@pytest.mark.parametrize(
    ("layers", "signals", "size", "n_step"),
    [(2, EXTRINSIC, 32, 1), (3, TWO_STREAMS, 17, 3), (1, EXTRINSIC, 1, 2)],
)
def test_fused_metrics_gradients_adam_steps_and_target_equal_autograds(spec, layers, signals, size, n_step):
    fused, eager = stirred(spec, layers, signals), stirred(spec, layers, signals)
    descents, batches = both_descents(fused, eager), draws(fused, 8, size, n_step)

    for part in (batches[:1], batches[1:]):
        ours, theirs = (descent(part, 1e-3) for descent in descents)

        assert ours == pytest.approx(theirs, rel=1e-4, abs=1e-4)
        for mine, reference in zip(fused.flat_optimizers[:3], eager.flat_optimizers[:3], strict=True):
            torch.testing.assert_close(mine.gradients, reference.gradients, rtol=1e-3, atol=2e-5)
        assert_same_state(fused, eager)
    assert [each.steps for each in fused.flat_optimizers[:3]] == [8, 8, 8]


@pytest.mark.parametrize("reward", [np.nan, np.inf, 1e30])
def test_on_both_paths_a_bad_reward_skips_the_critics_step_and_no_other(reward):
    fused, eager = stirred(HYBRID), stirred(HYBRID)
    batches = draws(fused, 3, 16)
    batches[1].rewards[5] = reward

    for descent in both_descents(fused, eager):
        descent(batches, 1e-3)

    assert [(each.steps, each.skipped) for each in fused.flat_optimizers] == [(3, 0), (2, 1), (3, 0)]
    assert_same_state(fused, eager)


def test_the_reported_norm_is_the_policys_and_explained_variance_is_q1s_of_its_targets():
    algorithm = stirred(CONTINUOUS)
    (draw,) = draws(algorithm, 1, 32)
    rows, steps = draw.rows, draw.windows[:, 0]
    inputs = algorithm.policy.inputs([torch.from_numpy(rows.observations[0][steps])])
    q1 = algorithm.critics.q1(inputs, None, None, [torch.from_numpy(rows.continuous[steps]).tanh()])[0]
    # Targets of three times Q1 leave an error of two thirds of themselves.
    draw = draw._replace(rewards=3 * q1[:, :, 0].numpy(force=True), discounts=0 * draw.discounts)

    metrics = FusedSAC(algorithm).optimize([draw], 1e-3)

    assert metrics["Policy/Explained Variance"] == pytest.approx(1 - (2 / 3) ** 2, abs=1e-4)
    assert metrics["Policy/Gradient Norm"] == pytest.approx(
        algorithm.flat_optimizers[0].gradients.norm().item()
    )


@pytest.mark.parametrize(
    ("spec", "network", "method"),
    [
        (HYBRID, {}, "fused CPU kernels"),
        (HYBRID, {"memory": {"memory_size": 8, "sequence_length": 5}}, "PyTorch on cpu"),
        (EVERYTHING, {}, "PyTorch on cpu"),
    ],
)
def test_only_plain_networks_are_fused(spec, network, method):
    assert make_learner(spec, trainer_type="sac", network=network)[0].method.startswith(method)


def test_a_second_thread_changes_no_result(monkeypatch):
    alone, helped = stirred(HYBRID), stirred(HYBRID)
    batches = draws(alone, 5, 32)

    metrics = FusedSAC(alone).optimize(batches, 1e-3)
    monkeypatch.setattr("sparring.fast.fused_sac._WORTH_A_THREAD", 0)

    assert FusedSAC(helped).optimize(batches, 1e-3) == metrics
    assert all(
        torch.equal(a.values, b.values)
        for a, b in zip(alone.flat_optimizers, helped.flat_optimizers, strict=True)
    )
