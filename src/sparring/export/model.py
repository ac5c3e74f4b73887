"""A policy as an ONNX model that Unity runs: trace it, lower the trace, check the result."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sparring.errors import ExportError
from sparring.export import unity
from sparring.export.check import check_behavior, check_format, head_values, trial_inputs
from sparring.export.graph import BATCH, Graph, Value
from sparring.export.lower import lower
from sparring.export.metadata import write_metadata
from sparring.export.trace import Recorder, Trace
from sparring.nets.policy import Policy

# Not 1, which broadcasts and squeezes as no other size does.
_TRACED_BATCHES = (2, 3)


def export_policy(policy: Policy) -> bytes:
    """The contents of a checked .onnx file. Changes neither the policy nor any global random state."""
    if policy.spec.screen is not None:
        raise ExportError("A policy that reads feature layers has no ONNX form. Use its checkpoint instead.")
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            with _DetachedCopies():
                policy = copy.deepcopy(policy)
            policy.cpu().eval()
            _check_weights(policy)
            model, heads = _build(policy)
            write_metadata(model, policy.spec)
            saved = model.SerializeToString()
            check_format(saved, policy)
            check_behavior(saved, policy, heads)
    except ExportError:
        raise
    except Exception as error:  # Users' encoders, ONNX and ONNX Runtime may raise anything.
        raise ExportError(f"Cannot export the policy: {type(error).__name__}: {error}") from error
    return saved


class _DetachedCopies(TorchFunctionMode):
    """Lets `deepcopy` copy a module that has kept a tensor from its last training step."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__:
            return args[0].detach().to("cpu", copy=True)
        return func(*args, **(kwargs or {}))


def _check_weights(policy: Policy) -> None:
    for name, parameter in policy.named_parameters():
        if not parameter.isfinite().all():
            raise ExportError(
                f"Cannot export the policy: its weights {name} are not finite. Export an earlier checkpoint."
            )


def _build(policy: Policy) -> tuple[onnx.ModelProto, dict[str, str]]:
    """The model, and what the `head_values` are called within it."""
    spec, memory_size, graph = policy.spec, policy.memory_size, Graph()
    inputs = {
        name: Value(name, (BATCH, *shape)) for name, shape in unity.input_shapes(spec, memory_size).items()
    }
    arguments = dict(inputs)
    if memory_size:
        memory = Value(graph.reshape(unity.MEMORY_IN, (BATCH, memory_size)), (BATCH, memory_size))
        # Transposed before it is sliced, or Barracuda may take the model for an older kind.
        graph.stacked[memory.name] = graph.add("Transpose", unity.MEMORY_IN, perm=[1, 0, 2])
        arguments[unity.MEMORY_IN] = memory

    values = lower(graph, arguments, *(_trace(policy, rows) for rows in _TRACED_BATCHES))

    if memory_size:
        by_agent = graph.add("Transpose", graph.stacked[values[unity.MEMORY_OUT].name], perm=[1, 0, 2])
        values[unity.MEMORY_OUT] = Value(by_agent, (BATCH, 1, memory_size))
    for name, constant in unity.constants(spec, memory_size).items():
        # Older packages look for a stored constant and newer ones run the model. This form suits both.
        values[name] = Value(graph.add("Identity", constant), constant.shape)
    outputs = {name: values.pop(name) for name in unity.output_names(spec, memory_size)}
    return graph.model(inputs, outputs), {name: value.name for name, value in values.items()}


def _trace(policy: Policy, rows: int) -> Trace:
    """One decision of `rows` agents, both sampled and deterministic."""
    arrays, allowed = trial_inputs(policy, rows, np.random.default_rng(0))
    observations = [torch.from_numpy(array) for array in arrays]
    masks, memory = torch.from_numpy(allowed), torch.zeros(rows, policy.memory_size)
    named = {unity.observation_name(index): tensor for index, tensor in enumerate(observations)}
    named |= {unity.MASKS: masks, unity.MEMORY_IN: memory}
    inputs = {name: named[name] for name in unity.input_shapes(policy.spec, policy.memory_size)}

    with Recorder(policy, inputs) as recorder:
        distribution, memory = policy(observations, masks, memory)
        results = {unity.MEMORY_OUT: memory}
        for deterministic, (continuous_name, discrete_name) in unity.ACTIONS.items():
            continuous, results[discrete_name] = distribution.choose(deterministic)
            results[continuous_name] = distribution.for_game(continuous)
    wanted = unity.output_names(policy.spec, policy.memory_size)
    outputs = {name: tensor for name, tensor in results.items() if name in wanted}
    return recorder.trace(outputs | head_values(distribution))
