"""DSAC's kernels against its PyTorch code."""

import numpy as np
import pytest
import torch

from sparring.config.behavior import BehaviorSettings
from sparring.experience.table import Experience
from sparring.fast.actors import SharedActor, TorchActor, choose_actor
from sparring.fast.choose import build_algorithm
from sparring.fast.fused_dsac import FusedDSAC
from sparring.spec import BehaviorSpec, Board, Sensor
from sparring.steps import TERMINATED, TRUNCATED

VECTOR, CAMERA = Sensor("v", (5,)), Sensor("camera", (3, 35, 41), "uint8")
CODES = Sensor("codes", (2, 7, 6), "uint8", board=Board((2, 7, 6, 1), codes=(1, 2, 4), large=True))
FLAT_BOARD = Sensor("flat", (24,), board=Board((1, 3, 4, 2)))
MEMORY = {"memory": {"memory_size": 8, "sequence_length": 4}}
CASES = {
    "continuous": (BehaviorSpec((VECTOR,), 3), {}),
    "one branch": (BehaviorSpec((VECTOR,), 0, (4,)), {"num_layers": 1}),
    "hybrid": (BehaviorSpec((VECTOR, VECTOR), 2, (3, 2)), {"num_layers": 3}),
    "traces": (BehaviorSpec((VECTOR,), 1, (3,)), MEMORY),
    "an LSTM": (BehaviorSpec((CAMERA, Sensor("goal", (2,), goal=True)), 1, (3,)), MEMORY),
    "boards": (BehaviorSpec((CODES, VECTOR, FLAT_BOARD), 1, (3,)), {"convolve_boards": True}),
    "camera and entities": (BehaviorSpec((CAMERA, Sensor("near", (3, 2)), VECTOR), 0, (2, 3)), {}),
}


def episodes(spec, memory_size, count=3, length=110):
    rng, table = np.random.default_rng(1), Experience.blank(spec, memory_size, count * length)
    rows = np.arange(len(table))
    table.agent[:], table.age[:], table.exchange[:] = rows // length, rows % length, rows
    last = table.age == length - 1
    table.successor[~last] = rows[~last] + 1
    table.ending[last] = rng.choice([TERMINATED, TRUNCATED], count)
    for column in (*table.observations, table.reward, table.continuous, table.memory):
        column[:] = (
            rng.integers(6, size=column.shape) if column.dtype == np.uint8 else rng.normal(size=column.shape)
        )
    table.masks[:] = rng.random(table.masks.shape) < 0.7
    table.discrete[:] = rng.integers(0, spec.branches or 1, table.discrete.shape)
    return table


def trained(spec, network, autograd):
    settings = BehaviorSettings.model_validate(
        {
            "trainer_type": "dsac",
            "hyperparameters": {"batch_size": 16, "buffer_init_steps": 1000, "buffer_size": 2000},
            "network_settings": {"hidden_units": 16, "normalize": True, **network},
        }
    )
    torch.manual_seed(0)
    dsac = build_algorithm(spec, settings, np.random.default_rng(0), device="cpu", autograd=autograd)
    for critic in (*dsac.critics, *dsac.targets):  # Untrained ones would think all actions equal.
        critic.heads.weight.data *= 30
    dsac.replay.allocate()
    dsac.train_on(episodes(spec, dsac.policy.memory_size), 0)
    return dsac, dsac.replay_updates(4, 0)


@pytest.mark.parametrize("case", CASES)
def test_the_kernels_take_the_steps_that_autograd_takes(case):
    (fused, metrics), (plain, expected) = (trained(*CASES[case], autograd) for autograd in (False, True))

    assert isinstance(fused.accelerator, FusedDSAC)
    assert not isinstance(plain.accelerator, FusedDSAC)
    assert metrics == pytest.approx(expected, rel=1e-3, abs=1e-4)
    for name, optimizer in plain.optimizer.items():
        size = optimizer.gradients.abs().max().item()
        assert size > 0
        torch.testing.assert_close(
            fused.optimizer[name].gradients, optimizer.gradients, rtol=0, atol=2e-3 * size
        )
        assert (fused.optimizer[name].values - optimizer.values).abs().mean() < 1e-5


@pytest.mark.parametrize("case", ["continuous", "hybrid", "boards"])
def test_the_fused_actor_decides_as_the_policy_does_while_that_learns(case):
    dsac, _ = trained(*CASES[case], autograd=False)
    actor, table = choose_actor(dsac.policy, True, np.random.default_rng(0)), episodes(CASES[case][0], 0)
    dsac.train_on(table, 0)
    dsac.replay_updates(4, 0)

    ours, theirs = (
        each(table.observations, table.masks, table.memory) for each in (actor, TorchActor(dsac.policy, True))
    )

    assert isinstance(actor, SharedActor)
    np.testing.assert_allclose(ours.actions.continuous, theirs.actions.continuous, atol=1e-5)
    np.testing.assert_allclose(ours.log_prob, theirs.log_prob, atol=1e-4)


def test_a_camera_is_averaged_as_the_policy_averages_it():
    dsac, _ = trained(*CASES["camera and entities"], autograd=False)
    observations = episodes(dsac.policy.spec, 0).observations

    fused = dsac.accelerator.inputs(dsac.policy, observations)

    assert fused[0].shape[1:] == (3, 17, 20)
    torch.testing.assert_close(fused, dsac.policy.inputs([torch.from_numpy(each) for each in observations]))
