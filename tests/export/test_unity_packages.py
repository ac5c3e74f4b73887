"""A run says at its start that the game's package will not be able to run the model."""

import pytest
from torch import nn
from torch.nn import functional as F

import sparring
from tests.fake_unity.client import free_ports, playing
from tests.fake_unity.scene import Brain, Scripted, Tick
from tests.fake_unity.wire import Record, floats


class Encoder(nn.Module):
    def __init__(self, shape, groups=1, channels=4, pad=(1, 1), flat_pad=()):
        super().__init__()
        self.convolution, self.pad, self.flat_pad = nn.Conv2d(4, channels, 1, groups=groups), pad, flat_pad

    def forward(self, values):
        flat = F.pad(self.convolution(values.reshape(-1, 4, 1, 1)), self.pad).flatten(1)
        return F.pad(flat, self.flat_pad) if self.flat_pad else flat


@pytest.mark.parametrize(
    ("package", "arguments", "problem"),
    [
        ("1.0.8", {}, "older format"),
        ("2.0.1", {"groups": 2, "pad": [0, 0, 0, 0, 0, 1]}, "a grouped convolution and padding"),
        (
            "2.3.0-exp.3",
            {"groups": 4, "channels": 8, "flat_pad": [1, 0]},
            "a grouped convolution and padding",
        ),
        ("2.0.1", {"groups": 4}, None),  # depthwise, and padded sideways
        ("3.0.0", {"groups": 2, "flat_pad": [1, 0]}, None),
    ],
)
def test_a_package_that_cannot_run_the_model_is_named(
    package, arguments, problem, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("sparring.engines.unity.env.EDITOR_PORT", port := free_ports())
    scene = Scripted({"A": Brain(continuous=1)}, [Tick({"A": [Record(0, floats([1, 2, 3, 4]))]})])
    encoders = {"vector": {"module": f"{__name__}:Encoder", "arguments": arguments}}
    behavior = {"max_steps": 1, "network_settings": {"hidden_units": 8, "encoders": encoders}}

    with playing(port, scene, package=package):
        result = sparring.train(None, {"default_settings": behavior}, results_dir=tmp_path, verbose=False)

    warnings = [each for each in caplog.messages if f"{package} cannot run its model" in each]
    assert [problem in each for each in warnings] == [True] * bool(problem)
    assert result.models["A"].exists()
