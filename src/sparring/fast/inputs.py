"""Which networks the kernels know, and how observations reach them."""

import inspect
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from sparring.fast.layer_kernels import average_cells, normalize, scale_pixels
from sparring.nets.boards import BoardConvolution
from sparring.nets.body import Body, SensorEncoder
from sparring.nets.cameras import CoarsePixels
from sparring.nets.custom import CustomBody
from sparring.nets.inputs import Normalizer, PixelNormalizer
from sparring.nets.policy import Policy
from sparring.spec import SensorKind
from sparring.steps import Array

_STOCK_MODULES = "sparring.nets.", "sparring.algorithms.", "torch.nn.modules."


def unknown_part(policy: Policy) -> str | None:
    """What the policy has that no kernel may touch, if anything. A user's encoder or body is left to PyTorch."""
    if policy.spec.screen is not None:
        return "feature layers"
    built_in = type(policy) is Policy and type(policy.body) is Body
    return (
        None
        if built_in and is_stock(policy, encoders_too=False)
        else "modules that are not built in, or have hooks"
    )


def own_modules(network: nn.Module) -> list[nn.Module]:
    """All its modules but a user's encoders and body, with whatever stands beside those in a sensor encoder."""
    found = [network]
    for name, child in network.named_children():
        found += [] if name == "encoder" and _holds_users(child) else own_modules(child)
    return found


def _holds_users(encoder: nn.Module) -> bool:
    return isinstance(encoder, CustomBody) or (isinstance(encoder, SensorEncoder) and encoder.has_users)


def is_stock(network: nn.Module, *, encoders_too: bool = True) -> bool:
    """Whether its modules are Sparring's or PyTorch's, without hooks and without methods of their own."""
    for module in network.modules() if encoders_too else own_modules(network):
        kind = type(module)
        hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
        patched = any(inspect.isfunction(getattr(kind, name, None)) for name in vars(module))
        if hooks or patched or not kind.__module__.startswith(_STOCK_MODULES):
            return False
    return True


def has_swish_stack(body: Body) -> bool:
    """Whether all that lies between its encoder and its memory is a stack of Swish layers."""
    return body.hyper is None and body.activation == "swish"


def is_swish_mlp(body: Body) -> bool:
    """Whether all that comes before its memory is such a stack, on the sensors' own values."""
    return body.is_mlp and body.is_builtin and has_swish_stack(body)


def has_images(policy: Policy) -> bool:
    return any(sensor.kind is SensorKind.IMAGE for sensor in policy.spec.sensors)


def convolves(policy: Policy) -> bool:
    """Whether it has images or boards."""
    return has_images(policy) or any(isinstance(each, BoardConvolution) for each in policy.modules())


def vector_scaler(scaler: nn.Module) -> Callable[[Array], Array]:
    """What one of `Inputs.scalers` does to [N, F] values. It follows a normaliser as that changes."""
    moments = (scaler.mean.numpy(), scaler.std.numpy()) if isinstance(scaler, Normalizer) else None

    def scale(values: Array) -> Array:
        values = np.ascontiguousarray(values, np.float32)  # One layout, so that each kernel is compiled once.
        return values if moments is None else normalize(values, *moments)

    return scale


class VectorInputs:
    """`Inputs` and `SensorEncoder` for a policy that reads vectors."""

    def __init__(self, policy: Policy) -> None:
        sensors = enumerate(zip(policy.spec.sensors, policy.inputs.scalers, strict=True))
        # An empty sensor may have any rank.
        self._scales = {at: vector_scaler(scaler) for at, (sensor, scaler) in sensors if all(sensor.shape)}

    def __call__(self, observations: list[Array]) -> Array:
        """[N, F] the sensors' values, normalised and joined."""
        parts = [scale(observations[index]) for index, scale in self._scales.items()]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


class TensorInputs:
    """`Inputs` for encoders that PyTorch runs on the CPU. It follows the normalisers as they change.

    A byte image is scaled in one pass, and laid out with its channels last, for which convolutions are quickest.
    But a user's module gets the layout that autograd would give it, and copies, which it may overwrite.
    """

    def __init__(self, policy: Policy) -> None:
        self._scalers = list(policy.inputs.scalers)
        self.convolves = convolves(policy)
        self._is_users = not policy.body.is_builtin
        self._scales = [
            _pixels
            if each.kind is SensorKind.IMAGE and each.dtype == "uint8" and not self._is_users
            else _scaled
            for each in policy.spec.sensors
        ]

    def __call__(self, observations: list[Array]) -> list[Tensor]:
        sensors = zip(self._scales, self._scalers, observations, strict=True)
        prepare = partial(np.array, order="C") if self._is_users else partial(np.require, requirements="CW")
        return [scale(prepare(values), scaler) for scale, scaler, values in sensors]


def _scaled(values: Array, scaler: nn.Module) -> Tensor:
    if type(scaler) is Normalizer and values.dtype == np.float32:
        return torch.from_numpy(vector_scaler(scaler)(values))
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
