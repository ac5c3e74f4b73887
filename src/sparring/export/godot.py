"""A policy as the ONNX model that the Godot RL Agents plugin loads, and playing with one. `N` counts agents."""

import logging
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor

from sparring.errors import CheckpointError
from sparring.export.graph import BATCH, Graph, Value
from sparring.export.lower import lower
from sparring.export.runtime import (
    OnnxPolicy,
    open_session,
    read_model,
    seed_random_nodes,
    stored_metadata,
    write_metadata,
)
from sparring.export.trace import TRACED_BATCHES, Recorder, Trace
from sparring.nets.policy import Policy
from sparring.ops.distributions import ACTION_RANGE
from sparring.spec import BehaviorSpec, Sensor, SensorKind
from sparring.steps import Actions, Array, HeadOutputs

logger = logging.getLogger(__name__)

STATE_IN, STATE_OUT, OUTPUT = "state_ins", "state_outs", "output"
_CHOSEN_LOGIT = 100.0


def beyond_the_loader(policy: Policy) -> str | None:
    """What the policy has that the plugin's loader cannot run, if anything."""
    if any(sensor.kind is not SensorKind.VECTOR for sensor in policy.spec.sensors):
        return "images"
    return "memory" if policy.memory_size else None


def warn_if_unloadable(name: str, policy: Policy) -> None:
    if policy.spec.model_format == "godot" and (part := beyond_the_loader(policy)):
        way_out = (
            "`sparring export --format gdscript` can" if part == "memory" else "Only a trainer can play it"
        )
        logger.warning(
            "%s will train, but the plugin's ONNX loader cannot run %s, so its model is in Unity's format. %s.",
            *(name, part, way_out),
        )


def godot_model(policy: Policy, *, always_samples: bool) -> bytes:
    """The loader takes the most likely action. With `always_samples`, that is a sample which the model has drawn."""
    graph = Graph()
    inputs = {name: Value(name, (BATCH, width)) for name, width in _input_widths(policy.spec).items()}
    outputs = lower(graph, inputs, *(_trace(policy, rows, always_samples) for rows in TRACED_BATCHES))
    state = {STATE_OUT: Value(graph.add("Identity", STATE_IN), (BATCH,))}
    model = graph.model(inputs | {STATE_IN: Value(STATE_IN, (BATCH,))}, outputs | state)
    write_metadata(model, policy.spec)
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def _input_widths(spec: BehaviorSpec) -> dict[str, int]:
    """A discrete observation comes as its number."""
    discrete = {leaf.name for leaf in spec.one_hots}
    return {sensor.name: 1 if sensor.name in discrete else sensor.shape[0] for sensor in spec.sensors}


def _trace(policy: Policy, rows: int, always_samples: bool) -> Trace:
    spec = policy.spec
    inputs = {name: torch.zeros(rows, width) for name, width in _input_widths(spec).items()}
    with Recorder(policy, inputs) as recorder:
        observations = [
            values if values.shape[1:] == sensor.shape else _one_hot(values, sensor.shape[0])
            for sensor, values in zip(spec.sensors, inputs.values(), strict=True)
        ]
        distribution, _ = policy(observations, torch.ones(1, sum(spec.branches)), torch.zeros(rows, 0))
        gaussian, branches, parts, first = distribution.gaussian, iter(distribution.branches), [], 0
        if gaussian is not None:
            continuous = gaussian.for_game(gaussian.sample() if always_samples else gaussian.mean)
        for leaf in spec.actions:
            if leaf.discrete:
                branch = next(branches)
                size = branch.logits.shape[1]
                parts.append(
                    _CHOSEN_LOGIT * _one_hot(branch.sample().float(), size)
                    if always_samples
                    else branch.logits
                )
                continue
            parts.append(continuous[:, first : first + len(leaf.low)])
            first += len(leaf.low)
            if (
                spec.branches
            ):  # The loader then skips as many values, where other trainers have log deviations.
                parts.append(parts[-1] * 0.0)
        output = torch.cat(parts, dim=1)
    return recorder.trace({OUTPUT: output})


def _one_hot(numbers: Tensor, size: int) -> Tensor:
    """[N, size] from [N, 1] whole numbers."""
    return ((numbers - torch.arange(size, dtype=torch.float32)).square() * -1.0 + 1.0).relu()


class GodotOnnxPolicy:
    """Reads a model's output as the plugin does: continuous values as they are, and a choice from each's logits."""

    memory_size, named = 0, True

    def __init__(self, path: Path, model: onnx.ModelProto, seed: int | np.random.Generator | None) -> None:
        if (metadata := stored_metadata(path, model)) is None or not metadata.actions:
            raise CheckpointError(
                f"{path} is a Godot model of another trainer's, and does not say what its outputs stand for. "
                "Name one that Sparring exported."
            )
        widths = {each.name: each.type.tensor_type.shape.dim[-1].dim_value for each in model.graph.input}
        widths |= {leaf.name: int(leaf.high[0]) + 1 for leaf in metadata.one_hots}
        self.spec = BehaviorSpec(
            tuple(Sensor(name, (widths.get(name, 0),)) for name in metadata.sensors),
            continuous=sum(len(leaf.low) for leaf in metadata.actions if not leaf.discrete),
            branches=tuple(int(leaf.high[0]) + 1 for leaf in metadata.actions if leaf.discrete),
            actions=metadata.actions,
            one_hots=metadata.one_hots,
            model_format="godot",
        )
        self._path, self._rng, self._widths = path, np.random.default_rng(seed), _input_widths(self.spec)
        seed_random_nodes(model.graph, self._rng)
        self._session = open_session(model.SerializeToString(), path)

    def act(
        self, observations: list[Array], masks: Array, memory: Array, *, deterministic: bool
    ) -> tuple[Actions, Array]:
        continuous, branches = self._run(observations)
        choices = [
            (each if deterministic else each + self._rng.gumbel(size=each.shape)).argmax(axis=1)
            for each in branches
        ]
        return Actions(continuous, np.array(choices, np.int64).reshape(-1, len(masks)).T), memory

    def head_outputs(self, observations: list[Array], masks: Array, memory: Array) -> HeadOutputs:
        continuous, branches = self._run(observations)
        probabilities = [np.exp(each - np.logaddexp.reduce(each, axis=1, keepdims=True)) for each in branches]
        return HeadOutputs(ACTION_RANGE * continuous, np.zeros_like(continuous), False, probabilities)

    def _run(self, observations: list[Array]) -> tuple[Array, list[Array]]:
        """[N, A] values, and each branch's [N, K] logits."""
        inputs = {STATE_IN: np.ones(len(observations[0]), np.float32)}
        for (name, width), values in zip(self._widths.items(), observations, strict=True):
            fed = values if values.shape[1] == width else values.argmax(axis=1, keepdims=True)
            inputs[name] = np.ascontiguousarray(fed, np.float32)
        try:
            (output,) = self._session.run([OUTPUT], inputs)
        except Exception as error:  # ONNX Runtime's errors have no other common base.
            raise CheckpointError(f"ONNX Runtime cannot run {self._path}: {error}") from error
        continuous, branches, first = [output[:, :0]], list[Array](), 0
        for leaf in self.spec.actions:
            size = int(leaf.high[0]) + 1 if leaf.discrete else len(leaf.low)
            (branches if leaf.discrete else continuous).append(output[:, first : first + size])
            first += size * (2 if self.spec.branches and not leaf.discrete else 1)
        return np.concatenate(continuous, axis=1).clip(-1, 1), branches


def open_model(path: Path, seed: int | np.random.Generator | None = None) -> OnnxPolicy | GodotOnnxPolicy:
    """A model in Unity's format or in the plugin's."""
    model = read_model(path)
    if any(each.name == STATE_IN for each in model.graph.input):
        return GodotOnnxPolicy(path, model, seed)
    return OnnxPolicy(path, seed, model)
