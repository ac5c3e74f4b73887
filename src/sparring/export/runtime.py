"""Playing with an ONNX model, ours or Unity's, without torch. `N` counts agents."""

from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from sparring.errors import CheckpointError
from sparring.export import unity
from sparring.export.metadata import read_metadata
from sparring.export.session import model_inputs, open_session
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import Actions, Array

_RANDOM_OPERATORS = ("Multinomial", "RandomNormalLike")
_SEED_LIMIT = 2**24  # ONNX keeps a seed in a float32.


class OnnxPolicy:
    """A model in ML-Agents' format 3. The same `seed` gives the same samples."""

    def __init__(self, path: Path, seed: int | None = None) -> None:
        self._path = path
        model = _read(path)
        constants = _constants(model.graph)
        _check_version(path, constants)
        spec, self.memory_size = _describe(path, model.graph, constants)
        named = read_metadata(path, model, spec)
        self.spec = named or spec
        self.named = named is not None  # Otherwise its sensors are called as its inputs are.
        self._outputs = {output.name for output in model.graph.output}
        _seed_random_nodes(model.graph, seed)
        try:
            self._session = open_session(model.SerializeToString())
        except Exception as error:  # ONNX Runtime's errors have no other common base.
            raise CheckpointError(
                f"ONNX Runtime cannot load {path}: {error}. Export the model again."
            ) from error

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


def _read(path: Path) -> onnx.ModelProto:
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


def _seed_random_nodes(graph: onnx.GraphProto, seed: int | None) -> None:
    """Each node gets a seed of its own, so that branches are sampled independently."""
    random = np.random.default_rng(seed)
    for node in graph.node:
        if node.op_type in _RANDOM_OPERATORS and all(field.name != "seed" for field in node.attribute):
            node.attribute.append(helper.make_attribute("seed", float(random.integers(_SEED_LIMIT))))
