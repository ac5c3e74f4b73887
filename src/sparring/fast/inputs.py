"""Which networks the kernels know, and how observations reach them."""

import inspect

import numpy as np
import torch
from torch import Tensor, nn

from sparring.fast.layer_kernels import average_cells, normalize, scale_pixels
from sparring.nets.boards import BoardConvolution
from sparring.nets.body import Body
from sparring.nets.cameras import CoarsePixels
from sparring.nets.inputs import Normalizer, PixelNormalizer
from sparring.nets.policy import Policy
from sparring.spec import SensorKind
from sparring.steps import Array

_STOCK_MODULES = "sparring.nets.", "sparring.algorithms.", "torch.nn.modules."


def unknown_part(policy: Policy) -> str | None:
    """What the policy has that no kernel may touch, if anything. A user's module may not bear threads or reordering."""
    if policy.spec.screen is not None:
        return "feature layers"
    built_in = type(policy) is Policy and type(policy.body) is Body and policy.body.is_builtin
    return None if built_in and is_stock(policy) else "modules that are not built in, or have hooks"


def is_stock(network: nn.Module) -> bool:
    """Whether all its modules are Sparring's or PyTorch's, without hooks and without methods of their own."""
    for module in network.modules():
        kind = type(module)
        hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
        patched = any(inspect.isfunction(getattr(kind, name, None)) for name in vars(module))
        if hooks or patched or not kind.__module__.startswith(_STOCK_MODULES):
            return False
    return True


def is_swish_mlp(body: Body) -> bool:
    """Whether all that comes before its memory is a stack of Swish layers on the sensors' own values."""
    return body.is_mlp and body.activation == "swish"


def has_images(policy: Policy) -> bool:
    return any(sensor.kind is SensorKind.IMAGE for sensor in policy.spec.sensors)


def convolves(policy: Policy) -> bool:
    """Whether it has images or boards."""
    return has_images(policy) or any(isinstance(each, BoardConvolution) for each in policy.modules())


class VectorInputs:
    """`Inputs` and `SensorEncoder` for a policy that reads vectors. It follows the normalisers as they change."""

    def __init__(self, policy: Policy) -> None:
        self._moments = [
            (scaler.mean.numpy(), scaler.std.numpy()) if isinstance(scaler, Normalizer) else None
            for scaler in policy.inputs.scalers
        ]

    def __call__(self, observations: list[Array]) -> Array:
        """[N, F] the sensors' values, normalised and joined."""
        # One layout, so that each kernel is compiled once.
        parts = [np.ascontiguousarray(values, np.float32) for values in observations]
        parts = [
            values if moments is None else normalize(values, *moments)
            for values, moments in zip(parts, self._moments, strict=True)
            if all(values.shape[1:])  # An empty sensor may have any rank.
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


class TensorInputs:
    """`Inputs` for encoders that PyTorch runs on the CPU. It follows the normalisers as they change.

    A byte image is scaled in one pass, and laid out with its channels last, for which convolutions are quickest.
    """

    def __init__(self, policy: Policy) -> None:
        self._scalers = list(policy.inputs.scalers)
        self.convolves = convolves(policy)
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
    if isinstance(scaler, CoarsePixels):
        return torch.from_numpy(
            (average_cells(images, scaler.cell) - scaler.mean.numpy()) / scaler.std.item()
        )
    count, channels, height, width = images.shape
    if isinstance(scaler, PixelNormalizer):
        mean, std = scaler.mean.numpy().reshape(channels, -1), scaler.std.item()
    else:
        mean, std = np.zeros((channels, height * width), np.float32), 1.0
    scaled = scale_pixels(images.reshape(count, channels, -1), mean, std)
    return torch.from_numpy(scaled.reshape(count, height, width, channels)).permute(0, 3, 1, 2)
