"""The passes through all that comes before a network's memory: explicit where they can be, else by PyTorch.

`N` counts rows. This part is the first, so its backward pass ends at its parameters.
"""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparring.fast import image_kernels as kernels
from sparring.fast.inputs import TensorInputs, is_stock, vector_scaler
from sparring.fast.passes import Backward, Passes, chain
from sparring.nets.body import Body, SensorEncoder
from sparring.nets.policy import Policy
from sparring.spec import SensorKind
from sparring.steps import Array

_IMAGES_PADDED_TO = 8  # oneDNN builds and keeps a kernel for each number of images.
_NO_IMAGES = np.empty((0, 0, 0, 0), np.float32)


class Perception:
    """A body's `perceive`, or a sensor encoder alone. It follows the weights and the normalisers as they change."""

    def __init__(self, policy: Policy, network: Body | nn.Module) -> None:
        self._policy, self._inputs = policy, TensorInputs(policy)
        self._body = network if isinstance(network, Body) else None
        self._encoder: Any = network if self._body is None else self._body.encoder
        parts = [self._encoder, *((self._body.stack, self._body.hyper) if self._body else ())]
        layers = nn.ModuleList(part for part in parts if part is not None)
        self._parameters = [each for each in layers.parameters() if each.requires_grad]
        self._is_users = not policy.body.is_builtin
        plain = self._body is None or (self._body.activation == "swish" and self._body.hyper is None)
        self.is_explicit = plain and not self._is_users and _has_plain_sensors(policy, self._encoder)
        self._vectors = [vector_scaler(each) for each in policy.inputs.scalers]

    @property
    def learns(self) -> bool:
        return bool(self._parameters)

    def __call__(self, passes: Passes, observations: list[Array]) -> tuple[Array, Backward]:
        """[N, width] features, and their backward pass."""
        if self.is_explicit:
            return self._explicitly(passes, observations)
        with torch.enable_grad():
            outputs = self._by_pytorch(observations, passes.bfloat16)

        def backward(d_outputs: Array) -> None:
            with torch.enable_grad():  # Given a gradient to start from, autograd would import sympy.
                total = (outputs * torch.from_numpy(d_outputs)).sum()
            found = torch.autograd.grad(total, self._parameters, materialize_grads=True)
            for parameter, gradient in zip(self._parameters, found, strict=True):
                passes.views(parameter)[1][...] = gradient.numpy(force=True)

        return np.array(
            outputs.numpy(force=True), order="C"
        ), backward if outputs.requires_grad and self.learns else chain()

    @torch.no_grad()
    def forward(self, passes: Passes, observations: list[Array]) -> Array:
        """The features alone."""
        if self.is_explicit:
            return self._explicitly(passes, observations)[0]
        return self._by_pytorch(observations, passes.bfloat16).contiguous().numpy(force=True)

    def _by_pytorch(self, observations: list[Array], bfloat16: bool) -> Tensor:
        encode: Callable[[list[Tensor]], Tensor] = (
            self._body.perceive if self._body else lambda inputs: self._encoder(inputs)[0]
        )
        if self._is_users:  # It gets the rows, the layout and the precision that autograd would give it.
            return encode(self._policy.inputs([torch.tensor(each) for each in observations]))
        count, rounds = len(observations[0]), bfloat16 and self._inputs.convolves
        if self._inputs.convolves and torch.is_grad_enabled() and count % _IMAGES_PADDED_TO:
            rows = np.arange(count + -count % _IMAGES_PADDED_TO).clip(max=count - 1)
            observations = [each[rows] for each in observations]
        # It is a setting of this thread alone. No weight is used twice, so none is cached.
        with torch.autocast("cpu", torch.bfloat16, rounds, cache_enabled=False):
            return encode(self._inputs(observations))[:count].float()

    def _explicitly(self, passes: Passes, observations: list[Array]) -> tuple[Array, Backward]:
        parts: list[Array] = []
        backwards: list[Backward] = []
        for index, (values, layers) in enumerate(zip(observations, self._encoder.encoders, strict=True)):
            if isinstance(layers, nn.Sequential):
                images = self._inputs.scale(index, values).permute(0, 2, 3, 1).contiguous().numpy()
                features, backward = _see(passes, list(layers), images)
            elif all(values.shape[1:]):  # An empty sensor may have any rank.
                features, backward = self._vectors[index](values), chain()
            else:
                continue
            parts.append(features)
            backwards.append(backward)

        def to_sensors(gradient: Array) -> None:
            edges = pairwise(accumulate((part.shape[1] for part in parts), initial=0))
            for (start, stop), backward in zip(edges, backwards, strict=True):
                backward(np.ascontiguousarray(gradient[:, start:stop]))

        encoding = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        if self._body is None:
            return encoding, to_sensors
        encodes = not self._encoder.only_joins
        features, to_encoding = passes.stack(self._body.stack, encoding, to_inputs=encodes)
        return features, chain(to_sensors, to_encoding) if encodes else to_encoding


def _has_plain_sensors(policy: Policy, encoder: nn.Module) -> bool:
    """Whether each is a vector as it is, or an image under unpadded convolutions and one dense layer."""
    if not isinstance(encoder, SensorEncoder) or encoder.entities or not is_stock(encoder):
        return False
    for sensor, part in zip(policy.spec.sensors, encoder.encoders, strict=True):
        kinds = [type(layer) for layer in part.children()]
        expected = [nn.Conv2d, nn.LeakyReLU] * kinds.count(nn.Conv2d) + [nn.Flatten, nn.Linear, nn.LeakyReLU]
        if type(part) is not nn.Identity and not (sensor.kind is SensorKind.IMAGE and kinds == expected):
            return False
    return all(_is_plain(layer) for part in encoder.encoders for layer in part.modules())


def _is_plain(layer: nn.Module) -> bool:
    """Whether it computes what the kernels do."""
    if (
        not getattr(type(layer).forward, "__globals__", {}).get("__name__", "").startswith("torch.")
    ):  # It has been patched.
        return False
    if isinstance(layer, nn.Conv2d):
        square = len(set(layer.kernel_size)) == len(set(layer.stride)) == 1
        return square and (layer.padding, layer.dilation, layer.groups) == ((0, 0), (1, 1), 1)
    return not isinstance(layer, nn.LeakyReLU) or layer.negative_slope >= 0


def _see(passes: Passes, layers: list[Any], planes: Array) -> tuple[Array, Backward]:
    """An image's encoder, on [N, H, W, C] pixels."""
    *convolutions, _, dense, activation = layers
    backwards = []
    for depth, (layer, after) in enumerate(zip(convolutions[::2], convolutions[1::2], strict=True)):
        planes, backward = _convolution(passes, layer, np.float32(after.negative_slope), planes, depth > 0)
        backwards.append(backward)
    by_channel, leak = planes.transpose(0, 3, 1, 2), np.float32(activation.negative_slope)
    units, to_planes = passes.linear(dense, np.ascontiguousarray(by_channel).reshape(-1, dense.in_features))
    units = np.where(units > 0, units, units * leak)

    def from_units(d_units: Array) -> Array:
        kernels.leaky_backward(units.reshape(-1), d_units.reshape(-1), leak)
        return np.ascontiguousarray(to_planes(d_units).reshape(by_channel.shape).transpose(0, 2, 3, 1))

    return units, chain(*backwards, from_units)


def _convolution(
    passes: Passes, layer: Any, leak: np.float32, images: Array, to_inputs: bool
) -> tuple[Array, Backward]:
    (weight, d_weight), (bias, d_bias) = passes.views(layer.weight), passes.views(layer.bias)
    by_tap, window = weight.transpose(2, 3, 1, 0), (layer.kernel_size[0], layer.stride[0])
    taps = np.ascontiguousarray(by_tap).reshape(-1, len(weight))
    planes = kernels.convolve(images, taps, bias, *window, leak)

    def backward(d_planes: Array) -> Array:
        kernels.leaky_backward(planes.reshape(-1), d_planes.reshape(-1), leak)
        d_sums, d_images = d_planes.reshape(-1, len(bias)), np.zeros_like(images) if to_inputs else _NO_IMAGES
        d_taps = kernels.convolve_backward(images, taps, *window, d_sums, d_bias, d_images)
        d_weight.transpose(2, 3, 1, 0)[:] = d_taps.reshape(by_tap.shape)
        return d_images

    return planes, backward
