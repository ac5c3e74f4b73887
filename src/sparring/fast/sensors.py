"""From a table's observations to what the layers read, with kernels where they apply."""

import numpy as np
import torch
from torch import Tensor, nn

from sparring.fast.elementwise import scale_pixels
from sparring.fast.plain import has_images
from sparring.nets.inputs import PixelNormalizer
from sparring.nets.policy import Policy
from sparring.spec import SensorKind
from sparring.steps import Array


class TensorInputs:
    """`Inputs` for encoders that PyTorch runs on the CPU. It follows the normalisers as they change.

    A byte image is scaled in one pass, and laid out with its channels last, for which convolutions are quickest.
    """

    def __init__(self, policy: Policy) -> None:
        self._scalers = list(policy.inputs.scalers)
        self.convolves = has_images(policy)
        self._scales = [
            _pixels if sensor.kind is SensorKind.IMAGE and sensor.dtype == "uint8" else _scaled
            for sensor in policy.spec.sensors
        ]

    def __call__(self, observations: list[Array]) -> list[Tensor]:
        sensors = zip(self._scales, self._scalers, observations, strict=True)
        return [
            scale(np.require(values, requirements=["C", "W"]), scaler) for scale, scaler, values in sensors
        ]


def _scaled(values: Array, scaler: nn.Module) -> Tensor:
    tensor = torch.from_numpy(values)
    return scaler(tensor / 255 if tensor.dtype == torch.uint8 else tensor)


def _pixels(images: Array, scaler: nn.Module) -> Tensor:
    count, channels, height, width = images.shape
    if isinstance(scaler, PixelNormalizer):
        mean, std = scaler.mean.numpy().reshape(channels, -1), scaler.std.item()
    else:
        mean, std = np.zeros((channels, height * width), np.float32), 1.0
    scaled = scale_pixels(images.reshape(count, channels, -1), mean, std)
    return torch.from_numpy(scaled.reshape(count, height, width, channels)).permute(0, 3, 1, 2)
