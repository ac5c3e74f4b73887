import math

import numpy as np
import pytest
import torch
from torch import nn

from sparring.config.network import NetworkSettings
from sparring.errors import ConfigError, GameError
from sparring.nets.attention import AttentionPool, EntityEncoder
from sparring.nets.images import image_encoder
from sparring.nets.layers import HyperLayer, layer_norm
from sparring.nets.policy import Policy
from sparring.spec import BehaviorSpec, Sensor

SMALLEST = {"simple": 20, "nature_cnn": 36, "resnet": 15, "match3": 5, "fully_connected": 1}
VECTOR = BehaviorSpec((Sensor("rays", (6,)),), continuous=1)


@pytest.mark.parametrize(("kind", "side"), SMALLEST.items())
def test_each_image_encoder_takes_its_smallest_image_and_an_oblong_one(kind, side):
    for shape in ((1, side, side), (4, side + 9, side + 22)):
        assert image_encoder(Sensor("eye", shape), kind, 7)(torch.rand(2, *shape)).shape == (2, 7)


def test_an_image_that_is_too_small_names_the_sensor_and_the_encoders_that_fit():
    with pytest.raises(ConfigError, match=r"'eye' is 84 wide and 16 high.*36 pixels.*resnet or match3"):
        image_encoder(Sensor("eye", (3, 16, 84)), "nature_cnn", 8)


def test_byte_and_float_images_give_the_same_distribution():
    policy = Policy(BehaviorSpec((Sensor("eye", (3, 20, 20), "uint8"),), 2), NetworkSettings(normalize=True))
    pixels, nothing = torch.randint(256, (2, 3, 20, 20), dtype=torch.uint8), torch.zeros(2, 0)

    torch.testing.assert_close(
        *(policy([image], nothing, nothing)[0].gaussian.mean for image in (pixels, pixels / 255))
    )


def test_attention_equals_a_loop_over_heads_of_the_present_entities():
    torch.manual_seed(0)
    pool, entities = AttentionPool(8), torch.randn(1, 5, 8)
    for parameter in pool.parameters():
        nn.init.normal_(parameter)
    present = torch.tensor([[1.0, 0, 1, 1, 0]])

    rows = layer_norm(entities[present.bool()])
    heads = zip(*(layer(rows).chunk(4, dim=1) for layer in (pool.query, pool.key, pool.value)), strict=True)
    attended = torch.cat(
        [(query @ key.T / math.sqrt(8)).softmax(dim=1) @ value for query, key, value in heads], 1
    )
    expected = layer_norm(pool.output(attended) + rows).mean(dim=0)

    torch.testing.assert_close(pool(entities, present)[0], expected)


def test_entities_count_whatever_their_order_and_padding_and_an_empty_buffer_gives_zeros():
    torch.manual_seed(0)
    encoder, entities, own = EntityEncoder([3], own_width=2), torch.randn(1, 3, 3), torch.randn(1, 2)
    shuffled = torch.cat([torch.zeros(1, 4, 3), entities.flip(1)], dim=1)

    torch.testing.assert_close(encoder([shuffled], own), encoder([entities], own))
    assert not torch.allclose(encoder([entities[:, :2]], own), encoder([entities], own))
    assert not encoder([torch.zeros(1, 3, 3)], own).any()


@pytest.mark.parametrize("distinct", [2, 12])
def test_a_hyper_layer_gives_each_row_the_weights_of_its_own_goal(distinct):
    torch.manual_seed(0)
    layer, features = HyperLayer(5, 8, 3), torch.randn(12, 5)
    goals = torch.randn(distinct, 3)[torch.randperm(12) % distinct]

    together = layer(features, goals)
    alone = torch.cat([layer(features[row : row + 1], goals[row : row + 1]) for row in range(12)])

    torch.testing.assert_close(together, alone)
    gradients = (
        torch.autograd.grad(each.square().sum(), list(layer.parameters())) for each in (together, alone)
    )
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(together, layer(features, -goals))


class Unflattened(nn.Module):
    def __init__(self, shape):
        super().__init__()

    def forward(self, values):
        return values[:, :, None]


@pytest.mark.parametrize(
    ("encoders", "message"),
    [
        ({"ray": "torch.nn:Identity"}, r"'ray', which the game does not send.*'rays'"),
        ({"rays": "no_such_module:Net"}, r"Cannot import 'no_such_module:Net'"),
        ({"rays": "os:getcwd"}, r"not a subclass of torch.nn.Module"),
        ({"rays": "torch.nn:Linear"}, r"sensor 'rays' failed with TypeError"),
        ({"rays": f"{__name__}:Unflattened"}, r"returned \[2, 6, 1\]"),
    ],
)
def test_a_faulty_custom_encoder_is_refused_with_the_cause(encoders, message):
    with pytest.raises(ConfigError, match=message):
        Policy(VECTOR, NetworkSettings(encoders=encoders))


@pytest.mark.parametrize(
    "spec", [BehaviorSpec((), 1), BehaviorSpec(VECTOR.sensors), BehaviorSpec(VECTOR.sensors, 0, (0,))]
)
def test_agents_without_sensors_or_actions_are_refused(spec):
    with pytest.raises(GameError, match="Behavior Parameters"):
        Policy(spec, NetworkSettings())


@pytest.mark.parametrize(("spread", "deviation"), [(256, 1.0), (4, 0.044)])
def test_images_are_standardised_once_by_the_first_frames_and_never_scaled_above_tenfold(spread, deviation):
    policy = Policy(BehaviorSpec((Sensor("eye", (3, 20, 20), "uint8"),), 2), NetworkSettings())
    frames = np.random.default_rng(0).integers(spread, size=(600, 3, 20, 20), dtype=np.uint8)

    for rows in (np.arange(0), *np.tile(np.arange(600), 4).reshape(-1, 200)):
        policy.inputs.observe([frames], rows)
    policy.inputs.observe([frames // 2], np.arange(600))

    (seen,) = policy.inputs([torch.from_numpy(frames)])
    assert (seen.mean().item(), seen.std().item()) == pytest.approx((0, deviation), abs=0.01)
