"""The passes through all that comes before a network's memory: explicit for vectors, and otherwise by PyTorch.

`N` counts rows. This part is the first, so its backward pass ends at its parameters.
"""

import numpy as np
import torch
from torch import Tensor, nn

from sparring.fast.inputs import TensorInputs, VectorInputs, is_swish_mlp
from sparring.fast.passes import Backward, Passes, chain
from sparring.nets.body import Body, SensorEncoder
from sparring.nets.custom import CustomBody
from sparring.nets.policy import Policy
from sparring.steps import Array

_IMAGES_PADDED_TO = 8  # oneDNN builds and keeps a kernel for each number of images.


class Perception:
    """A body's `perceive`, or a sensor encoder alone. It follows the weights and the normalisers as they change."""

    def __init__(self, policy: Policy, network: Body | SensorEncoder | CustomBody) -> None:
        self._policy, self._network, self._inputs = policy, network, TensorInputs(policy)
        if isinstance(network, Body):
            parts, explicit = [network.encoder, network.stack, network.hyper], is_swish_mlp(network)
        else:
            parts, explicit = [network], network.only_joins
        self._vectors = VectorInputs(policy) if explicit else None
        layers = nn.ModuleList(part for part in parts if part is not None)
        self._parameters = [each for each in layers.parameters() if each.requires_grad]

    @property
    def learns(self) -> bool:
        return bool(self._parameters)

    def __call__(self, passes: Passes, observations: list[Array]) -> tuple[Array, Backward]:
        """[N, width] features, and their backward pass."""
        if self._vectors is not None:
            values = self._vectors(observations)
            if isinstance(self._network, Body):
                return passes.stack(self._network.stack, values, to_inputs=False)
            return values, chain()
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

    @torch.no_grad()
    def forward(self, observations: list[Array], bfloat16: bool = False) -> Array:
        """The features alone."""
        if self._vectors is not None:
            return self(Passes(bfloat16=bfloat16), observations)[0]
        return self._by_pytorch(observations, bfloat16).contiguous().numpy(force=True)

    def _by_pytorch(self, observations: list[Array], bfloat16: bool) -> Tensor:
        if (
            not self._policy.body.is_builtin
        ):  # A user's gets the rows, layout and precision that autograd would give.
            return self._encode(self._policy.inputs([torch.tensor(each) for each in observations]))
        count, convolves = len(observations[0]), self._inputs.convolves
        if convolves and torch.is_grad_enabled() and count % _IMAGES_PADDED_TO:
            rows = np.arange(count + -count % _IMAGES_PADDED_TO).clip(max=count - 1)
            observations = [each[rows] for each in observations]
        # It is a setting of this thread alone. No weight is used twice, so none is cached.
        with torch.autocast("cpu", torch.bfloat16, bfloat16 and convolves, cache_enabled=False):
            return self._encode(self._inputs(observations))[:count].float()

    def _encode(self, inputs: list[Tensor]) -> Tensor:
        network = self._network
        return network.perceive(inputs) if isinstance(network, Body) else network(inputs)[0]
