import os
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

from sparring.config.network import NetworkSettings
from sparring.errors import ExportError
from sparring.export import unity
from sparring.export.model import export_policy
from sparring.export.runtime import OnnxPolicy
from sparring.nets.flat import FlatAdam
from sparring.nets.policy import ActionHeads, Policy
from sparring.nets.shared import SharedPolicy
from sparring.ops.distributions import ActionDistribution, Gaussian
from sparring.spec import BehaviorSpec, Sensor
from tests.export.policies import VECTOR, decide, exported, make_policy, operators, random_inputs, run
from tests.reference_data import reference

GOAL = Sensor("goal", (2,), goal=True)
ENTITIES = Sensor("entities", (5, 3))
CAMERA = Sensor("camera", (3, 21, 20), "uint8")
MEMORY = {"memory_size": 12}

NETWORKS = {
    "continuous": {"continuous": 2, "normalize": True},
    "discrete": {"branches": (3, 1, 4)},
    "hybrid with memory": {"continuous": 1, "branches": (2, 3), "memory": MEMORY},
    "simple": {"sensors": [CAMERA], "continuous": 2},
    "resnet": {"sensors": [CAMERA], "continuous": 2, "vis_encode_type": "resnet"},
    "nature_cnn": {
        "sensors": [Sensor("camera", (1, 36, 44))],
        "continuous": 2,
        "vis_encode_type": "nature_cnn",
    },
    "match3": {"sensors": [Sensor("board", (4, 6, 5))], "continuous": 2, "vis_encode_type": "match3"},
    "fully_connected": {"sensors": [CAMERA], "continuous": 2, "vis_encode_type": "fully_connected"},
    "entities alone": {"sensors": [ENTITIES], "continuous": 2},
    "goal in one layer": {"sensors": [VECTOR, GOAL], "continuous": 2, "num_layers": 1},
    "everything": {
        "sensors": [ENTITIES, CAMERA, VECTOR, GOAL, Sensor("single", (1, 2), goal=True)],
        "continuous": 2,
        "branches": (3, 2),
        "normalize": True,
        "memory": MEMORY,
    },
    "dsac with traces": {
        "kind": SharedPolicy,
        "continuous": 1,
        "branches": (2,),
        "memory": {"memory_size": 40},
    },
    "dsac with few traces": {"kind": SharedPolicy, "continuous": 1, "memory": MEMORY},
    "dsac with everything": {
        "kind": SharedPolicy,
        "sensors": [ENTITIES, Sensor("camera", (3, 33, 41), "uint8"), VECTOR, GOAL],
        "continuous": 2,
        "branches": (3, 2),
        "normalize": True,
        "memory": MEMORY,
    },
}


@pytest.fixture(scope="module", params=NETWORKS)
def network(request, tmp_path_factory):
    """A policy and the path of its model."""
    policy = make_policy(**NETWORKS[request.param])
    observations, _ = random_inputs(policy.spec, 20, np.random.default_rng(0))
    policy.inputs.observe([values * 0.3 + 0.5 for values in observations], np.arange(20))
    path = tmp_path_factory.mktemp("model") / "model.onnx"
    path.write_bytes(export_policy(policy))
    return policy, path


@pytest.mark.parametrize("rows", [1, 7])
def test_model_and_policy_agree_for_100_steps_each_on_its_own_memory(network, rows):
    policy, path = network
    model, generator = OnnxPolicy(path), np.random.default_rng(rows)
    ours = theirs = np.zeros((rows, policy.memory_size), np.float32)
    for _ in range(100):
        observations, masks = random_inputs(policy.spec, rows, generator)
        distribution, ours = decide(policy, observations, masks, ours)
        actions, theirs = model.act(observations, masks, theirs, deterministic=True)

        continuous, discrete = distribution.choose(deterministic=True)
        np.testing.assert_allclose(actions.continuous, distribution.for_game(continuous), atol=1e-5)
        np.testing.assert_array_equal(actions.discrete, discrete)
        np.testing.assert_allclose(theirs, ours, atol=1e-4)  # Rounding adds up in the cell.


def test_every_output_is_finite_on_all_zero_input(network):
    policy, path = network
    observations = [np.zeros((1, *sensor.shape)) for sensor in policy.spec.sensors]
    masks, memory = np.zeros((1, sum(policy.spec.branches))), np.zeros((1, policy.memory_size))

    outputs = run(path.read_bytes(), observations, masks, memory)

    assert all(np.isfinite(values).all() for values in outputs.values())


def test_built_in_networks_use_only_what_ml_agents_itself_exports(network):
    model = onnx.load(network[1])

    assert operators(model) <= unity.SAFE_OPERATORS
    assert (model.ir_version, [(opset.domain, opset.version) for opset in model.opset_import]) == (
        4,
        [("", 9)],
    )


def test_patterns_that_importers_mishandle_are_absent(network):
    graph = onnx.load(network[1]).graph
    makers = {node.output[0]: node for node in graph.node}
    fixed = {tensor.name for tensor in graph.initializer}
    fixed |= {name for name, node in makers.items() if node.op_type == "Constant"}
    for node in graph.node:
        assert "seed" not in [field.name for field in node.attribute]
        if node.op_type == "Sub":
            assert node.input[0] not in fixed
        if node.op_type == "Gemm":
            assert fixed >= set(node.input[1:]) and len(node.input) == 3
        if node.op_type == "Transpose":
            order, source = list(node.attribute[0].ints), makers.get(node.input[0])
            if source is not None and source.op_type == "Transpose":
                order = [source.attribute[0].ints[axis] for axis in order]
            assert order != [0, 2, 3, 1]


def signature(values):
    """Name, type and the shape after the batch axis, which Unity's files call by many names."""
    tensors = {value.name: value.type.tensor_type for value in values}
    return [
        (name, tensor.elem_type, [axis.dim_value for axis in tensor.shape.dim[1:]])
        for name, tensor in tensors.items()
    ]


def stored_constants(model):
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    return {
        node.output[0]: (weights[node.input[0]].dtype, weights[node.input[0]].tolist())
        for node in model.graph.node
        if node.op_type == "Identity"
    }


def ours_and_unitys(scene, shapes, **layout):
    theirs = onnx.load(reference(f"unity/models/{scene}.onnx"))
    sensors = [Sensor(f"sensor {index}", shape) for index, shape in enumerate(shapes)]
    return exported(make_policy(sensors, **layout)), theirs


@pytest.mark.parametrize(
    ("scene", "shapes", "layout"),
    [
        ("3DBall", [(8,)], {"continuous": 2, "normalize": True}),
        ("Basic", [(20,)], {"branches": (3,)}),
        ("Sorter", [(20, 23), (10,), (8,)], {"branches": (3, 3, 3)}),
        ("Visual3DBall", [(12, 84, 84)], {"continuous": 2}),
        ("Striker", [(231,), (63,)], {"branches": (3, 3, 3)}),
    ],
)
def test_signature_and_constants_equal_those_of_unitys_model(scene, shapes, layout):
    ours, theirs = ours_and_unitys(scene, shapes, **layout)

    assert list(ours.graph.input) == list(theirs.graph.input)
    assert signature(ours.graph.output) == signature(theirs.graph.output)
    assert stored_constants(ours) == stored_constants(theirs)
    for mine, other in zip(ours.graph.output, theirs.graph.output, strict=True):
        assert mine.type.tensor_type.shape.dim[0].dim_value == other.type.tensor_type.shape.dim[0].dim_value


@pytest.mark.parametrize(
    ("scene", "shapes", "memory"),
    [("Hallway", [(105,), (3,)], {"memory_size": 128}), ("GridWorldColab", [(3, 64, 84)], None)],
)
def test_older_unity_models_lack_only_the_deterministic_output(scene, shapes, memory):
    ours, theirs = ours_and_unitys(scene, shapes, branches=(5,), memory=memory)

    assert list(ours.graph.input) == list(theirs.graph.input)
    added = ("deterministic_discrete_actions", onnx.TensorProto.INT64, [1])
    assert sorted(signature(ours.graph.output)) == sorted([*signature(theirs.graph.output), added])
    assert stored_constants(ours) == stored_constants(theirs)


def test_soccer_twos_differs_from_unitys_version_2_model_only_as_the_formats_do():
    ours, theirs = ours_and_unitys("SoccerTwos", [(264,), (72,)], branches=(3, 3, 3))

    *sensors, masks = signature(ours.graph.input)
    joined = ("vector_observation", onnx.TensorProto.FLOAT, [sum(shape[0] for *_, shape in sensors)])
    assert [joined, masks] == signature(theirs.graph.input)
    assert stored_constants(ours) == stored_constants(theirs) | {"version_number": (np.float32, [3])}


def state_path(model):
    """The operators from recurrent_in through the LSTM's state to recurrent_out."""
    makers = {output: node for node in model.graph.node for output in node.output}
    path, name = [], "recurrent_out"
    while name != "recurrent_in":
        node = makers[name]
        path.append((node.op_type, [list(field.ints) for field in node.attribute if field.name != "ends"]))
        name = node.input[-1]
    return path[::-1]


def test_memory_passes_through_the_same_nodes_as_in_unitys_hallway():
    ours, theirs = ours_and_unitys("Hallway", [(105,), (3,)], branches=(5,), memory={"memory_size": 128})

    assert state_path(ours) == state_path(theirs)
    assert operators(ours) == operators(theirs) - {"Sub"} | {"ArgMax"}


def repeated_decision(policy, masks, rows):
    """The policy's distribution for one observation, and the model's outputs for `rows` copies of it."""
    observations, memory = [np.ones((rows, 6), np.float32)], np.zeros((rows, 0), np.float32)
    masks = np.tile(masks, (rows, 1))
    distribution, _ = decide(policy, [observations[0][:1]], masks[:1], memory[:1])
    return distribution, run(export_policy(policy), observations, masks, memory)


def test_samples_have_the_policys_distribution():
    policy = make_policy(continuous=2, branches=(4, 3))
    policy.heads.log_std.data[:] = torch.tensor([-1.5, -0.5])
    policy.heads.output.bias.data[:] = torch.tensor([0.5, -0.2, 1, 0, 2, -1, 0.5, 0, -0.5])

    distribution, outputs = repeated_decision(policy, np.array([1, 1, 0, 1, 1, 1, 1], bool), 40_000)

    values, gaussian = outputs["continuous_actions"] * 3, distribution.gaussian
    np.testing.assert_allclose(values.mean(axis=0), gaussian.mean[0], atol=0.02)
    np.testing.assert_allclose(values.std(axis=0), gaussian.log_std[0].exp(), rtol=0.03)
    joint = np.bincount(outputs["discrete_actions"] @ [3, 1], minlength=12).reshape(4, 3) / len(values)
    shares = [branch.logits.softmax(dim=1)[0] for branch in distribution.branches]
    np.testing.assert_allclose(joint, torch.outer(*shares), atol=0.015)


def test_a_branch_of_1400_never_yields_a_masked_action_though_those_have_the_largest_logits():
    policy, allowed = make_policy(branches=(1400,)), [3, 700, 1398]
    mask = np.isin(np.arange(1400), allowed)
    policy.heads.output.bias.data[:] = torch.tensor(np.where(mask, -500.0, 500.0))

    _, outputs = repeated_decision(policy, mask, 2000)

    assert np.unique(outputs["discrete_actions"]).tolist() == allowed
    assert np.isin(outputs["deterministic_discrete_actions"], allowed).all()


def test_sacs_squashed_head_exports_with_its_clamped_spread():
    policy = make_policy(continuous=2)
    policy.heads = ActionHeads(16, policy.spec, 0, squashed=True)
    policy.heads.spread.weight.data[:], policy.heads.spread.bias.data[:] = 0, torch.tensor([-30.0, -1.0])

    distribution, outputs = repeated_decision(policy, np.zeros(0, bool), 10_000)

    mode = distribution.gaussian.mean[0].tanh()
    np.testing.assert_allclose(outputs["deterministic_continuous_actions"][0], mode, atol=1e-6)
    spread = np.arctanh(outputs["continuous_actions"].astype(float)).std(axis=0)
    np.testing.assert_allclose(spread, np.exp([-20, -1]), rtol=0.05, atol=1e-6)


def test_a_policy_with_a_fixed_deviation_exports_and_one_that_ignores_its_inputs_is_refused():
    class Fixed(Policy):
        blind = False

        def forward(self, observations, masks, memory):
            distribution, memory = super().forward(observations, masks, memory)
            mean = distribution.gaussian.mean
            mean = torch.zeros_like(mean) if self.blind else mean
            return ActionDistribution(Gaussian(mean, torch.full_like(mean, -1.0)), []), memory

    policy = Fixed(BehaviorSpec((VECTOR,), 2), NetworkSettings(hidden_units=8))

    _, outputs = repeated_decision(policy, np.zeros(0, bool), 10_000)

    np.testing.assert_allclose(3 * outputs["continuous_actions"].std(axis=0), np.exp(-1), rtol=0.05)
    policy.blind = True
    with pytest.raises(ExportError, match="continuous_actions do not depend on its inputs"):
        export_policy(policy)


def test_exporting_changes_neither_a_training_policy_nor_global_random_state():
    policy = make_policy(continuous=2, branches=(3,), memory=MEMORY)
    untouched = export_policy(policy)
    optimizer = FlatAdam(policy)
    policy.body.kept = [policy.heads.log_std * 2]  # as an encoder keeps its attention weights to plot them

    def state():
        addresses = [parameter.data_ptr() for parameter in policy.parameters()]
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return (
            optimizer.values.tolist(),
            addresses,
            [module.training for module in policy.modules()],
            generators,
        )

    before = state()
    assert export_policy(policy) == untouched
    assert state() == before


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_policy_on_a_gpu_gives_the_same_file_and_stays_there():
    policy = make_policy(**NETWORKS["everything"])
    on_cpu = export_policy(policy)
    FlatAdam(policy.cuda())

    assert export_policy(policy) == on_cpu
    assert all(parameter.is_cuda for parameter in policy.parameters())


def test_weights_that_are_not_finite_are_named():
    policy = make_policy(branches=(3,))
    policy.heads.output.bias.data[0] = float("nan")

    with pytest.raises(ExportError, match=r"heads\.output\.bias are not finite"):
        export_policy(policy)


def test_export_is_silent_and_loads_no_compiler_and_running_a_model_needs_no_torch():
    script = """
import os, sys
import sparring.export.runtime
assert "torch" not in sys.modules
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
from tests.export.policies import exported, make_policy
exported(make_policy(continuous=1, branches=(2,), memory={}))
assert "torch._dynamo" not in sys.modules
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    del environment["ORT_DISABLE_TELEMETRY"]

    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)

    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
