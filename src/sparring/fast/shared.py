"""Gradient steps whose minibatches are split among ranks. `W` counts windows and `L` steps a window.

Each step starts from rank 0's weights, and ends with the weighted sum of all gradients in rank 0's optimiser.
So the other ranks hold nothing that could drift or would have to be saved.
"""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any, Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sparring.experience.replay import Replayed
from sparring.experience.resident import Resident
from sparring.experience.samples import Coefficients, EitherSamples, GroupSamples
from sparring.fast.device import Acceleration, resident_minibatches, without_waiting
from sparring.fast.eager import Loss, reported
from sparring.fast.eager_sac import SoftBatch, SoftStep
from sparring.fast.ranks import Ranks
from sparring.nets.flat import FlatAdam
from sparring.nets.soft_critics import SoftNetworks
from sparring.ops.soft import FIGURES
from sparring.steps import Array

_NORM = FIGURES.index("Policy/Gradient Norm")


class JoinIn(NamedTuple):
    """Rank 0's order to join in with some gradient steps."""

    routine: int  # in `Ranks.routines`
    arguments: tuple[Any, ...]


class SharedDescent(Generic[EitherSamples]):
    """A `Descent` for PPO and POCA. Every rank gets the whole table, once an update."""

    def __init__(
        self,
        loss: Loss[EitherSamples],
        optimizer: FlatAdam,
        resident: Resident,
        acceleration: Acceleration,
        ranks: Ranks,
    ) -> None:
        self._loss: Loss[EitherSamples] = loss
        self._optimizer, self._resident, self._acceleration = optimizer, resident, acceleration
        self._untrained = _Untrained([optimizer.module])
        self._ranks, self._routine = ranks, len(ranks.routines)
        ranks.routines.append(self._join_in)
        optimizer.pool = ranks.add_up
        self.name = f"{acceleration.describe(ranks.device)}, as one of {ranks.size} learners"

    def __call__(
        self, samples: EitherSamples, minibatches: Array, coefficients: Coefficients
    ) -> dict[str, float]:
        if not len(minibatches):
            return {}
        order = JoinIn(self._routine, (self._untrained.news(), samples, minibatches, coefficients))
        with self._ranks.leading(order), self._optimizer.without_waiting():
            return self._descend(samples, minibatches, coefficients)

    def _join_in(self, untrained: list[Tensor], *update: Any) -> None:
        self._untrained.adopt(untrained)
        self._descend(*update)

    def _descend(
        self, samples: EitherSamples, minibatches: Array, coefficients: Coefficients
    ) -> dict[str, float]:
        ranks, history = self._ranks, []
        part, counts = _part(minibatches.shape[1], ranks.rank, ranks.size)
        active = (samples.samples if isinstance(samples, GroupSamples) else samples).active.sum(axis=1)
        real = minibatches >= 0
        for batch, of_steps, of_active in zip(
            resident_minibatches(samples, minibatches[:, part], self._resident),
            (counts * _shares(real, part)).tolist(),
            (counts * _shares(real * active[minibatches], part)).tolist(),
            strict=True,
        ):
            ranks.spread(self._optimizer.values)
            with self._acceleration.precision():
                loss, terms = self._loss(samples, batch, coefficients)
            # The policy's term is a mean over active components, and every other is a mean over steps.
            loss = of_steps * loss + (of_active - of_steps) * terms["policy"]
            self._optimizer.descend(loss, coefficients.learning_rate)
            weighted = [term * (of_active if name == "policy" else of_steps) for name, term in terms.items()]
            history.append(torch.stack(weighted).detach())
        ranks.add_up(whole := torch.stack(history))
        return {
            name: term.mean().item()
            for name, term in reported(dict(zip(terms, whole.T, strict=True))).items()
        }


class SharedSAC:
    """A `SoftDescent`. The replay stays with rank 0, which sends each rank its part of each draw."""

    def __init__(
        self, step: SoftStep, networks: SoftNetworks, acceleration: Acceleration, ranks: Ranks
    ) -> None:
        self._step, self._acceleration = step, acceleration
        self._optimizers = list(networks.optimizers.values())
        self._weights = [*(each.values for each in self._optimizers), networks.target.values]
        self._untrained = _Untrained([networks.policy, networks.critics, networks.target.network])
        self._share = 0.0  # of the current draw's steps. Each of SAC's losses is a mean over them.
        self._ranks, self._routine = ranks, len(ranks.routines)
        ranks.routines.append(self._join_in)
        for optimizer in self._optimizers:
            optimizer.pool = self._pool
        self.name = f"{acceleration.describe(ranks.device)}, as one of {ranks.size} learners"

    def __call__(self, draws: Iterable[Replayed], learning_rate: float) -> list[float]:
        size, sums = self._ranks.size, torch.zeros((), device=self._ranks.device)
        with without_waiting(self._optimizers):
            for draw in draws:
                parts = [_part_of_draw(draw, rank, size) for rank in range(size)]
                with self._ranks.leading(JoinIn(self._routine, (self._untrained.news(), learning_rate))):
                    sums = sums + self._descend(parts, learning_rate)
        return sums.tolist()

    def _join_in(self, untrained: list[Tensor], learning_rate: float) -> None:
        self._untrained.adopt(untrained)
        self._descend(None, learning_rate)

    def _descend(self, parts: list[tuple[Replayed, float]] | None, learning_rate: float) -> Tensor:
        draw, self._share = self._ranks.deal(parts)
        for weights in self._weights:
            self._ranks.spread(weights)
        with self._acceleration.precision():
            own = self._step(SoftBatch.gather(draw, self._ranks.device), learning_rate).detach()
        self._pool(figures := own.clone())
        figures[_NORM] = own[_NORM]  # That is of the summed gradient already.
        return figures

    def _pool(self, tensor: Tensor) -> None:
        self._ranks.add_up(tensor.mul_(self._share))


class _Untrained:
    """What the networks hold besides their optimisers' weights: normalisers, and frozen layers."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        self._networks = nn.ModuleList(networks)
        self._sent = False

    def news(self) -> list[Tensor]:
        """Frozen layers change only by loading, which comes before the first step, so they are sent once."""
        tensors, self._sent = self._tensors(frozen=not self._sent), True
        return [tensor.to("cpu", copy=True) for tensor in tensors]

    def adopt(self, news: list[Tensor]) -> None:
        for own, new in zip(self._tensors(frozen=True), news, strict=False):
            own.copy_(new)

    def _tensors(self, *, frozen: bool) -> list[Tensor]:
        parameters = self._networks.parameters() if frozen else ()
        return [*self._networks.buffers(), *(each for each in parameters if not each.requires_grad)]


def _part(windows: int, rank: int, size: int) -> tuple[slice, bool]:
    """A rank's windows, and whether they count. They lie side by side, as POCA's groupmates do.

    With more ranks than windows, some repeat another's for nothing, so that all make the same calls.
    """
    start, stop = windows * rank // size, windows * (rank + 1) // size
    return slice(start, max(stop, start + 1)), stop > start


def _shares(amounts: Array, part: slice) -> Array:
    """[minibatches] how much of each one's [minibatches, W, L] amounts lies in a part of its windows."""
    return amounts[:, part].sum(axis=(1, 2)) / amounts.sum(axis=(1, 2)).clip(min=1)


def _part_of_draw(draw: Replayed, rank: int, size: int) -> tuple[Replayed, float]:
    """A rank's windows with only the rows that they read, and its share of the draw's steps."""
    part, counts = _part(len(draw.windows), rank, size)
    real = draw.windows >= 0
    steps = slice(real[: part.start].sum(), real[: part.stop].sum())
    chains, windows = draw.chains[part], draw.windows[part]
    rows = np.unique(chains[chains >= 0])
    chains, windows = (np.where(each >= 0, np.searchsorted(rows, each), -1) for each in (chains, windows))
    landing = draw.landing[steps] - part.start * chains.shape[1]
    own = draw.earned[steps], draw.weight[steps], landing, draw.noise[steps]
    share = counts * len(landing) / len(draw.landing)
    return Replayed(draw.rows.map(itemgetter(rows)), chains, windows, *own), share
