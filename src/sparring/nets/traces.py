"""A memory of vector sensors that has nothing to learn. `N` counts rows, and `F` the values that are observed."""

import torch
from torch import Tensor, nn

from sparring.nets.inputs import Normalizer
from sparring.nets.layers import Memory

_SUMMARIES, _MOST_LAGS = 3, 8
_PEAK_DECAY, _TOTAL_DECAY = 0.995, 0.998  # a step


class Traces(Memory):
    """Keeps summaries of the episode, and its latest observations (after Eberhard et al., 2025).

    An LSTM must learn what to keep from rewards that it cannot earn until it keeps it, and what it had in mind at a
    replayed step is out of date. These are right from the first step and for ever, so single steps can be replayed.

    The memory is a flag that the episode has begun, then slots of F values: each value's fading peak, its first
    reading and its fading total, then the last observations, oldest first. There is always room for the peak and the
    last observation, and the other slots follow in that order as far as `size` allows.
    """

    def __init__(self, inputs: int, size: int) -> None:
        nn.Module.__init__(self)
        slots = _slots(inputs, size)
        self._inputs, self._summaries = inputs, min(slots - 1, _SUMMARIES)
        self.size, self.width = 1 + slots * inputs, (1 + slots) * inputs
        self.normalizer = Normalizer(self.width)

    def step(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self.recall(features, memory), self.after(features, memory)

    def recall(self, values: Tensor, memory: Tensor) -> Tensor:
        """[N, width] all that is known at [N, F] raw observations, normalised."""
        return self.normalizer(self._known(values, memory))

    def after(self, values: Tensor, memory: Tensor) -> Tensor:
        """[N, size] the memories that follow these observations."""
        begun, count = memory[:, :1], self._inputs
        peak, first, total = (
            memory[:, 1 + min(slot, self._summaries - 1) * count :][:, :count] for slot in range(_SUMMARIES)
        )
        summaries = [
            values + _PEAK_DECAY * begun * (peak - values).relu(),
            first + (1 - begun) * values,
            _TOTAL_DECAY * total + values,
        ]
        oldest_kept = 1 + (self._summaries + 1) * count
        lags = [memory[:, oldest_kept:]] if oldest_kept < self.size else []
        return torch.cat([begun * 0.0 + 1, *summaries[: self._summaries], *lags, values], dim=1)

    def over_windows(self, features: Tensor, memory: Tensor, filled: Tensor) -> Tensor:
        windows, outputs = features.new_zeros(*filled.shape, self._inputs), []
        windows[filled] = features
        for values in windows.unbind(dim=1):
            output, memory = self.step(values, memory)
            outputs.append(output)
        return torch.stack(outputs, dim=1)[filled]

    def observe(self, values: Tensor, memory: Tensor) -> None:
        """Take played steps into the normaliser's statistics."""
        known = self._known(values, memory).numpy(force=True)
        self.normalizer.adopt(self.normalizer.moments.including(known))

    def _known(self, values: Tensor, memory: Tensor) -> Tensor:
        """The last observation comes as the change since then, which is small and needs a scale of its own."""
        last = self.size - self._inputs
        return torch.cat([values, (values - memory[:, last:]) * memory[:, :1], memory[:, 1:last]], dim=1)


def recalled_blocks(inputs: int, size: int) -> list[str]:
    """What each block of F values in the output of such `Traces` stands for."""
    slots = _slots(inputs, size)
    summaries = ["peak", "first", "total"][: slots - 1]
    return ["now", "change", *summaries, *(f"{lag} back" for lag in range(slots - len(summaries), 1, -1))]


def _slots(inputs: int, size: int) -> int:
    return min(max(size // inputs, 2), _SUMMARIES + _MOST_LAGS)
