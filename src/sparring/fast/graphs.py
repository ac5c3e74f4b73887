"""CUDA graphs: a gradient step is hundreds of small kernels, and a graph launches them all with one call."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

_Inputs = TypeVar("_Inputs")  # tensors, in lists and named tuples
_WARM_UP_STEPS = 3  # as PyTorch's documentation has it


class Recorder(Protocol):
    """Makes graphs."""

    def warm_up(self, step: Callable[[], Tensor]) -> Tensor:
        """Run the step, so that the libraries set up whatever it needs."""

    def record(self, step: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Without running the step, returns what repeats it, and the tensor that each repeat fills."""


class CudaRecorder:
    """A `Recorder`. CUDA records only on a stream other than the default."""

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


class Repeated(Generic[_Inputs]):
    """Runs a step, from a graph once it has come several times in a row with inputs of the same shapes.

    The step must not read from the device. Whatever else it uses must stay at its address, or `forget` be called.
    Without a recorder, and after a recording has failed, it is simply called.
    """

    def __init__(self, recorder: Recorder | None) -> None:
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

    def _record(self, recorder: Recorder, step: Callable[[_Inputs], Tensor], fixed: _Inputs) -> _Graph | None:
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
