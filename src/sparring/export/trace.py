"""Recording the torch calls of one eager run.

PyTorch's own tracers import its compiler, which costs seconds and over 100 MB. A function mode does not.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from sparring.errors import ExportError
from sparring.export.composites import COMPOSITES

TRACED_BATCHES = (2, 3)  # Not 1, which broadcasts and squeezes as no other size does.

# fmt: off
# Calls that ask about a tensor, or make a new one like it, without reading its values.
_QUERIES = frozenset({
    "device", "dim", "dtype", "empty_like", "full_like", "is_contiguous", "is_cuda", "is_floating_point",
    "is_nested", "len", "ndim", "ndimension", "new_empty", "new_full", "new_ones", "new_tensor", "new_zeros",
    "numel", "ones_like", "requires_grad", "shape", "size", "stride", "zeros_like",
})
# fmt: on
# Calls that read the values of their first argument only.
_LIKE_ANOTHER = frozenset({"expand_as", "reshape_as", "to", "type_as", "view_as"})
_IN_PLACE_METHODS = {"__iand__": "and_", "__ior__": "or_", "__setitem__": "setitem_"}
_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


@dataclass(frozen=True)
class Traced:
    """Stands for a tensor that depends on the inputs."""

    number: int
    shape: tuple[int, ...]
    dtype: torch.dtype


class Call(NamedTuple):
    """One call. Among its arguments, a tensor that does not depend on the inputs has become an array."""

    operator: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[Traced]
    module: str  # where it was made, for messages


class Trace(NamedTuple):
    """The calls that lead from some inputs to some outputs, in order."""

    inputs: dict[str, Traced]
    calls: list[Call]
    outputs: dict[str, Traced]


def refusal(operator: str, module: str, reason: str) -> ExportError:
    return ExportError(
        f"Cannot export the operator {operator!r} in {module}: {reason}. "
        "Build that module from the operators listed in docs/onnx.md."
    )


class Recorder(TorchFunctionMode):
    """While entered, notes every torch call that depends on `inputs`. `root` names the modules."""

    def __init__(self, root: nn.Module, inputs: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._paths = {id(module): path for path, module in root.named_modules()}
        self._traced: dict[int, Traced] = {}
        self._alive: list[Tensor] = []  # so that no id is reused
        self._calls: list[Call] = []
        self._inputs = {name: self._follow(tensor) for name, tensor in inputs.items()}

    def depends_on_inputs(self, tensor: Tensor) -> bool:
        return id(tensor) in self._traced

    def trace(self, outputs: Mapping[str, Tensor]) -> Trace:
        """What was recorded, less the calls that no output depends on."""
        traced = {name: self._traced[id(tensor)] for name, tensor in outputs.items()}
        needed, calls = set(traced.values()), []
        for call in reversed(self._calls):
            if needed.intersection(call.results):
                needed.update(_find(Traced, (call.args, call.kwargs)))
                calls.append(call)
        return Trace(self._inputs, calls[::-1], traced)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        operator, in_place = _operator(func, kwargs)
        read = _find(Tensor, args[:1] if operator in _LIKE_ANOTHER else (args, kwargs))
        if operator in _QUERIES or not any(id(tensor) in self._traced for tensor in read):
            return func(*args, **kwargs)
        keywords = {_NUMPY_KEYWORDS.get(key, key): value for key, value in kwargs.items() if key != "inplace"}
        if operator in COMPOSITES:
            return self._expand(operator, args, keywords, in_place)
        arguments = self._freeze((args, keywords))  # before the call, which may overwrite one
        result = func(*args, **kwargs)
        results = _find(Tensor, args[0] if in_place else result)
        if not results:
            raise refusal(operator, self._module(), "it hands a tensor's values to Python")
        followed = [self._follow(tensor) for tensor in results]
        self._calls.append(Call(operator, arguments[0], arguments[1], followed, self._module()))
        return result

    def _expand(self, operator: str, args: Sequence[Any], keywords: dict[str, Any], in_place: bool) -> Any:
        """Record the simpler calls that `operator` amounts to."""
        try:
            with self:
                result = COMPOSITES[operator](*args, **keywords)
        except (NotImplementedError, TypeError) as error:
            raise refusal(operator, self._module(), str(error)) from error
        if not in_place:
            return result
        self._alive.append(args[0])
        self._traced[id(args[0])] = self._traced[id(result)]
        return args[0].copy_(result)

    def _follow(self, tensor: Tensor) -> Traced:
        self._traced[id(tensor)] = Traced(len(self._alive), tuple(tensor.shape), tensor.dtype)
        self._alive.append(tensor)
        return self._traced[id(tensor)]

    def _freeze(self, argument: Any) -> Any:
        if isinstance(argument, Tensor):
            return self._traced.get(id(argument)) or argument.numpy(force=True).copy()
        if isinstance(argument, dict):
            return {key: self._freeze(item) for key, item in argument.items()}
        if isinstance(argument, list | tuple):
            items = [self._freeze(item) for item in argument]
            return items if isinstance(argument, list) else tuple(items)
        return argument

    def _module(self) -> str:
        """The innermost module that is running: its path, and the classes that lead to it."""
        running, frame = {}, inspect.currentframe()
        while frame is not None:
            if id(owner := frame.f_locals.get("self")) in self._paths:
                running[self._paths[id(owner)]] = type(owner).__name__
            frame = frame.f_back
        if not running:
            return "the action distribution"
        return f"{next(iter(running)) or 'the policy'} ({' > '.join(reversed(running.values()))})"


def _operator(func: Any, kwargs: dict[str, Any]) -> tuple[str, bool]:
    """One name for a function, its method and its in-place form, and whether this call is in place."""
    if func is Tensor.where:  # Its arguments come in another order than the function's.
        return "where_self", False
    name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
    name = _IN_PLACE_METHODS.get(name, name)
    return name.strip("_"), kwargs.get("inplace") or (name.endswith("_") and not name.endswith("__"))


def _find(kind: type, nested: Any) -> list[Any]:
    """Every instance of `kind` within nested lists, tuples and dictionaries."""
    if isinstance(nested, dict):
        nested = list(nested.values())
    if isinstance(nested, list | tuple):
        return [found for item in nested for found in _find(kind, item)]
    return [nested] if isinstance(nested, kind) else []
