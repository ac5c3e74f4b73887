"""`--learners`: gradient steps whose minibatches are split among processes, or *ranks*. Rank 0 leads.

Each step starts from rank 0's weights, and ends with the weighted sum of all gradients in rank 0's optimiser.
So the other ranks hold nothing that could drift or would have to be saved. `W` counts windows and `L` steps a window.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from sparring.algorithms.advantages import Rollout
from sparring.algorithms.base import GRADIENT_NORM, POLICY_LOSS, Metrics, mean_metrics
from sparring.algorithms.on_policy import checked_loss
from sparring.algorithms.ppo import PPO, Coefficients, reported
from sparring.algorithms.sac import SAC, ReplaySample, SACBatch
from sparring.errors import SparringError
from sparring.fast.gpu import DeviceMinibatch, DeviceOptions, OnDevice, without_waiting
from sparring.steps import Array


class LostContact(SparringError):
    """Another rank has gone, or has not answered in time."""


class Ranks:
    """One process's place in the default process group. Every rank must make the same calls in the same order."""

    def __init__(self, rank: int, size: int, device: torch.device) -> None:
        self.rank, self.size, self.device = rank, size, device
        # How to join in with each behavior's steps. Every rank builds its algorithms in the same order.
        self.routines: list[Callable[..., object]] = []
        self._turn = threading.Lock()  # With `threaded: true`, each behavior updates in a thread of its own.
        self._failure: BaseException | None = None

    def register(self, routine: Callable[..., object]) -> int:
        """Add one of the `routines`, and return its place."""
        self.routines.append(routine)
        return len(self.routines) - 1

    @contextmanager
    def leading(self, order: object) -> Iterator[None]:
        """On rank 0: tell the others what to do, and keep them for the length of the block."""
        with self._turn:
            if self._failure is not None:  # The ranks are out of step for good.
                raise self._failure
            try:
                _collective(dist.broadcast_object_list, [order], src=0)
                yield
            except BaseException as error:
                self._failure = error
                raise

    def next_order(self) -> Any:
        """On any other rank: wait for what rank 0 gives to `leading`."""
        received = [None]
        _collective(dist.broadcast_object_list, received, src=0)
        return received[0]

    def scatter(self, parts: list[Any] | None) -> Any:
        """This rank's part. Rank 0 gives one for each rank, and the others give None."""
        received = [None]
        _collective(dist.scatter_object_list, received, parts, src=0)
        return received[0]

    def broadcast(self, tensor: Tensor) -> None:
        """Overwrite the tensor with rank 0's."""
        _collective(dist.broadcast, tensor, src=0)

    def reduce(self, tensor: Tensor) -> None:
        """On rank 0, overwrite the tensor with the sum of all ranks'. Elsewhere it means nothing afterwards."""
        _collective(dist.reduce, tensor, dst=0)


def _collective(call: Callable[..., object], *arguments: Any, **options: Any) -> None:
    try:
        call(*arguments, **options)
    except RuntimeError as error:  # Gloo has no type of its own for this.
        raise LostContact(str(error).partition("\n")[0]) from error


class JoinIn(NamedTuple):
    """Rank 0's order to join in with some gradient steps."""

    routine: int  # in `Ranks.routines`
    arguments: tuple[Any, ...]


class SharedSteps(OnDevice):
    """Splits each of an algorithm's own gradient steps among the ranks.

    Every rank gets the whole of a rollout, once an update. A replay stays with rank 0, which deals out each sample.
    """

    def __init__(self, algorithm: PPO | SAC, options: DeviceOptions, threads: int, ranks: Ranks) -> None:
        # A step that waits for other processes cannot be recorded.
        super().__init__(algorithm, options._replace(recorder=None), threads)
        self.name += f", as one of {ranks.size} learners"
        self._ranks, self._routine = ranks, ranks.register(self._join_in)
        self._share = 0.0  # of the current sample's steps. Each of SAC's losses is a mean over them.
        if isinstance(algorithm, SAC):
            self._untrained = _Untrained([algorithm.policy, algorithm.critics, algorithm.target])
            for optimizer in algorithm.optimizer.values():
                optimizer.pool_gradients(self._reduce_shares)
        else:
            self._untrained = _Untrained([algorithm.optimizer.module])
            algorithm.optimizer.pool_gradients(ranks.reduce)

    def _join_in(self, untrained: list[Tensor], *arguments: Any) -> None:
        self._untrained.load(untrained)
        if isinstance(self._algorithm, SAC):
            self._step_on_sample(self._algorithm, None, *arguments)
        else:
            self._steps_on_rollout(self._algorithm, *arguments)

    def _leading(self, *arguments: Any) -> AbstractContextManager[None]:
        return self._ranks.leading(JoinIn(self._routine, (self._untrained.to_send(), *arguments)))

    def _optimize_on_rollout(
        self, ppo: PPO, rollout: Rollout, minibatches: Array, coefficients: Coefficients
    ) -> Metrics:
        if not len(minibatches):
            return {}
        with self._leading(rollout, minibatches, coefficients), ppo.optimizer.without_waiting():
            return self._steps_on_rollout(ppo, rollout, minibatches, coefficients)

    def _steps_on_rollout(
        self, ppo: PPO, rollout: Rollout, minibatches: Array, coefficients: Coefficients
    ) -> Metrics:
        ranks, history = self._ranks, []
        part, counts = _part(minibatches.shape[1], ranks.rank, ranks.size)
        columns, real = self._columns.columns(rollout), minibatches >= 0
        for plan, of_steps, of_active in zip(
            self._columns.plans(rollout, minibatches[:, part]),
            (counts * _shares(real, part)).tolist(),
            (counts * _shares(real * rollout.active.sum(axis=1)[minibatches], part)).tolist(),
            strict=True,
        ):
            ranks.broadcast(ppo.optimizer.values)
            with self._options.precision():
                batch = ppo.evaluate_actions(rollout, DeviceMinibatch(columns, *plan))
                loss, terms = checked_loss(ppo, ppo.loss(batch, coefficients))
            # The policy's term is a mean over active components, and every other is a mean over steps.
            loss = of_steps * loss + (of_active - of_steps) * terms.get(POLICY_LOSS, 0)
            ppo.optimizer.descend(
                loss, coefficients.learning_rate, max_norm=ppo.hyperparameters.max_grad_norm
            )
            weighted = [term * (of_active if tag == POLICY_LOSS else of_steps) for tag, term in terms.items()]
            history.append(
                torch.stack([torch.as_tensor(each, device=ranks.device) for each in weighted]).detach()
            )
        ranks.reduce(whole := torch.stack(history))
        return {
            tag: term.mean().item() for tag, term in reported(dict(zip(terms, whole.T, strict=True))).items()
        }

    def _optimize_on_replay(self, sac: SAC, samples: Iterable[ReplaySample], learning_rate: float) -> Metrics:
        size, history = self._ranks.size, []
        with without_waiting(sac.optimizer.values()):
            for sample in samples:
                parts = [_part_of_sample(sample, rank, size) for rank in range(size)]
                with self._leading(learning_rate):
                    history.append(self._step_on_sample(sac, parts, learning_rate))
        return mean_metrics(history)

    def _step_on_sample(
        self, sac: SAC, parts: list[tuple[ReplaySample, float]] | None, learning_rate: float
    ) -> dict[str, Tensor]:
        sample, self._share = self._ranks.scatter(parts)
        for weights in (*(each.values for each in sac.optimizer.values()), sac.target_weights.values):
            self._ranks.broadcast(weights)
        with self._options.precision():
            own = sac.gradient_step(SACBatch.gather(sample, self._ranks.device), learning_rate)
        self._reduce_shares(whole := torch.stack(list(own.values())))
        # The norm is that of the summed gradient already.
        return dict(zip(own, whole, strict=True)) | {GRADIENT_NORM: own[GRADIENT_NORM]}

    def _reduce_shares(self, tensor: Tensor) -> None:
        self._ranks.reduce(tensor.mul_(self._share))


class _Untrained:
    """What the networks hold besides their optimisers' weights: normalisers, and frozen layers."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        self._networks = nn.ModuleList(networks)
        self._sent = False

    def to_send(self) -> list[Tensor]:
        """Copies of the buffers. The first call adds the frozen layers, which change only by loading."""
        tensors, self._sent = self._tensors(frozen=not self._sent), True
        return [tensor.to("cpu", copy=True) for tensor in tensors]

    def load(self, received: list[Tensor]) -> None:
        for own, new in zip(self._tensors(frozen=True), received, strict=False):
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


def _part_of_sample(sample: ReplaySample, rank: int, size: int) -> tuple[ReplaySample, float]:
    """A rank's windows with only the rows that they read, and its share of the sample's steps."""
    part, counts = _part(len(sample.windows), rank, size)
    real = sample.windows >= 0
    steps = slice(real[: part.start].sum(), real[: part.stop].sum())
    chains, windows = sample.chains[part], sample.windows[part]
    rows = np.unique(chains[chains >= 0])
    chains, windows = (np.where(each >= 0, np.searchsorted(rows, each), -1) for each in (chains, windows))
    next_places = sample.next_places[steps] - part.start * chains.shape[1]
    own = sample.rewards[steps], sample.discounts[steps], next_places, sample.noise[steps]
    share = counts * len(next_places) / len(sample.next_places)
    return ReplaySample(sample.rows.map(itemgetter(rows)), chains, windows, *own), share
