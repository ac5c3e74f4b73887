"""Adam over one flat buffer, which PyTorch and the fused kernels both update in place."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import increment_version
from torch.optim.adam import adam

MEAN_DECAY = 0.9
SQUARE_DECAY = 0.999
ADAM_EPSILON = 1e-8
_ALIGNMENT = 16  # floats in a cache line


class AdamState(NamedTuple):
    """Flat weights with their moments, for several processes to update."""

    values: Tensor
    means: Tensor
    squares: Tensor
    steps: Tensor  # []


class FlatAdam:
    """Makes a module's trainable parameters views of one flat buffer, in order.

    Move the module to its device first. Afterwards, change its parameters in place only.
    `torch.optim.Adam` would do the same sums, but building one imports PyTorch's compiler: seconds and
    over 100 MB.
    """

    def __init__(self, module: nn.Module) -> None:
        """If the module is part of another `FlatAdam`'s, both update that one's buffer."""
        trained = {name: value for name, value in module.named_parameters() if value.requires_grad}
        self._spans: dict[str, tuple[int, torch.Size]] = {}
        size = 0
        for name, parameter in trained.items():
            self._spans[name] = size, parameter.shape
            size += -(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT
        self.module, self._parameters = module, list(trained.values())
        self._joined: AdamState | None = None
        first = self._parameters[0].data
        self.values = first.as_strided((size,), (1,)) if self._is_flat(size) else first.new_zeros(size)
        self.gradients, self.means, self.squares = (first.new_zeros(size) for _ in range(3))
        self.steps = self.skipped = 0
        self._tally = first.new_zeros(2, dtype=torch.int64)  # those two, for `without_waiting`
        self._waits = True
        self._pool: Callable[[Tensor], None] | None = None
        self._gradient_views = list(self._by_name(self.gradients).values())
        for parameter, view in zip(self._parameters, self._by_name(self.values).values(), strict=True):
            parameter.data = view.copy_(parameter.data)

    def descend(self, loss: Tensor, learning_rate: float, *, max_norm: float | None = None) -> None:
        """Step down the gradient of `loss`, cut to a length of `max_norm`. One that is not finite is skipped."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        for view, gradient in zip(self._gradient_views, gradients, strict=True):
            view.copy_(gradient.detach())  # In PyTorch 2.6, the zeros of an unused weight ask for a gradient.
        if self._pool is not None:
            self._pool(self.gradients)
        if not self._waits:
            self._step_on_device(learning_rate, max_norm)
            return
        # Also infinite if a square overflows, which would stop Adam moving that weight for good.
        norm = self.gradients.norm().item()
        if not math.isfinite(norm):
            self.skipped += 1
            return
        if max_norm is not None and norm > max_norm:
            self.gradients *= max_norm / norm
        steps_before = torch.full((), float(self.steps), device=self.values.device)
        adam(
            params=[self.values if self._joined is None else self._joined.values],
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
        if self._joined is not None:
            self._joined.steps.add_(1)
            self.pull()

    def gradient_of(self, parameter: Tensor) -> Tensor:
        """The view of `gradients` that belongs to one of its parameters, for a kernel to fill."""
        pairs = zip(self._parameters, self._gradient_views, strict=True)
        return next(view for each, view in pairs if each is parameter)

    def count(self, steps: int = 0, skipped: int = 0) -> None:
        """Take note of steps that a kernel has taken on the buffers, or has skipped for not being finite."""
        self.steps += steps
        self.skipped += skipped

    def pool_gradients(self, pool: Callable[[Tensor], None]) -> None:
        """Before each step, have `pool` turn the gradients, in place, into those of all the processes that share it."""
        self._pool = pool

    @contextmanager
    def without_waiting(self) -> Iterator[None]:
        """Meanwhile `descend` reads nothing from the device, so a CUDA graph can hold it. Its rate may be a tensor."""
        self._tally.copy_(torch.tensor([self.steps, self.skipped]))
        self._waits = False
        try:
            yield
        finally:
            self._waits = True
            self.steps, self.skipped = self._tally.tolist()
            increment_version(self._parameters)  # PyTorch misses changes that are made through the buffer.

    def _step_on_device(self, learning_rate: float, max_norm: float | None) -> None:
        """Adam in arithmetic alone: a step that is not finite is multiplied by zero."""
        norm = self.gradients.norm()
        finite = norm.isfinite()
        if max_norm is not None:
            self.gradients *= torch.where(norm > max_norm, max_norm / norm, 1)
        gradients = torch.where(finite, self.gradients, 0)
        self._tally += torch.stack([finite, ~finite])
        self.means.lerp_(gradients, finite * (1 - MEAN_DECAY))
        self.squares.lerp_(gradients.square(), finite * (1 - SQUARE_DECAY))
        steps = self._tally[0].clamp(min=1)
        mean_share = -(steps * math.log(MEAN_DECAY)).expm1()  # 1 - decay ** steps
        square_share = -(steps * math.log(SQUARE_DECAY)).expm1()
        spread = (self.squares / square_share).sqrt_().add_(ADAM_EPSILON)
        self.values.addcdiv_(self.means * (finite * -learning_rate / mean_share), spread)

    def join(self, state: AdamState) -> None:
        """From now on, apply the module's gradients to `state`, and take its weights after each step."""
        self._joined, self.means, self.squares = state, state.means, state.squares
        self.pull()

    def pull(self) -> None:
        """Take the weights of the state that was joined."""
        assert self._joined is not None
        self.values.copy_(self._joined.values)
        self.steps = int(self._joined.steps)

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

    def _is_flat(self, size: int) -> bool:
        """Whether the parameters lie in one buffer already, each where this optimiser would put it."""
        first = self._parameters[0]
        room = first.untyped_storage().nbytes() // first.element_size() - first.storage_offset()
        places = (first.data_ptr() + start * first.element_size() for start, _ in self._spans.values())
        return room >= size and all(
            each.data_ptr() == place and each.is_contiguous()
            for each, place in zip(self._parameters, places, strict=True)
        )

    def _by_name(self, buffer: Tensor) -> dict[str, Tensor]:
        return {
            name: buffer[start : start + shape.numel()].view(shape)
            for name, (start, shape) in self._spans.items()
        }
