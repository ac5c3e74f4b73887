"""The passes through all that comes before a network's memory: explicit for Swish layers, and otherwise by PyTorch.

`N` counts rows. This part is the first, so its backward pass ends at its parameters.
"""

import numpy as np
import torch
from torch import Tensor, nn

from sparring.fast.inputs import TensorInputs, VectorInputs, has_swish_stack
from sparring.fast.passes import Backward, Passes, chain
from sparring.nets.body import Body, SensorEncoder
from sparring.nets.custom import CustomBody
from sparring.nets.layers import MLP
from sparring.nets.policy import Policy
from sparring.steps import Array

_IMAGES_PADDED_TO = 8  # oneDNN builds and keeps a kernel for each number of images.


class Perception:
    """A body's `perceive`, or a sensor encoder alone. It follows the weights and the normalisers as they change."""

    def __init__(self, policy: Policy, network: Body | SensorEncoder | CustomBody) -> None:
        self._policy, self._inputs = policy, TensorInputs(policy)
        self._stack: MLP | None = None
        if isinstance(network, Body) and has_swish_stack(network):
            self._stack = network.stack
            network = network.encoder
        self._network = network  # what is left to PyTorch
        if isinstance(network, Body):
            parts, joins = [network.encoder, network.stack, network.hyper], False
        else:
            parts, joins = [network], network.only_joins
        self._vectors = VectorInputs(policy) if joins else None
        layers = nn.ModuleList(part for part in parts if part is not None)
        self._parameters = [each for each in layers.parameters() if each.requires_grad]

    @property
    def learns(self) -> bool:
        """Whether any part that PyTorch runs has weights to train."""
        return bool(self._parameters)

    def __call__(self, passes: Passes, observations: list[Array]) -> tuple[Array, Backward]:
        """[N, width] features, and their backward pass."""
        encoding, to_encoder = self._with_backward(passes, observations)
        if self._stack is None:
            return encoding, to_encoder
        features, to_encoding = passes.stack(self._stack, encoding, to_inputs=self.learns)
        return features, chain(to_encoder, to_encoding)

    @torch.no_grad()
    def forward(self, observations: list[Array], bfloat16: bool = False) -> Array:
        """The features alone."""
        if self._vectors is None:
            encoding = self._by_pytorch(observations, bfloat16).contiguous().numpy(force=True)
        else:
            encoding = self._vectors(observations)
        return encoding if self._stack is None else Passes(bfloat16=bfloat16).stack(self._stack, encoding)[0]

    def _with_backward(self, passes: Passes, observations: list[Array]) -> tuple[Array, Backward]:
        if self._vectors is not None:
            return self._vectors(observations), chain()
        with torch.enable_grad():
            outputs = self._by_pytorch(observations, passes.bfloat16)

        def backward(d_outputs: Array) -> None:
            with torch.enable_grad():  # Given a gradient to start from, autograd would import sympy.
                total = (outputs * torch.from_numpy(d_outputs)).sum()
            found = torch.autograd.grad(total, self._parameters, materialize_grads=True)
            for parameter, gradient in zip(self._parameters, found, strict=True):
                passes.views(parameter)[1][...] = gradient.numpy(force=True)

        features = np.array(outputs.numpy(force=True), order="C")
        return features, backward if outputs.requires_grad and self.learns else chain()

    def _by_pytorch(self, observations: list[Array], bfloat16: bool) -> Tensor:
        # Only the built-in convolutions have their rows padded and their precision lowered.
        if not (self._inputs.convolves and self._policy.body.is_builtin):
            return self._encode(self._inputs(observations))
        count = len(observations[0])
        if torch.is_grad_enabled() and count % _IMAGES_PADDED_TO:
            rows = np.arange(count + -count % _IMAGES_PADDED_TO).clip(max=count - 1)
            observations = [each[rows] for each in observations]
        # It is a setting of this thread alone. No weight is used twice, so none is cached.
        with torch.autocast("cpu", torch.bfloat16, bfloat16, cache_enabled=False):
            return self._encode(self._inputs(observations))[:count].float()

    def _encode(self, inputs: list[Tensor]) -> Tensor:
        network = self._network
        return network.perceive(inputs) if isinstance(network, Body) else network(inputs)[0]
