"""Feature layers, spatial heads and arguments, from the embedding to each algorithm."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from sparring.algorithms.advantages import active_components
from sparring.algorithms.base import ENTROPY
from sparring.algorithms.ppo import POLICY_LOSS, VALUE_LOSS, Coefficients
from sparring.config.behavior import BehaviorSettings
from sparring.config.network import NetworkSettings
from sparring.errors import GameError
from sparring.experience.windows import Minibatch, cut_windows
from sparring.fast.actors import choose_actor
from sparring.fast.choose import build_algorithm
from sparring.nets.images import LayerEmbedding
from sparring.nets.policy import Policy
from sparring.play.collector import Collector
from sparring.spec import BehaviorSpec, Layer, Sensor
from sparring.steps import Steps

LAYERS = (Layer("side", 3), Layer("health"), Layer("type", 5))
SCREEN, PIXELS = Sensor("screen", (3, 6, 9), "int16", layers=LAYERS), 54
POINTER = BehaviorSpec((SCREEN,), branches=(PIXELS,), spatial=(0,))
# Function 0 takes nothing, 1 takes the point, and 2 the point and the switch.
CALLER = BehaviorSpec(
    (Sensor("v", (2,)), SCREEN), 1, (3, PIXELS, 2), spatial=(1,), arguments=((), (1,), (1, 2))
)
MEMORY = {"sequence_length": 4, "memory_size": 8}


def network(**more):
    return {"hidden_units": 16, "convolutions": [{"channels": 6, "size": 3}], **more}


def screens(count, rng):
    return (rng.integers(0, 8, (count, *SCREEN.shape)) * (rng.random((count, 1, 6, 9)) < 0.3)).astype(
        np.int16
    )


def collect(name, spec, memory=None, allowed=0.8, **hyperparameters):
    """An algorithm, and what its policy did in 12 exchanges of noise."""
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    hyper = {"batch_size": 16, **hyperparameters}
    settings = BehaviorSettings(
        trainer_type=name, hyperparameters=hyper, network_settings=network(memory=memory)
    )
    algorithm = build_algorithm(spec, settings, rng, device="cpu")
    collector = Collector(
        spec, choose_actor(algorithm.policy, False, rng), algorithm.policy.memory_size, record=True
    )
    for _ in range(12):
        seen = [rng.random((4, 2), np.float32), screens(4, rng)][-len(spec.sensors) :]
        masks = rng.random((4, sum(spec.branches))) < allowed
        collector.act(Steps.solo(np.arange(4), seen, rng.random(4, np.float32), np.zeros(4, np.int8), masks))
    return algorithm, collector.drain()


def evaluated(algorithm, table, window):
    """All of a table's windows, as PPO's loss reads them."""
    minibatch = Minibatch(cut_windows(table.successor, window), torch.device("cpu"))
    return algorithm.evaluate_actions(algorithm.estimate_advantages(table), minibatch)


def test_the_embedding_equals_a_loop_over_pixels_with_a_spare_row_for_unknown_categories():
    embedding, layers = LayerEmbedding(LAYERS, 4), screens(2, np.random.default_rng(0))
    embedding.place.data.normal_()
    side_rows, type_rows = embedding.table.split([4, 6])

    planes = embedding(torch.from_numpy(layers))

    for screen, y, x in np.ndindex(2, 6, 9):
        side, health, kind = layers[screen, :, y, x].tolist()
        expected = side_rows[min(side, 3)] * (side > 0) + type_rows[min(kind, 5)] * (kind > 0)
        expected += (
            torch.tensor([2 * x / 9 - 1, 2 * y / 6 - 1]) @ embedding.place * (side + health + kind > 0)
        )
        torch.testing.assert_close(planes[screen, :, y, x], expected + np.log1p(health) * embedding.slopes[0])
    assert not embedding(torch.zeros(1, 3, 6, 9, dtype=torch.int16)).any()


def test_a_unit_changes_the_logits_around_its_own_pixel_only():
    policy = Policy(POINTER, NetworkSettings(**network()))
    screen = torch.zeros(1, *SCREEN.shape, dtype=torch.int16)
    screen[0, :, 1, 7] = 2

    distribution, _ = policy([screen], torch.ones(1, PIXELS), torch.zeros(1, 0))

    y, x = np.divmod(distribution.branches[0].logits[0].nonzero()[:, 0].numpy(), 9)
    assert (set(y), set(x)) == ({0, 1, 2}, {6, 7, 8})


def test_the_mask_is_applied_before_the_softmax_and_the_entropy_takes_no_log_of_zero():
    policy = Policy(POINTER, NetworkSettings(**network()))
    policy.heads.output.bias.data += 30  # So sure of itself that most probabilities round to 0.
    screen = torch.from_numpy(screens(1, np.random.default_rng(0))).expand(200, -1, -1, -1)
    free = policy([screen], torch.ones(200, PIXELS), torch.zeros(200, 0))[0].branches[0].logits[0].double()
    own = free.argsort()[:3]  # the pixels that it likes least
    masks = torch.zeros(200, PIXELS).index_fill(1, own, 1.0)

    (head,) = policy([screen], masks, torch.zeros(200, 0))[0].branches

    expected = free[own].log_softmax(0)
    assert set(head.sample()[:, 0].tolist()) <= set(own.tolist())
    assert head.log_prob(own.expand(200, 3))[0].tolist() == pytest.approx(expected.tolist(), abs=1e-3)
    assert head.entropy()[0].item() == pytest.approx(-(expected.exp() * expected).sum().item(), abs=1e-4)
    head.entropy().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in policy.parameters())


def test_memory_has_a_say_in_where_the_policy_points():
    policy = Policy(POINTER, NetworkSettings(**network(memory=MEMORY)))
    screen = torch.from_numpy(screens(1, np.random.default_rng(0))).expand(2, -1, -1, -1)

    distribution, _ = policy([screen], torch.ones(2, PIXELS), torch.tensor([[0.0], [1.0]]).expand(2, 8))

    assert not torch.allclose(*distribution.branches[0].logits.softmax(dim=1))


def test_an_argument_counts_only_when_the_chosen_function_takes_it():
    masks = np.ones((5, sum(CALLER.branches)), bool)
    masks[3, 3 : 3 + PIXELS] = masks[4, :3] = False
    discrete = np.array([[function, 0, 0] for function in (0, 1, 2, 2, 2)])

    active = active_components(CALLER, masks, discrete)

    assert active.tolist() == [[1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 1, 1], [1, 1, 0, 1], [1, 0, 0, 0]]


def test_an_empty_mask_gives_no_policy_or_entropy_loss_but_the_value_still_learns():
    algorithm, table = collect("ppo", POINTER, allowed=0.0)

    _, terms = algorithm.loss(evaluated(algorithm, table, 1), Coefficients(1e-3, 0.2, 0.01, False))

    assert (terms[POLICY_LOSS], terms[ENTROPY]) == (0, 0)
    assert 0 < terms[VALUE_LOSS] < np.inf


def test_unused_arguments_are_left_out_of_the_loss():
    algorithm, table = collect("ppo", CALLER, allowed=1.0)
    table.discrete[:, 0] = 0

    algorithm.loss(evaluated(algorithm, table, 1), Coefficients(1e-3, 0.2, 0.01, False))[0].backward()

    moved = algorithm.policy.heads.output.bias.grad != 0
    assert moved.tolist() == [True] * (1 + 3) + [False] * (6 + 2)


@pytest.mark.parametrize("shared", [False, True])
def test_windows_give_the_log_probabilities_that_were_stored(shared):
    algorithm, table = collect("ppo", CALLER, MEMORY, shared_critic=shared)
    windows = cut_windows(table.successor, 4)

    batch = evaluated(algorithm, table, 4)

    torch.testing.assert_close(batch.log_prob, torch.from_numpy(table.log_prob[windows[windows >= 0]]))


@pytest.mark.parametrize("memory", [None, MEMORY], ids=["plain", "memory"])
@pytest.mark.parametrize(
    ("kind", "hyperparameters"), [("ppo", {}), ("poca", {}), ("sac", {"steps_per_update": 20})]
)
def test_every_algorithm_moves_every_parameter_of_a_spatial_policy(kind, hyperparameters, memory):
    algorithm, table = collect(kind, CALLER, memory, **hyperparameters)
    before = {name: parameter.clone() for name, parameter in algorithm.policy.named_parameters()}
    if algorithm.replay is not None:
        algorithm.replay.reserve()

    algorithm.learn(table, 0)

    for name, parameter in algorithm.policy.named_parameters():
        assert parameter.isfinite().all()
        assert not torch.equal(parameter, before[name]), name


def test_a_spec_is_stored_whole_and_one_from_before_layers_still_loads():
    older = {"sensors": [{"name": "v", "shape": [2], "dtype": "float32", "goal": False}], "continuous": 1}

    assert BehaviorSpec.from_dict(asdict(CALLER)) == CALLER
    assert BehaviorSpec.from_dict({**older, "branches": []}) == BehaviorSpec((Sensor("v", (2,)),), 1)
    assert not POINTER.fits(replace(POINTER, sensors=(replace(SCREEN, layers=LAYERS[::-1]),)))
    with pytest.raises(GameError, match="one choice for each pixel"):
        Policy(replace(POINTER, branches=(7,)), NetworkSettings())
