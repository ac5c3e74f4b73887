"""Learning on a GPU. From an update's first gradient step to its last, the host never waits for the device.

A gradient step is hundreds of small kernels, and a CUDA graph launches them all with one call.
"""

import logging
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from sparring.algorithms.advantages import Rollout
from sparring.algorithms.base import Metrics
from sparring.algorithms.poca import GroupRollout
from sparring.algorithms.ppo import PPO, Coefficients
from sparring.algorithms.sac import SAC, ReplaySample, SACBatch
from sparring.experience.groups import GroupBatch, Groups
from sparring.experience.table import Experience
from sparring.experience.windows import Minibatch
from sparring.fast.hardware import ThreadedAccelerator
from sparring.fast.passes import is_large
from sparring.nets.flat import FlatAdam
from sparring.steps import Array

logger = logging.getLogger(__name__)

_Inputs = TypeVar("_Inputs")  # tensors, in lists and named tuples
_WARM_UP_STEPS = 3  # as PyTorch's documentation has it
_FROM_THE_TABLE = "masks", "continuous", "discrete", "log_prob", "memory"


class GraphRecorder(Protocol):
    """Records a step on a device, so that one call repeats it."""

    def warm_up(self, step: Callable[[], Tensor]) -> Tensor:
        """Run the step, so that the libraries set up whatever it needs."""

    def record(self, step: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Without running the step, returns what repeats it, and the tensor that each repeat fills."""


class CudaRecorder:
    """Makes CUDA graphs, which can be recorded only on a stream other than the default."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)

    def warm_up(self, step: Callable[[], Tensor]) -> Tensor:
        with self._aside():
            return step()

    def record(self, step: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        try:
            return self._record(step)
        except RuntimeError:
            # A capture that breaks off leaves CUDA's random generator unusable until one has ended well.
            with suppress(RuntimeError):
                self._record(lambda: torch.zeros(1, device=self._device))
            raise

    def _record(self, step: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        graph = torch.cuda.CUDAGraph()
        # After a failure, `torch.cuda.graph` does not put the stream back. `_aside` does.
        with self._aside(), torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            result = step()
        return graph.replay, result

    @contextmanager
    def _aside(self) -> Iterator[None]:
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            yield
        usual.wait_stream(self._stream)


class _Graph(NamedTuple):
    replay: Callable[[], None]
    result: Tensor
    inputs: list[Tensor]


class GraphedStep(Generic[_Inputs]):
    """Runs a step, from a graph once it has come several times in a row with inputs of the same shapes.

    The step must not read from the device. Whatever else it uses must stay at its address, or `forget` be called.
    Without a recorder, and after a recording has failed, it is simply called.
    """

    def __init__(self, recorder: GraphRecorder | None) -> None:
        self._recorder = recorder
        self._graph: _Graph | None = None
        self._shapes: list[torch.Size] = []
        self._warmed = 0
        self.replays = 0

    def forget(self) -> None:
        self._graph, self._warmed = None, 0

    def __call__(self, step: Callable[[_Inputs], Tensor], inputs: _Inputs) -> Tensor:
        """The step's result, which the next call may overwrite."""
        if self._recorder is None:
            return step(inputs)
        tensors = _tensors(inputs)
        if (shapes := [tensor.shape for tensor in tensors]) != self._shapes:
            self._shapes = shapes
            self.forget()
        if self._warmed < _WARM_UP_STEPS:
            self._warmed += 1
            return self._recorder.warm_up(lambda: step(inputs))
        self._graph = self._graph or self._record(self._recorder, step, _cloned(inputs))
        if self._graph is None:
            return step(inputs)
        for fixed, tensor in zip(self._graph.inputs, tensors, strict=True):
            fixed.copy_(tensor)
        self._graph.replay()
        self.replays += 1
        return self._graph.result

    def _record(
        self, recorder: GraphRecorder, step: Callable[[_Inputs], Tensor], fixed: _Inputs
    ) -> _Graph | None:
        try:
            return _Graph(*recorder.record(lambda: step(fixed)), _tensors(fixed))
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            logger.warning("No CUDA graph could be made, so learning goes on more slowly: %s", reason)
            self._recorder = None
            return None


def _tensors(inputs: Any) -> list[Tensor]:
    if isinstance(inputs, Tensor):
        return [inputs]
    return [tensor for part in inputs for tensor in _tensors(part)]


def _cloned(inputs: Any) -> Any:
    if isinstance(inputs, Tensor):
        return inputs.clone()
    parts = [_cloned(part) for part in inputs]
    return parts if isinstance(inputs, list) else inputs._make(parts)


class LargeLayersInBfloat16(TorchFunctionMode):
    """Rounds large layers and convolutions, in this thread. Unlike autocast, it leaves the narrow heads alone."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        dense = function is F.linear and is_large(math.prod(args[0].shape[:-1]), *args[1].shape)
        if dense or function is F.conv2d:
            rounded = (part.bfloat16() if isinstance(part, Tensor) else part for part in args)
            return function(*rounded, **kwargs or {}).float()
        return function(*args, **kwargs or {})


class DeviceOptions(NamedTuple):
    """What a device's gradient steps may use."""

    recorder: GraphRecorder | None = None
    bfloat16: bool = False

    def describe(self, device: torch.device) -> str:
        graphs = "" if self.recorder is None else " with CUDA graphs"
        return f"PyTorch on {device}{graphs}" + (", large layers in bfloat16" if self.bfloat16 else "")

    def precision(self) -> AbstractContextManager[Any]:
        return LargeLayersInBfloat16() if self.bfloat16 else nullcontext()


class DeviceColumns:
    """A table's columns on the device that learns, each uploaded once.

    It keeps a buffer for each column's name, because a CUDA graph goes on reading the addresses it was made with.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.moves = 0  # how often a buffer has had to be replaced
        self._held: dict[str, tuple[weakref.ref[Array], Tensor]] = {}
        self._group_shape = np.zeros(3, np.int64)  # the most rows, lineups and members so far

    def hold(self, name: str, column: Array) -> Tensor:
        """The buffer, which starts with the column and may be longer. A column must not change once it is held."""
        source, buffer = self._held.get(name, (None, None))
        values = torch.from_numpy(column)
        if buffer is None or len(buffer) < len(column):
            buffer = values.new_zeros((len(column) * 5 // 4, *column.shape[1:]), device=self.device)
            self.moves += 1
        if source is None or source() is not column:
            buffer[: len(column)].copy_(values)
        self._held[name] = weakref.ref(column), buffer
        return buffer

    def observations(self, experience: Experience) -> list[Tensor]:
        """The buffer of each sensor."""
        return [
            self.hold(f"observations {index}", each) for index, each in enumerate(experience.observations)
        ]

    def columns(self, rollout: Rollout) -> dict[int, Tensor]:
        """The buffers of all that a minibatch reads, by the `id` of the host's arrays."""
        experience = rollout.experience
        named = {name: getattr(experience, name) for name in _FROM_THE_TABLE}
        named |= {name: each for name, each in vars(rollout).items() if isinstance(each, np.ndarray)}
        sensors = zip(map(id, experience.observations), self.observations(experience), strict=True)
        return dict(sensors) | {id(column): self.hold(name, column) for name, column in named.items()}

    def plans(self, rollout: Rollout, minibatches: Array) -> list[list[Tensor]]:
        """Which rows each of the [minibatches, W, L] windows reads. All go to the device in one piece."""
        plans = [[windows[windows >= 0], windows[:, 0], windows >= 0] for windows in minibatches]
        if isinstance(rollout, GroupRollout):
            batches = self._alike([GroupBatch.of(rollout.groups, plan[0]) for plan in plans])
            plans = [[*plan, *batch] for plan, batch in zip(plans, batches, strict=True)]
        parts = [part.ravel() for plan in plans for part in plan]
        joined = torch.from_numpy(np.concatenate(parts)).to(self.device)
        pieces = iter(joined.split([len(part) for part in parts]))
        return [[next(pieces).view(part.shape) for part in plan] for plan in plans]

    def _alike(self, batches: list[GroupBatch]) -> list[GroupBatch]:
        """Pad them to one shape, which seldom changes. Nothing reads the padding's results."""
        shapes = np.array([(len(batch.rows), *batch.members.shape) for batch in batches])
        self._group_shape = np.maximum(self._group_shape, shapes.max(axis=0))
        padded = []
        for batch, (rows, lineups, members) in zip(batches, self._group_shape - shapes, strict=True):
            absent = np.pad(batch.members, ((0, lineups), (0, members)), constant_values=-1)
            padded.append(batch._replace(rows=np.pad(batch.rows, (0, rows), "edge"), members=absent))
        return padded


class DeviceMinibatch(Minibatch):
    """Reads columns that are on the device already. It knows them by the `id` of the host's arrays."""

    def __init__(
        self, columns: dict[int, Tensor], rows: Tensor, first_rows: Tensor, filled: Tensor, *groups: Tensor
    ) -> None:
        self._columns, self._steps, self._starts, self._groups = columns, rows, first_rows, groups
        self.filled = filled.bool()

    def steps(self, column: Array) -> Tensor:
        return self._column(column).index_select(0, self._steps)

    def starts(self, column: Array) -> Tensor:
        return self._column(column).index_select(0, self._starts)

    def groups(self, groups: Groups) -> tuple[Minibatch, Tensor, Tensor, Tensor]:
        rows, members, lineup, own = self._groups
        return DeviceMinibatch(self._columns, rows, rows, self.filled), members, lineup, own

    def _column(self, column: Array) -> Tensor:
        held = self._columns.get(id(column))  # A subclass may read any other.
        return torch.from_numpy(column).to(self.filled.device) if held is None else held


class OnDevice(ThreadedAccelerator):
    """Repeats an algorithm's own gradient step, on a table that stays on the device or on samples of its replay."""

    def __init__(self, algorithm: PPO | SAC, options: DeviceOptions, threads: int = 1) -> None:
        super().__init__(options.describe(algorithm.device), threads)
        self._algorithm, self._options, self._columns = algorithm, options, DeviceColumns(algorithm.device)
        self.graphed_step: GraphedStep[Any] = GraphedStep(options.recorder)
        self._rates = torch.zeros(3, device=algorithm.device)  # A graph would keep plain numbers for good.
        self._moves = 0
        self._tags: list[str] = []

    def observations(self, experience: Experience) -> Sequence[Array | Tensor]:
        if self._columns.device.type == "cpu":
            return experience.observations
        return [buffer[: len(experience)] for buffer in self._columns.observations(experience)]

    def optimize(self, *arguments: Any) -> Metrics:
        if isinstance(self._algorithm, SAC):
            return self._optimize_on_replay(self._algorithm, *arguments)
        return self._optimize_on_rollout(self._algorithm, *arguments)

    def _optimize_on_rollout(
        self, ppo: PPO, rollout: Rollout, minibatches: Array, coefficients: Coefficients
    ) -> Metrics:
        if not len(minibatches):
            return {}
        columns, plans = self._columns.columns(rollout), self._columns.plans(rollout, minibatches)
        if self._moves != self._columns.moves:
            self._moves = self._columns.moves
            self.graphed_step.forget()
        self._rates.copy_(torch.tensor(coefficients[:3]))
        learning_rate, epsilon, beta = cast("list[float]", self._rates.unbind())
        on_device = coefficients._replace(learning_rate=learning_rate, epsilon=epsilon, beta=beta)

        def step(plan: list[Tensor]) -> dict[str, Tensor]:
            return ppo.gradient_step(rollout, DeviceMinibatch(columns, *plan), on_device)

        return self._repeat(step, plans, [ppo.optimizer])

    def _optimize_on_replay(self, sac: SAC, samples: Iterable[ReplaySample], learning_rate: float) -> Metrics:
        on_device = cast("float", self._rates.fill_(learning_rate)[0])
        batches = (SACBatch.gather(each, sac.device) for each in samples)
        return self._repeat(
            lambda batch: sac.gradient_step(batch, on_device), batches, sac.optimizer.values()
        )

    def _repeat(
        self,
        step: Callable[[_Inputs], dict[str, Tensor]],
        batches: Iterable[_Inputs],
        optimizers: Iterable[FlatAdam],
    ) -> Metrics:
        """Take the step on each batch. Returns the means of its metrics."""

        def stacked(batch: _Inputs) -> Tensor:
            with self._options.precision():
                metrics = step(batch)
            self._tags = list(metrics)
            return torch.stack(list(metrics.values()))

        total, count = self._rates.new_zeros(()), 0
        with without_waiting(optimizers):
            for batch in batches:
                total, count = total + self.graphed_step(stacked, batch), count + 1
        return dict(zip(self._tags, (total / count).tolist(), strict=True))


@contextmanager
def without_waiting(optimizers: Iterable[FlatAdam]) -> Iterator[None]:
    """`FlatAdam.without_waiting` for all of them."""
    with ExitStack() as stack:
        for optimizer in optimizers:
            stack.enter_context(optimizer.without_waiting())
        yield
