"""A policy as an ONNX model that Unity runs: trace it, lower the trace, check the result."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from sparring.errors import ExportError
from sparring.export import unity
from sparring.export.godot import beyond_the_loader, godot_model
from sparring.export.graph import BATCH, Graph, Value
from sparring.export.lower import lower
from sparring.export.runtime import model_inputs, open_session, write_metadata
from sparring.export.trace import TRACED_BATCHES, Recorder, Trace
from sparring.nets.cameras import CoarsePixels
from sparring.nets.inputs import Normalizer
from sparring.nets.policy import Policy
from sparring.ops.distributions import ActionDistribution
from sparring.spec import SensorKind
from sparring.steps import Array

# Agents in each of several consecutive steps. Neither size was traced.
_CHECKED_BATCHES = (5, 5, 5, 1)
_TOLERANCE = 1e-4
# Large weights magnify rounding. To learn by how much, the policy is also run with its weights moved
# by this fraction, about 100 times float32's precision, and the model may stray as far as it does.
_JITTER = 1e-5
_JITTERED_RUNS = 3


def export_policy(policy: Policy, *, always_samples: bool = False) -> bytes:
    """The contents of a checked .onnx file, for the policy's game. Changes neither it nor any global random state.

    With `always_samples`, deterministic inference gives a sample too.
    """
    for_godot = policy.spec.model_format == "godot" and beyond_the_loader(policy) is None
    return _export(policy, for_godot, always_samples)


def unity_model(policy: Policy) -> bytes:
    """The same in Unity's format, whatever the game. That one holds memory, masks and sampling."""
    return _export(policy, for_godot=False, always_samples=False)


def _export(policy: Policy, for_godot: bool, always_samples: bool) -> bytes:
    if policy.spec.screen is not None:
        raise ExportError("A policy that reads feature layers has no ONNX form. Use its checkpoint instead.")
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            with _DetachedCopies():
                policy = copy.deepcopy(policy)
            policy.cpu().eval()
            _check_weights(policy)
            saved, heads = _build(policy, always_samples=False)
            _check_behavior(saved, policy, heads)
            if for_godot:  # It has the nodes that have just been checked.
                saved = godot_model(policy, always_samples=always_samples)
            elif always_samples:
                saved, _ = _build(policy, always_samples=True)
    except ExportError:
        raise
    except Exception as error:  # The user's modules, ONNX and ONNX Runtime may raise anything.
        problem = f"{type(error).__name__}: {error}".rstrip(". ")
        raise ExportError(f"Cannot export the policy: {problem}.") from error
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


def _build(policy: Policy, *, always_samples: bool) -> tuple[bytes, dict[str, str]]:
    """The model in Unity's format, and what the `_head_values` are called within it."""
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

    values = lower(graph, arguments, *(_trace(policy, rows) for rows in TRACED_BATCHES))

    if memory_size:
        after = values[unity.MEMORY_OUT].name
        if after in graph.stacked:
            by_agent = graph.add("Transpose", graph.stacked[after], perm=[1, 0, 2])
        else:  # It has not come from an LSTM.
            by_agent = graph.reshape(after, (BATCH, 1, memory_size))
        values[unity.MEMORY_OUT] = Value(by_agent, (BATCH, 1, memory_size))
    for sampled, likeliest in zip(unity.ACTIONS[False], unity.ACTIONS[True], strict=True):
        if always_samples and sampled in values:
            values[likeliest] = replace(values[sampled], name=graph.add("Identity", values[sampled]))
    for name, constant in unity.constants(spec, memory_size).items():
        # Older packages look for a stored constant and newer ones run the model. This form suits both.
        values[name] = Value(graph.add("Identity", constant), constant.shape)
    outputs = {name: values.pop(name) for name in unity.output_names(spec, memory_size)}
    write_metadata(model := graph.model(inputs, outputs), spec)
    check_format(saved := model.SerializeToString(), policy)
    return saved, {name: value.name for name, value in values.items()}


def _trace(policy: Policy, rows: int) -> Trace:
    """One decision of `rows` agents, both sampled and deterministic."""
    arrays, allowed = _trial_inputs(policy, rows, np.random.default_rng(0))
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
    if constant := [name for name, tensor in outputs.items() if not recorder.depends_on_inputs(tensor)]:
        raise ExportError(
            f"Cannot export the policy: its {constant[0]} do not depend on its inputs. Compute them from the "
            "observations, with PyTorch's operators."
        )
    # A head's value may be a constant, such as a fixed deviation. It then has no name in the graph.
    heads = {
        name: each for name, each in _head_values(distribution).items() if recorder.depends_on_inputs(each)
    }
    return recorder.trace(outputs | heads)


def check_format(saved: bytes, policy: Policy) -> None:
    """Refuse a model that is not valid ONNX of the version, names and operators that Unity reads."""
    onnx.checker.check_model(saved, full_check=True)
    model, layout = onnx.load_model_from_string(saved), (policy.spec, policy.memory_size)
    graph = model.graph
    facts = {
        "IR version": (model.ir_version, unity.IR_VERSION),
        "opsets": ([(opset.domain, opset.version) for opset in model.opset_import], [("", unity.OPSET)]),
        "inputs": ([value.name for value in graph.input], list(unity.input_shapes(*layout))),
        "outputs": ([value.name for value in graph.output], unity.output_names(*layout)),
        "unknown operators": (sorted({node.op_type for node in graph.node} - unity.ALLOWED_OPERATORS), []),
    }
    for fact, (found, needed) in facts.items():
        if found != needed:
            raise ExportError(f"The exported model has the {fact} {found}, but Unity needs {needed}.")


def _check_behavior(saved: bytes, policy: Policy, heads: Mapping[str, str]) -> None:
    """Refuse a model that acts unlike `policy`. `heads` says what it calls the `_head_values`."""
    # An action shows little of what led to it, so the heads' values become outputs too.
    model = onnx.load_model_from_string(saved)
    names = {value.name: value.name for value in model.graph.output} | dict(heads)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in set(heads.values()))
    session = open_session(model.SerializeToString())

    observations, masks, memory, found = _run_steps(session, names, policy)
    expected = _expected(policy, observations, masks, memory)
    slack = _rounding(policy, observations, masks, memory, expected)
    for name, values in expected.items():
        if name in found and not np.allclose(found[name], values, rtol=_TOLERANCE, atol=slack[name]):
            raise _mismatch(name, f"by up to {np.abs(found[name] - values).max():.3g}")
    for branch in range(len(policy.spec.branches)):
        logits = expected[f"logits {branch}"]
        chosen = np.take_along_axis(logits, found[unity.DETERMINISTIC_DISCRETE][:, [branch]], axis=1)
        if not np.allclose(chosen[:, 0], logits.max(axis=1), 2 * _TOLERANCE, 2 * slack[f"logits {branch}"]):
            raise _mismatch(unity.DETERMINISTIC_DISCRETE, f"in branch {branch}")
    _check_zero_input(session, names, policy)


def _head_values(distribution: ActionDistribution) -> dict[str, Tensor]:
    """The numbers that define a distribution, by the names that messages use."""
    values = {f"logits {branch}": head.logits for branch, head in enumerate(distribution.branches)}
    if distribution.gaussian is not None:
        values |= {"mean": distribution.gaussian.mean, "log_std": distribution.gaussian.log_std}
    return values


def _trial_inputs(policy: Policy, rows: int, random: np.random.Generator) -> tuple[list[Array], Array]:
    """Plausible float32 observations and masks for `rows` agents."""
    observations = []
    for sensor, scaler in zip(policy.spec.sensors, policy.inputs.scalers, strict=True):
        # Not negative, since a user's module may take the root of a distance.
        values = random.random((rows, *sensor.shape), np.float32)
        if isinstance(scaler, Normalizer) and not isinstance(scaler, CoarsePixels):
            values = scaler.mean.numpy() + scaler.std.numpy() * (values * 4 - 2)
        if sensor.kind is SensorKind.ENTITIES and values.size:
            values[:, 1:] *= random.random((rows, sensor.shape[0] - 1, 1)) < 0.5
        observations.append(values)
    masks = random.random((rows, sum(policy.spec.branches))) < 0.7
    return observations, masks.astype(np.float32)


def _run(session: Any, names: Mapping[str, str], inputs: Mapping[str, Array]) -> dict[str, Array]:
    return dict(zip(names, session.run(list(names.values()), inputs), strict=True))


def _run_steps(
    session: Any, names: Mapping[str, str], policy: Policy
) -> tuple[list[Array], Array, Array, dict[str, Array]]:
    """Run the model for some steps on its own memory. Returns its inputs and outputs, all steps joined."""
    random = np.random.default_rng(1)
    memory = np.zeros((_CHECKED_BATCHES[0], policy.memory_size), np.float32)
    given, found = [], []
    for rows in _CHECKED_BATCHES:
        observations, masks = _trial_inputs(policy, rows, random)
        given.append((*observations, masks, memory[:rows]))
        found.append(_run(session, names, model_inputs(observations, masks, memory[:rows])))
        if policy.memory_size:
            memory = found[-1][unity.MEMORY_OUT][:, 0]
    *observations, masks, memory = (np.concatenate(column) for column in zip(*given, strict=True))
    return (
        observations,
        masks,
        memory,
        {name: np.concatenate([step[name] for step in found]) for name in names},
    )


def _expected(policy: Policy, observations: Sequence[Array], masks: Array, memory: Array) -> dict[str, Array]:
    """Every float that the model should compute without noise."""
    tensors = [torch.tensor(values) for values in observations]
    distribution, after = policy(tensors, torch.tensor(masks), torch.tensor(memory))
    values = _head_values(distribution)
    if policy.spec.continuous:
        values[unity.DETERMINISTIC_CONTINUOUS] = distribution.for_game(distribution.choose(True)[0])
    if policy.memory_size:
        values[unity.MEMORY_OUT] = after.unsqueeze(1)
    return {name: tensor.numpy() for name, tensor in values.items()}


def _rounding(
    policy: Policy, observations: Sequence[Array], masks: Array, memory: Array, expected: Mapping[str, Array]
) -> dict[str, float]:
    """How far each expected value may be missed."""
    jittered, noise = copy.deepcopy(policy), torch.Generator().manual_seed(0)
    slack = dict.fromkeys(expected, _TOLERANCE)
    for _ in range(_JITTERED_RUNS):
        for parameter in jittered.parameters():
            parameter.mul_(torch.empty_like(parameter).normal_(1, _JITTER, generator=noise))
        for name, values in _expected(jittered, observations, masks, memory).items():
            slack[name] = max(slack[name], float(np.abs(values - expected[name]).max()))
    return slack


def _check_zero_input(session: Any, names: Mapping[str, str], policy: Policy) -> None:
    shapes = unity.input_shapes(policy.spec, policy.memory_size)
    found = _run(session, names, {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()})
    if not all(np.isfinite(values).all() for values in found.values()):
        raise ExportError(
            "The exported model is not finite when all inputs are zero, which is how Unity tries a model. "
            "In your encoder or body, add a small number before a division, a root or a logarithm."
        )


def _mismatch(name: str, how: str) -> ExportError:
    return ExportError(
        f"The exported model differs from the policy: in {name}, {how}. If you wrote an encoder or a body, check "
        "that it is finite and treats each agent's row alone (docs/onnx.md). Otherwise report this as a bug."
    )
