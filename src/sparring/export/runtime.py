"""Playing with an ONNX model, ours or Unity's, without torch. `N` counts agents.

Our models name their sensors and actions in one JSON object among their metadata, which Unity does not read.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from pydantic import BaseModel

from sparring.errors import CheckpointError
from sparring.export import unity
from sparring.spec import BehaviorSpec, Leaf, Sensor
from sparring.steps import Actions, Array, HeadOutputs

_RANDOM_OPERATORS = ("Multinomial", "RandomNormalLike")
_SEED_LIMIT = 2**24  # ONNX keeps a seed in a float32.

_FATAL_ONLY = 4  # Errors still arrive as exceptions.

METADATA_KEY = "sparring"
METADATA_VERSION = 1


class OnnxPolicy:
    """A model in ML-Agents' format 3. The same `seed` gives the same samples."""

    def __init__(
        self, path: Path, seed: int | np.random.Generator | None = None, model: onnx.ModelProto | None = None
    ) -> None:
        """`model` is the file's content, if that has been read."""
        self._path = path
        self._model = model = model or read_model(path)
        constants = _constants(model.graph)
        _check_version(path, constants)
        spec, self.memory_size = _describe(path, model.graph, constants)
        named = _read_metadata(path, model, spec)
        self.spec = named or spec
        self.named = named is not None  # Otherwise its sensors are called as its inputs are.
        self._outputs = {output.name for output in model.graph.output}
        seed_random_nodes(model.graph, seed)
        self._session = open_session(model.SerializeToString(), path)

    def act(
        self, observations: list[Array], masks: Array, memory: Array, *, deterministic: bool
    ) -> tuple[Actions, Array]:
        """The actions that Unity would take, and the next memory.

        Args:
            observations: one [N, *shape] array a sensor; an image as bytes or as floats.
            masks: [N, sum of branches], true where allowed.
            memory: [N, memory size], zeros at the start of an episode.
        """
        rows = len(observations[0])
        continuous, discrete = unity.ACTIONS[deterministic]
        results: dict[str, Array] = {
            continuous: np.empty((rows, self.spec.continuous), np.float32),
            discrete: np.empty((rows, len(self.spec.branches)), np.int64),
            unity.MEMORY_OUT: np.empty((rows, 1, self.memory_size), np.float32),
        }
        if wanted := [name for name, result in results.items() if result.size]:
            results.update(
                zip(wanted, self._run(wanted, model_inputs(observations, masks, memory)), strict=True)
            )
        return Actions(results[continuous], results[discrete]), results[unity.MEMORY_OUT][:, 0]

    def head_outputs(self, observations: list[Array], masks: Array, memory: Array) -> HeadOutputs:
        """The distribution that `act` samples from. Later samples are not affected."""
        session, names, squashed = self._head_session
        values = session.run(names, model_inputs(observations, masks, memory))
        nothing = np.empty((len(masks), 0), np.float32)
        mean, std, *logits = values if self.spec.continuous else (nothing, nothing, *values)
        probabilities = [np.exp(each - np.logaddexp.reduce(each, axis=1, keepdims=True)) for each in logits]
        return HeadOutputs(mean, np.broadcast_to(std, mean.shape), squashed, probabilities)

    @cached_property
    def _head_session(self) -> tuple[Any, list[str], bool]:
        """A session whose outputs are the inputs of the sampling nodes, their names, and whether it squashes."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        gaussians = list(_gaussians(model.graph))
        logits = [node.input[0] for node in model.graph.node if node.op_type == "Multinomial"]
        if (len(gaussians), len(logits)) != (bool(self.spec.continuous), len(self.spec.branches)):
            raise CheckpointError(
                f"{self._path} gives no probabilities: it does not sample its actions as the models of "
                "Sparring and ML-Agents do. Load its checkpoint instead."
            )
        names = [name for mean, std, _ in gaussians for name in (mean, std)] + logits
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in set(names) - self._outputs)
        return open_session(model.SerializeToString()), names, any(squashed for *_, squashed in gaussians)

    def _run(self, outputs: list[str], inputs: dict[str, Array]) -> list[Array]:
        if missing := set(outputs).intersection(unity.ACTIONS[True]) - self._outputs:
            raise CheckpointError(
                f"{self._path} cannot act deterministically: it has no output {min(missing)}, as models "
                "from older ML-Agents releases do not. Let it sample, or export it again from its checkpoint."
            )
        try:
            return self._session.run(outputs, inputs)
        except Exception as error:
            raise CheckpointError(f"ONNX Runtime cannot run {self._path}: {error}") from error


def read_model(path: Path) -> onnx.ModelProto:
    not_onnx = f"{path} is not an ONNX model, or is cut short. Name the .onnx file that training wrote."
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise CheckpointError(f"Cannot read the model {path}: {error.strerror}. Check the path.") from error
    except DecodeError as error:
        raise CheckpointError(not_onnx) from error
    if not model.graph.node:
        raise CheckpointError(not_onnx)
    tensors = [*model.graph.initializer, *(field.t for node in model.graph.node for field in node.attribute)]
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors):
        raise CheckpointError(
            f"{path} keeps its weights as external data, in a separate file. Save it as one file: "
            "onnx.save(onnx.load(path), path)."
        )
    return model


def _constants(graph: onnx.GraphProto) -> dict[str, list[int]]:
    """The outputs that describe the model. Exporters store them in three ways."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            stored[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Identity" and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
    names = stored.keys() & {unity.VERSION, unity.CONTINUOUS_SIZE, unity.BRANCH_SIZES}
    return {name: numpy_helper.to_array(stored[name]).astype(int).ravel().tolist() for name in names}


def _check_version(path: Path, constants: dict[str, list[int]]) -> None:
    if not constants.get(unity.VERSION):
        raise CheckpointError(
            f"{path} is not an ML-Agents model: it has no {unity.VERSION}. "
            "Name a model that Sparring or mlagents-learn exported."
        )
    if (version := constants[unity.VERSION][0]) != unity.FORMAT_VERSION:
        remedy = (
            "Sparring can use neither the checkpoints nor the models of ML-Agents 0.25 and earlier. "
            "Train afresh, with the same config and a new --run-id."
            if version < unity.FORMAT_VERSION
            else "Upgrade Sparring."
        )
        raise CheckpointError(
            f"{path} is a version {version} model, and only version {unity.FORMAT_VERSION} can be run "
            f"(Unity package 2.0 and later). {remedy}"
        )


def _describe(
    path: Path, graph: onnx.GraphProto, constants: dict[str, list[int]]
) -> tuple[BehaviorSpec, int]:
    """The behavior that a model plays, and its memory size."""
    weights = {tensor.name for tensor in graph.initializer}  # Old exporters list them as inputs.
    shapes = {
        value.name: tuple(axis.dim_value for axis in value.type.tensor_type.shape.dim[1:])
        for value in graph.input
        if value.name not in weights
    }
    sensors: list[Sensor] = []
    while (name := unity.observation_name(len(sensors))) in shapes:
        sensors.append(Sensor(name, shapes[name]))
    continuous = sum(constants.get(unity.CONTINUOUS_SIZE, ()))
    spec = BehaviorSpec(tuple(sensors), continuous, tuple(constants.get(unity.BRANCH_SIZES, ())))
    # Not the constant, which is 0 in some of Unity's recurrent models.
    memory_size = sum(shapes.get(unity.MEMORY_IN, ())[-1:])
    if not sensors or not spec.components or shapes != unity.input_shapes(spec, memory_size):
        raise CheckpointError(
            f"{path} has the inputs {shapes}, which do not fit an ML-Agents model with {spec.describe()}. "
            "Export it again from its checkpoint."
        )
    return spec, memory_size


def seed_random_nodes(graph: onnx.GraphProto, seed: int | np.random.Generator | None) -> None:
    """Each node gets a seed of its own, so that branches are sampled independently."""
    random = np.random.default_rng(seed)
    for node in graph.node:
        if node.op_type in _RANDOM_OPERATORS and all(field.name != "seed" for field in node.attribute):
            node.attribute.append(helper.make_attribute("seed", float(random.integers(_SEED_LIMIT))))


def _gaussians(graph: onnx.GraphProto) -> Iterator[tuple[str, str, bool]]:
    """For each `mean + std * noise` in the graph, the names of the two, and whether tanh follows."""

    def readers(name: str, operator: str) -> list[onnx.NodeProto]:
        return [node for node in graph.node if node.op_type == operator and name in node.input]

    for noise in (node.output[0] for node in graph.node if node.op_type == "RandomNormalLike"):
        for product in readers(noise, "Mul"):
            for sample in readers(product.output[0], "Add"):
                (std,), (mean,) = set(product.input) - {noise}, set(sample.input) - {product.output[0]}
                yield mean, std, bool(readers(sample.output[0], "Tanh"))


def open_session(model: bytes, path: Path | None = None) -> Any:
    """A quiet session on one thread, which runs the graph as it is written. A failure is blamed on any `path`."""
    onnxruntime.disable_telemetry_events()  # Some Windows builds ignore the environment variable.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = _FATAL_ONLY
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no other common base.
        if path is None:
            raise
        raise CheckpointError(f"ONNX Runtime cannot load {path}: {error}. Export the model again.") from error


def model_inputs(observations: Sequence[Array], masks: Array, memory: Array) -> dict[str, Array]:
    """A policy's arguments as a model takes them: named, float32, and with no empty ones."""
    inputs = {
        unity.observation_name(index): values / np.float32(255) if values.dtype == np.uint8 else values
        for index, values in enumerate(observations)
    }
    if masks.size:
        inputs[unity.MASKS] = masks
    if memory.size:
        inputs[unity.MEMORY_IN] = memory[:, None]
    return {name: np.ascontiguousarray(values, np.float32) for name, values in inputs.items()}


class _Versioned(BaseModel):
    version: int


class _Metadata(_Versioned):
    sensors: list[str]  # the name of each obs_i
    one_hots: tuple[Leaf, ...]
    actions: tuple[Leaf, ...]


def write_metadata(model: onnx.ModelProto, spec: BehaviorSpec) -> None:
    names = [sensor.name for sensor in spec.sensors]
    metadata = _Metadata(
        version=METADATA_VERSION, sensors=names, one_hots=spec.one_hots, actions=spec.actions
    )
    model.metadata_props.add(key=METADATA_KEY, value=json.dumps(metadata.model_dump()))


def stored_metadata(path: Path, model: onnx.ModelProto) -> _Metadata | None:
    text = next((entry.value for entry in model.metadata_props if entry.key == METADATA_KEY), None)
    if text is None:
        return None
    try:
        fields = json.loads(text)
        if (version := _Versioned.model_validate(fields).version) != METADATA_VERSION:
            raise CheckpointError(
                f"{path} has metadata of version {version}; this Sparring reads {METADATA_VERSION}. Upgrade it."
            )
        return _Metadata.model_validate(fields)
    except (ValueError, RecursionError) as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> CheckpointError:
    return CheckpointError(f"The metadata of {path} is damaged, or is another model's. Export it again.")


def _read_metadata(path: Path, model: onnx.ModelProto, spec: BehaviorSpec) -> BehaviorSpec | None:
    """`spec`, which the graph gave, with the names and meanings added. None if the model does not hold them."""
    if (metadata := stored_metadata(path, model)) is None:
        return None
    if not _describes(metadata, spec):
        raise _damaged(path)
    sensors = tuple(
        replace(each, name=name) for each, name in zip(spec.sensors, metadata.sensors, strict=True)
    )
    return replace(spec, sensors=sensors, actions=metadata.actions, one_hots=metadata.one_hots)


def _describes(metadata: _Metadata, spec: BehaviorSpec) -> bool:
    def choices(leaf: Leaf) -> list[float]:
        return [high - low + 1 for low, high in zip(leaf.low, leaf.high, strict=True)]

    if len(metadata.sensors) != len(spec.sensors):
        return False
    if any(len(leaf.low) != len(leaf.high) for leaf in metadata.actions + metadata.one_hots):
        return False
    shapes = {(name, sensor.shape) for name, sensor in zip(metadata.sensors, spec.sensors, strict=True)}
    if any(
        (leaf.name, (sum(choices(leaf)),)) not in shapes or min(choices(leaf), default=1) < 1
        for leaf in metadata.one_hots
    ):
        return False
    continuous = sum(len(leaf.low) for leaf in metadata.actions if not leaf.discrete)
    branches = tuple(size for leaf in metadata.actions if leaf.discrete for size in choices(leaf))
    return not metadata.actions or (continuous, branches) == (spec.continuous, spec.branches)
