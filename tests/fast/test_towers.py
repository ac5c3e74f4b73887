import numpy as np
import pytest
import torch

from sparring.algorithms.advantages import in_parts
from sparring.algorithms.ppo import Coefficients
from sparring.experience.windows import cut_windows, shuffled_minibatches
from sparring.fast import choose
from sparring.fast.actors import FusedActor, TorchActor, choose_actor
from sparring.fast.hardware import ThreadedAccelerator
from sparring.fast.passes import processor_has_bfloat16
from sparring.fast.towers import Towers
from sparring.spec import BehaviorSpec, Sensor
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner

CAMERA = BehaviorSpec((Sensor("camera", (2, 20, 24), "uint8"),), branches=(3,))
OWN = {"encoders": {"camera": "tests.fast.test_towers:OwnEncoder"}}
MEMORY = {"memory": {"sequence_length": 5, "memory_size": 12}}
POCA = {"trainer_type": "poca"}
RATES = Coefficients(learning_rate=1e-3, epsilon=0.1, beta=0.05, clip_values=True)
needs_bfloat16 = pytest.mark.skipif(not processor_has_bfloat16(), reason="the processor has no bfloat16")


class OwnEncoder(torch.nn.Module):
    """It has a frozen layer and a weight that it never uses, and `view` needs the usual layout."""

    def __init__(self, shape):
        super().__init__()
        self.pretrained = torch.nn.Conv2d(shape[0], 2, 4, 4).requires_grad_(False)
        self.dense, self.unused = torch.nn.Linear(2 * 5 * 6, 7), torch.nn.Parameter(torch.ones(3))

    def forward(self, pixels):
        return self.dense(self.pretrained(pixels).view(len(pixels), -1)).tanh()


def stirred(spec, exchanges=40, stir=0.1, **settings):
    """An algorithm some way from the policy that gathered its rollout, and minibatches of those."""
    algorithm, collector = make_learner(spec, **settings)
    rows = collect(collector, RandomLives(spec, 0, groups=2), exchanges)
    algorithm.policy.inputs.observe(rows.observations, rows.transitions())
    rollout = algorithm.estimate_advantages(rows)
    for parameter in algorithm.optimizer.module.parameters():
        parameter.data += stir * parameter.std(correction=0).clamp(min=0.3) * torch.randn_like(parameter)
    windows = cut_windows(rows.successor, 5 if algorithm.policy.memory_size else 1)
    return (
        algorithm,
        rollout,
        lambda size: shuffled_minibatches(windows, size, 3, np.random.default_rng(0))[:5],
    )


def towers_of(algorithm, piece_size=None, bfloat16=False, threads=2):
    accelerator = Towers(algorithm, bfloat16, threads)
    for tower in accelerator.towers:
        tower.piece_size = piece_size or tower.piece_size
    return accelerator.optimize


@pytest.mark.parametrize("piece_size", [None, 11])
@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        (HYBRID, {"network": {"normalize": True}}),
        (HYBRID, {"network": MEMORY}),
        (HYBRID, {"network": MEMORY, "hyperparameters": {"shared_critic": True}}),
        (HYBRID, {"network": {"activation": "tanh"}, "hyperparameters": {"max_grad_norm": 0.05}}),
        (CAMERA, {"network": {"standardize_images": False}}),
        (CAMERA, {"network": OWN | MEMORY}),
        (CAMERA, {**POCA, "network": OWN}),
        (EVERYTHING, {"network": MEMORY}),
        (HYBRID, {**POCA, "network": {"normalize": True, "hidden_units": 18}}),
        (EVERYTHING, {**POCA, "network": MEMORY}),
    ],
)
def test_losses_gradients_and_adam_steps_equal_autograds(spec, settings, piece_size):
    (ours, rollout, batches), (theirs, _, _) = stirred(spec, **settings), stirred(spec, **settings)
    descents, felt = (towers_of(ours, piece_size), theirs.optimize), True

    for part in np.split(batches(30), [1]):
        terms, expected = (descent(rollout, part, RATES) for descent in descents)

        assert terms == pytest.approx(expected, rel=1e-3, abs=1e-5)
        for buffer in ("gradients", "means", "squares"):
            mine, reference = getattr(ours.optimizer, buffer), getattr(theirs.optimizer, buffer)
            torch.testing.assert_close(mine, reference, rtol=1e-3, atol=2e-5)
        # Where the gradient is zero but for rounding, as at a key's bias, Adam makes whole steps of the noise.
        felt &= theirs.optimizer.squares > 1e-14
        torch.testing.assert_close(
            ours.optimizer.values[felt], theirs.optimizer.values[felt], rtol=0, atol=2e-5
        )
    assert ours.optimizer.steps == theirs.optimizer.steps == 5


@pytest.mark.parametrize(
    ("spec", "settings", "method"),
    [
        (EVERYTHING, {}, "CPU kernels on several threads"),
        (HYBRID, POCA, "CPU kernels on several threads"),
        (CAMERA, {"network": OWN}, "PyTorch's encoders and CPU kernels"),
    ],
)
def test_a_table_is_valued_and_agents_act_as_by_pytorch(spec, settings, method):
    settings = settings | {"network": settings.get("network", {}) | {"precision": "float32"}}
    (ours, rollout, _), (_, expected, _) = (
        stirred(spec, autograd=each, **settings) for each in (False, True)
    )
    table, actor = rollout.experience, choose_actor(ours.policy, True, np.random.default_rng(0))
    decided, reference = (
        each(table.observations, table.masks, table.memory) for each in (actor, TorchActor(ours.policy, True))
    )

    assert (ours.method, type(actor)) == (method, FusedActor)
    np.testing.assert_allclose(rollout.values, expected.values, atol=1e-4)
    np.testing.assert_allclose(rollout.advantages, expected.advantages, atol=1e-3)
    np.testing.assert_allclose(decided.continuous, reference.continuous, atol=1e-4)
    np.testing.assert_allclose(decided.log_prob, reference.log_prob, atol=1e-4)


@needs_bfloat16
@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        (HYBRID, {"network": {"hidden_units": 256}}),
        (HYBRID, {**POCA, "network": {"hidden_units": 256}}),
        (CAMERA, {}),
    ],
)
def test_bfloat16_changes_a_gradient_but_by_little(spec, settings):
    gradients = []
    for bfloat16 in (False, True):
        algorithm, rollout, batches = stirred(spec, 100, stir=0, **settings)
        towers_of(algorithm, bfloat16=bfloat16)(rollout, batches(270)[:1], RATES)
        gradients.append(algorithm.optimizer.gradients)

    assert 0 < (gradients[1] - gradients[0]).norm() / gradients[0].norm() < 0.05


def test_the_result_does_not_depend_on_the_number_of_threads():
    weights = []
    for threads in (1, 4):
        algorithm, rollout, batches = stirred(HYBRID, **POCA, network=MEMORY)
        towers_of(algorithm, piece_size=8, threads=threads)(rollout, batches(30), RATES)
        weights.append(algorithm.optimizer.values)

    assert torch.equal(*weights)


def test_a_step_that_is_not_finite_is_skipped():
    algorithm, rollout, batches = stirred(HYBRID, network=MEMORY)
    rollout.returns[:], before = 1e38, algorithm.optimizer.values.clone()

    towers_of(algorithm)(rollout, batches(30)[:2], RATES._replace(clip_values=False))

    assert (algorithm.optimizer.skipped, algorithm.optimizer.steps) == (2, 0)
    assert torch.equal(algorithm.optimizer.values, before)


@pytest.mark.parametrize(
    ("spec", "network", "processor", "expected"),
    [
        (HYBRID, {"hidden_units": 256}, True, True),
        (CAMERA, {}, True, True),
        (HYBRID, {"hidden_units": 128}, True, False),
        (HYBRID, {"hidden_units": 256, "precision": "float32"}, True, False),
        (CAMERA, {}, False, False),
    ],
)
def test_bfloat16_needs_large_layers_the_processor_and_the_setting(
    spec, network, processor, expected, monkeypatch
):
    monkeypatch.setattr(choose, "processor_has_bfloat16", lambda: processor)

    algorithm, _ = make_learner(spec, network=network, hyperparameters={"batch_size": 1024})

    assert ("bfloat16" in algorithm.method) == expected


@pytest.mark.parametrize(("rows", "most"), [(1, 1), (3, 1), (5, 9), (100, 7), (101, 50)])
def test_a_table_in_parts_has_each_row_once_and_in_order(rows, most):
    numbers, sizes = torch.arange(rows), []

    def work(part):
        sizes.append(len(numbers[part]))
        return numbers[part]

    assert torch.equal(in_parts(work, rows, most, ThreadedAccelerator("two threads", 2)), numbers)
    assert 0 < min(sizes) <= max(sizes) <= most
