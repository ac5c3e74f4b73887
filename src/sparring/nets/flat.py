"""Adam over one flat buffer, which PyTorch and the fused kernels both update in place."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

MEAN_DECAY = 0.9
SQUARE_DECAY = 0.999
ADAM_EPSILON = 1e-8
_ALIGNMENT = 16  # floats in a cache line


class FlatAdam:
    """Makes a module's trainable parameters and their gradients views of flat buffers, in order.

    Move the module to its device first. Afterwards, change its parameters in place only.
    `torch.optim.Adam` would do the same sums, but building one imports PyTorch's compiler: seconds and
    over 100 MB.
    """

    def __init__(self, module: nn.Module) -> None:
        trained = {name: value for name, value in module.named_parameters() if value.requires_grad}
        self._spans: dict[str, tuple[int, torch.Size]] = {}
        size = 0
        for name, parameter in trained.items():
            self._spans[name] = size, parameter.shape
            size += -(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT
        device = next(module.parameters()).device
        self.values, self.gradients, self.means, self.squares = (
            torch.zeros(size, device=device) for _ in range(4)
        )
        self.steps = 0
        self._parameters = list(trained.values())
        values, gradients = self._by_name(self.values), self._by_name(self.gradients)
        for name, parameter in trained.items():
            parameter.data = values[name].copy_(parameter.data)
            parameter.grad = gradients[name]

    def descend(self, loss: Tensor, learning_rate: float) -> None:
        """Take one step down the gradient of `loss`."""
        for parameter, gradient in zip(
            self._parameters, torch.autograd.grad(loss, self._parameters, materialize_grads=True), strict=True
        ):
            cast("Tensor", parameter.grad).copy_(gradient)
        steps_before = torch.full((), float(self.steps), device=self.values.device)
        adam(
            params=[self.values],
            grads=[self.gradients],
            exp_avgs=[self.means],
            exp_avg_sqs=[self.squares],
            max_exp_avg_sqs=[],
            state_steps=[steps_before],
            fused=True,
            amsgrad=False,
            beta1=MEAN_DECAY,
            beta2=SQUARE_DECAY,
            lr=learning_rate,
            weight_decay=0.0,
            eps=ADAM_EPSILON,
            maximize=False,
        )
        self.steps += 1

    def state_dict(self) -> dict[str, Any]:
        """The moments by parameter name, so that a checkpoint does not depend on the buffer's layout."""
        return {
            "steps": self.steps,
            "means": self._by_name(self.means),
            "squares": self._by_name(self.squares),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for key, buffer in (("means", self.means), ("squares", self.squares)):
            for name, view in self._by_name(buffer).items():
                view.copy_(state[key][name])

    def _by_name(self, buffer: Tensor) -> dict[str, Tensor]:
        return {
            name: buffer[start : start + shape.numel()].view(shape)
            for name, (start, shape) in self._spans.items()
        }
