import copy

import numpy as np
import pytest
import torch

from sparring.algorithms.ppo import Coefficients
from sparring.experience.windows import cut_windows, shuffled_minibatches
from sparring.fast.actors import FusedActor, TorchActor, choose_actor
from sparring.fast.fused_ppo import FusedPPO
from sparring.fast.layer_kernels import fused_unroll, swish_with_slope
from sparring.nets.flat import FlatAdam
from sparring.nets.layers import unroll
from sparring.spec import BehaviorSpec, Sensor
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner, random_steps

CONTINUOUS = BehaviorSpec((Sensor("a", (7,)),), continuous=3)
DISCRETE = BehaviorSpec((Sensor("a", (1,)),), branches=(4,))


def stirred(spec, **settings):
    """An algorithm some way from the policy that gathered its rollout, so that every clip comes into play."""
    algorithm, collector = make_learner(spec, **settings)
    rows = collect(collector, RandomLives(spec, 0), 60)
    algorithm.policy.inputs.observe(rows.observations, rows.transitions())
    rollout = algorithm.estimate_advantages(rows)
    for parameter in algorithm.optimizer.module.parameters():
        parameter.data += 0.15 * torch.randn_like(parameter)
    return algorithm, rollout


@pytest.mark.parametrize("spec", [HYBRID, CONTINUOUS, DISCRETE])
@pytest.mark.parametrize(
    ("shared", "clip", "layers", "batch"), [(False, False, 2, 32), (True, True, 3, 17), (False, True, 1, 1)]
)
def test_fused_losses_gradients_and_adam_steps_equal_autograds(spec, shared, clip, layers, batch):
    settings = {
        "hyperparameters": {"shared_critic": shared},
        "network": {"normalize": True, "num_layers": layers},
    }
    (fused, rollout), (eager, _) = stirred(spec, **settings), stirred(spec, **settings)
    windows = cut_windows(rollout.experience.successor, 1)
    minibatches = shuffled_minibatches(windows, batch, 3, np.random.default_rng(0))[:12]
    coefficients = Coefficients(learning_rate=1e-3, epsilon=0.1, beta=0.05, clip_values=clip)
    descents = FusedPPO(fused).optimize, eager.optimize

    for part in (minibatches[:1], minibatches[1:]):
        ours, theirs = (descent(rollout, part, coefficients) for descent in descents)

        assert ours == pytest.approx(theirs, rel=1e-4, abs=1e-5)
        for buffer in ("gradients", "means", "squares", "values"):
            mine, reference = getattr(fused.optimizer, buffer), getattr(eager.optimizer, buffer)
            torch.testing.assert_close(mine, reference, rtol=1e-3, atol=1e-5)
    assert fused.optimizer.steps == eager.optimizer.steps == 12


def test_flat_adam_equals_pytorchs_adam():
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1))
    theirs = copy.deepcopy(ours)
    flat, reference = FlatAdam(ours), torch.optim.Adam(theirs.parameters(), lr=0.01)

    for inputs in torch.randn(10, 8, 3):
        flat.descend(ours(inputs).square().mean(), 0.01)
        reference.zero_grad()
        theirs(inputs).square().mean().backward()
        reference.step()

    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_swish_and_its_slope_are_accurate_over_the_whole_range():
    points = torch.cat([torch.linspace(-30, 30, 2001), torch.tensor([-1e6, -200, 200, 1e6])])[None]
    units, slope = points.numpy().copy(), np.empty(points.shape, np.float32)

    swish_with_slope(units, np.zeros(units.shape[1], np.float32), slope)

    expected = torch.nn.functional.silu(points.requires_grad_())
    np.testing.assert_allclose(units, expected.detach(), rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(slope, torch.autograd.grad(expected.sum(), points)[0], atol=1e-5)


@pytest.mark.parametrize("memory", [None, {"memory_size": 12}])
@pytest.mark.parametrize("spec", [HYBRID, CONTINUOUS, DISCRETE, EVERYTHING])
def test_the_fused_actor_decides_as_the_policy_does_also_after_an_update(spec, memory):
    network = {"normalize": True, "memory": memory, "hidden_units": 40}
    algorithm, collector = make_learner(spec, hyperparameters={"learning_rate": 0.01}, network=network)
    fused = FusedActor(algorithm.policy, True, np.random.default_rng(0))
    algorithm.learn(collect(collector, RandomLives(spec, 0), 30), step=0)
    steps = random_steps(spec, np.random.default_rng(1), range(50))
    steps.observations[-1][0] = 1e4  # far enough to be clipped
    arguments = steps.observations, steps.masks, torch.randn(50, algorithm.policy.memory_size).numpy()

    ours, theirs = fused(*arguments), TorchActor(algorithm.policy, True)(*arguments)

    for mine, reference in zip((*ours.actions, *ours[1:]), (*theirs.actions, *theirs[1:]), strict=True):
        assert mine.dtype == reference.dtype
        np.testing.assert_allclose(mine, reference, atol=1e-5)


def test_the_fused_actor_samples_the_policys_distribution_and_never_a_masked_action():
    spec = BehaviorSpec((Sensor("a", (2,)),), continuous=1, branches=(1400,))
    heads = (policy := make_learner(spec)[0].policy).heads
    choices, shares = [0, 700, 1398], torch.tensor([0.2, 0.3, 0.5])
    heads.output.bias.data[0], heads.log_std.data[0], heads.output.bias.data[1:] = 0.7, np.log(0.5), 1e4
    heads.output.bias.data[1:][choices] = shares.log()
    masks = np.zeros((4000, 1400), bool)
    masks[:, choices] = True

    actor = FusedActor(policy, False, np.random.default_rng(0))
    decisions = actor([np.zeros((4000, 2), np.float32)], masks, np.zeros((4000, 0), np.float32))

    counts = np.bincount(decisions.actions.discrete[:, 0], minlength=1400)[choices]
    assert counts.sum() == 4000
    np.testing.assert_allclose(counts / 4000, shares, atol=0.03)
    assert (decisions.continuous.mean(), decisions.continuous.std()) == pytest.approx((0.7, 0.5), abs=0.03)


@pytest.mark.parametrize(("windows", "steps", "width"), [(1, 1, 1), (3, 20, 19)])
def test_the_fused_lstm_has_pytorchs_outputs_and_gradients(windows, steps, width):
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(5, width, batch_first=True)
    inputs, memory = torch.randn(windows, steps, 5, requires_grad=True), torch.randn(windows, 2 * width)
    weights = torch.randn(windows, steps, width)

    def outputs_and_gradients(function):
        outputs = function(lstm, inputs, memory)
        return outputs, torch.autograd.grad((outputs * weights).sum(), [inputs, *lstm.parameters()])

    torch.testing.assert_close(
        outputs_and_gradients(fused_unroll), outputs_and_gradients(unroll), atol=2e-5, rtol=1e-4
    )


class Flattening(torch.nn.Flatten):
    def __init__(self, shape):
        super().__init__()


def test_each_network_gets_the_fastest_path_that_knows_it():
    custom = {"encoders": {"a": "tests.fast.test_fused:Flattening"}}
    learners = make_learner(HYBRID)[0], make_learner(EVERYTHING)[0], make_learner(HYBRID, network=custom)[0]

    actors = [type(choose_actor(algorithm.policy, False, np.random.default_rng(0))) for algorithm in learners]

    assert actors == [FusedActor] * 3
    methods = [algorithm.method.partition(",")[0] for algorithm in learners]
    assert methods == [
        "fused CPU kernels",
        "CPU kernels on several threads",
        "PyTorch's encoders and CPU kernels",
    ]
