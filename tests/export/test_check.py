import numpy as np
import pytest
import torch

from sparring.errors import ExportError
from sparring.export import lowerings, unity
from sparring.export.model import check_format, export_policy
from sparring.spec import Sensor
from tests.export.policies import VECTOR, exported, make_policy


@pytest.mark.parametrize(
    ("operator", "wrong", "culprit"),
    [
        ("sigmoid", lambda graph, out, x: graph.add("Mul", graph.add("Sigmoid", x), 1.05), "logits 0"),
        (
            "argmax",
            lambda graph, out, x, **_: graph.add("ArgMax", graph.add("Mul", x, -1.0), axis=1),
            "branch 0",
        ),
        ("clamp", lambda graph, out, x, *_: graph.add("Mul", x, 0.0), "deterministic_continuous_actions"),
    ],
)
def test_a_wrong_lowering_is_caught(monkeypatch, operator, wrong, culprit):
    monkeypatch.setitem(lowerings.LOWERINGS, operator, wrong)

    with pytest.raises(ExportError, match=f"differs from the policy.*{culprit}"):
        export_policy(make_policy(continuous=2, branches=(3,)))


def test_swapped_lstm_gates_are_caught(monkeypatch):
    monkeypatch.setattr(lowerings, "_GATE_ORDER", [0, 1, 3, 2])

    with pytest.raises(ExportError, match="differs from the policy"):
        export_policy(make_policy(branches=(3,), memory={"memory_size": 8}))


def test_a_frozen_batch_size_is_caught(monkeypatch):
    monkeypatch.setitem(lowerings.LOWERINGS, "flatten", lambda graph, out, x, *_: graph.reshape(x, (2, -1)))

    with pytest.raises(ExportError, match="ONNXRuntimeError"):
        export_policy(make_policy([Sensor("grid", (2, 3, 3))], 2, vis_encode_type="fully_connected"))


def test_an_operator_that_some_importer_lacks_is_caught(monkeypatch):
    monkeypatch.setitem(lowerings.LOWERINGS, "sigmoid", lambda graph, out, x: graph.add("Erf", x))

    with pytest.raises(ExportError, match=r"operators \['Erf'\]"):
        export_policy(make_policy(continuous=2))


def test_a_newer_ir_version_is_caught(monkeypatch):
    monkeypatch.setattr(unity, "IR_VERSION", 7)
    policy = make_policy(continuous=2)
    saved = export_policy(policy)
    monkeypatch.undo()

    with pytest.raises(ExportError, match="IR version 7, but Unity needs 4"):
        check_format(saved, policy)


def test_a_lost_output_is_caught():
    policy = make_policy(continuous=2)
    model = exported(policy)
    del model.graph.output[1]

    with pytest.raises(ExportError, match=r"outputs.*needs.*memory_size"):
        check_format(model.SerializeToString(), policy)


@pytest.mark.parametrize("scale", [10, 100, 1000])
@pytest.mark.parametrize("memory", [None, {"memory_size": 32}])
def test_rounding_under_large_weights_is_not_taken_for_a_fault(scale, memory):
    policy = make_policy([VECTOR, Sensor("entities", (4, 3))], 3, (5,), memory=memory, num_layers=3)
    for parameter in policy.parameters():
        parameter.data *= scale

    assert export_policy(policy)


def test_near_ties_between_actions_are_not_taken_for_a_fault():
    policy = make_policy(branches=(50,), hidden_units=128)
    output = policy.heads.output
    output.weight.data[:] = output.weight.data[0] * (1 + torch.randn_like(output.weight) * 1e-7)
    output.bias.data[:] = 0

    assert export_policy(policy)


def test_a_fault_is_caught_behind_a_normaliser_whose_mean_is_far_from_zero(monkeypatch):
    policy = make_policy(continuous=2, normalize=True)
    policy.inputs.observe([np.random.default_rng(0).normal(1e4, 2, (50, 6))], np.arange(50))
    assert export_policy(policy)
    # On inputs near zero, every feature would be clipped with or without this fault.
    monkeypatch.setitem(lowerings.LOWERINGS, "sub", lambda graph, out, x, mean: graph.add("Sub", x, mean + 1))

    with pytest.raises(ExportError, match="differs from the policy"):
        export_policy(policy)
