"""Learning on a GPU. From an update's first gradient step to its last, the host never waits for the device."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, Generic, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from sparring.experience.groups import Company, Groups
from sparring.experience.replay import Replayed
from sparring.experience.resident import Resident
from sparring.experience.samples import Coefficients, EitherSamples, GroupSamples, Samples
from sparring.experience.windows import Minibatch
from sparring.fast.eager import Loss, reported
from sparring.fast.eager_sac import SoftBatch, SoftStep
from sparring.fast.graphs import Recorder, Repeated
from sparring.fast.products import LargeLayersInBfloat16
from sparring.nets.flat import FlatAdam
from sparring.steps import Array

_FROM_THE_TABLE = "masks", "continuous", "discrete", "log_prob", "memory"
_FROM_THE_SAMPLES = "active", "advantage", "returns", "values", "critic_memory"


class Acceleration(NamedTuple):
    """What a device's gradient steps may use."""

    recorder: Recorder | None
    bfloat16: bool

    def describe(self, device: torch.device) -> str:
        graphs = "" if self.recorder is None else " with CUDA graphs"
        return f"PyTorch on {device}{graphs}" + (", large layers in bfloat16" if self.bfloat16 else "")

    def precision(self) -> AbstractContextManager[Any]:
        return LargeLayersInBfloat16() if self.bfloat16 else nullcontext()


class DeviceDescent(Generic[EitherSamples]):
    """A `Descent` that differentiates the learner's own loss on a table that stays on the device."""

    def __init__(
        self, loss: Loss[EitherSamples], optimizer: FlatAdam, resident: Resident, acceleration: Acceleration
    ) -> None:
        self._loss: Loss[EitherSamples] = loss
        self._optimizer, self._resident, self._acceleration = optimizer, resident, acceleration
        self.name = acceleration.describe(resident.device)
        self.repeated: Repeated[list[Tensor]] = Repeated(acceleration.recorder)
        self._rates = torch.zeros(3, device=resident.device)  # A graph would keep plain numbers for good.
        self._planner = _Planner(resident.device)
        self._moves = 0
        self._terms: list[str] = []

    def __call__(
        self, samples: EitherSamples, minibatches: Array, coefficients: Coefficients
    ) -> dict[str, float]:
        if not len(minibatches):
            return {}
        columns = _held(samples, self._resident)
        if self._moves != self._resident.moves:
            self._moves = self._resident.moves
            self.repeated.forget()
        plans = self._planner.plans(samples, minibatches)
        self._rates.copy_(torch.tensor(coefficients[:3]))
        learning_rate, epsilon, beta = cast("list[float]", self._rates.unbind())
        rates = coefficients._replace(epsilon=epsilon, beta=beta)

        def step(plan: list[Tensor]) -> Tensor:
            with self._acceleration.precision():
                loss, terms = self._loss(samples, _ResidentMinibatch(columns, *plan), rates)
            self._optimizer.descend(loss, learning_rate)
            self._terms = list(terms)
            return torch.stack(list(reported(terms).values()))

        with self._optimizer.without_waiting():
            totals = cast("Tensor", sum(self.repeated(step, plan) for plan in plans))
        return dict(zip(self._terms, (totals / len(plans)).tolist(), strict=True))


class _Planner:
    """Lays out which rows each gradient step reads."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._company_shape = np.zeros(3, np.int64)  # the most rows, moments and members so far

    def plans(self, samples: Samples | GroupSamples, minibatches: Array) -> list[list[Tensor]]:
        """The indices of each minibatch, which all go to the device in one piece."""
        plans = [[windows[windows >= 0], windows[:, 0], windows >= 0] for windows in minibatches]
        if isinstance(samples, GroupSamples):
            companies = self._alike([Company.of(samples.groups, plan[0]) for plan in plans])
            plans = [[*plan, *company] for plan, company in zip(plans, companies, strict=True)]
        parts = [part.ravel() for plan in plans for part in plan]
        joined = torch.from_numpy(np.concatenate(parts)).to(self._device)
        pieces = iter(joined.split([len(part) for part in parts]))
        return [[next(pieces).view(part.shape) for part in plan] for plan in plans]

    def _alike(self, companies: list[Company]) -> list[Company]:
        """Pad them to one shape, which seldom changes. Nothing reads the padding's results."""
        shapes = np.array([(len(company.rows), *company.members.shape) for company in companies])
        self._company_shape = np.maximum(self._company_shape, shapes.max(axis=0))
        padded = []
        for company, (rows, moments, members) in zip(companies, self._company_shape - shapes, strict=True):
            absent = np.pad(company.members, ((0, moments), (0, members)), constant_values=-1)
            padded.append(company._replace(rows=np.pad(company.rows, (0, rows), "edge"), members=absent))
        return padded


class DeviceSAC:
    """A `SoftDescent` that calls the learner's own step. The replay stays on the host, which sends each draw."""

    def __init__(self, step: SoftStep, optimizers: list[FlatAdam], acceleration: Acceleration) -> None:
        self._step, self._optimizers, self._acceleration = step, optimizers, acceleration
        self._rate = optimizers[0].values.new_zeros(())
        self.name = acceleration.describe(self._rate.device)
        self.repeated: Repeated[SoftBatch] = Repeated(acceleration.recorder)

    def __call__(self, draws: Iterable[Replayed], learning_rate: float) -> list[float]:
        def step(batch: SoftBatch) -> Tensor:
            with self._acceleration.precision():
                return self._step(batch, cast("float", self._rate)).detach()

        self._rate.fill_(learning_rate)
        with without_waiting(self._optimizers):
            totals = sum(self.repeated(step, SoftBatch.gather(draw, self._rate.device)) for draw in draws)
        return cast("Tensor", totals).tolist()


class _ResidentMinibatch(Minibatch):
    """Reads columns that are on the device already. It knows them by the `id` of the host's arrays."""

    def __init__(
        self, columns: dict[int, Tensor], rows: Tensor, first_rows: Tensor, filled: Tensor, *company: Tensor
    ) -> None:
        self._columns, self._steps, self._starts, self._company = columns, rows, first_rows, company
        self.filled = filled.bool()

    def steps(self, column: Array) -> Tensor:
        return self._columns[id(column)].index_select(0, self._steps)

    def starts(self, column: Array) -> Tensor:
        return self._columns[id(column)].index_select(0, self._starts)

    def company(self, groups: Groups) -> tuple[Minibatch, Tensor, Tensor, Tensor]:
        rows, members, moment, own = self._company
        return _ResidentMinibatch(self._columns, rows, rows, self.filled), members, moment, own


@contextmanager
def without_waiting(optimizers: list[FlatAdam]) -> Iterator[None]:
    """`FlatAdam.without_waiting` for all of them."""
    with ExitStack() as stack:
        for optimizer in optimizers:
            stack.enter_context(optimizer.without_waiting())
        yield


def resident_minibatches(
    samples: Samples | GroupSamples, minibatches: Array, resident: Resident
) -> list[Minibatch]:
    """Upload the samples and the indices of [minibatches, W, L] windows, for steps that no graph records."""
    columns, plans = _held(samples, resident), _Planner(resident.device).plans(samples, minibatches)
    return [_ResidentMinibatch(columns, *plan) for plan in plans]


def _held(samples: Samples | GroupSamples, resident: Resident) -> dict[int, Tensor]:
    return {id(column): resident.hold(name, column) for name, column in _columns(samples).items()}


def _columns(samples: Samples | GroupSamples) -> dict[str, Array]:
    """What a loss may read, by the names that `Resident` holds them under."""
    if isinstance(samples, GroupSamples):
        added = {"baselines": samples.baselines, "baseline_memory": samples.baseline_memory}
        return _columns(samples.samples) | added
    table = samples.experience
    columns = {f"observations {index}": sensor for index, sensor in enumerate(table.observations)}
    columns |= {name: getattr(table, name) for name in _FROM_THE_TABLE}
    return columns | {name: getattr(samples, name) for name in _FROM_THE_SAMPLES}
