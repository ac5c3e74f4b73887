"""The plugin's ONNX layout, and GDScript. Tests in the real engine find it in the variable GODOT, or on PATH."""

import json
import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest
import torch

from sparring.algorithms.base import untrained_policy
from sparring.config.behavior import BehaviorSettings
from sparring.engines.godot.spaces import read_policies
from sparring.errors import ExportError
from sparring.export.gdscript import policy_script
from sparring.export.model import export_policy, unity_model
from sparring.export.runtime import OnnxPolicy, open_session

GODOT = shutil.which(os.environ.get("GODOT") or "godot")
ODD = 'say "hi"\\\n$é'
HYBRID = {"steer": (2, "continuous"), ODD: (3, "discrete"), "gas": (1, "continuous"), "jump": (2, "discrete")}
OBSERVED = {"obs": {"size": [5], "space": "box"}, "mode": {"size": 4, "space": "discrete"}}
MEMORY = {"memory": {"memory_size": 22}}


def policy_for(actions, trainer="ppo", observed=OBSERVED, **network):
    space = {name: {"size": size, "action_type": kind} for name, (size, kind) in actions.items()}
    info = {"type": "env_info", "n_agents": 1, "observation_space": observed, "action_space": space}
    settings = BehaviorSettings(
        trainer_type=trainer, network_settings={"hidden_units": 30, "normalize": True, **network}
    )
    torch.manual_seed(0)
    policy = untrained_policy(read_policies(info, [])[0].spec, settings)
    with torch.no_grad():
        policy.heads.output.weight.normal_(0, 0.3)
    return policy


@pytest.mark.parametrize("trainer", ["ppo", "dsac"])
@pytest.mark.parametrize(
    "actions", [HYBRID, {"a": (2, "continuous"), "b": (1, "continuous")}, {"a": (4, "discrete")}]
)
def test_the_plugins_loader_would_read_the_policys_most_likely_actions(trainer, actions):
    policy, values = policy_for(actions, trainer), np.float32([[0.3, -1, 2, 0, 0.5]])
    model = export_policy(policy)

    fed = {"obs": values, "mode": np.float32([[2]]), "state_ins": np.ones(1, np.float32)}
    (output,), _ = open_session(model).run(["output", "state_outs"], fed)

    parsed = onnx.load_model_from_string(model)
    assert parsed.graph.output[0].type.tensor_type.shape.dim[1].dim_value == len(output)
    assert parsed.ir_version <= 9 and parsed.opset_import[0].version <= 19
    means_only = (
        all(kind == "continuous" for _, kind in actions.values()) and len(output) == policy.spec.continuous
    )
    at, continuous, discrete = 0, [], []
    for size, kind in actions.values():
        if kind == "discrete":
            discrete.append(output[at : at + size].argmax())
        else:
            continuous.extend(output[at : at + size])
        at += size if kind == "discrete" or means_only else 2 * size
    distribution, _ = policy([torch.tensor(values), torch.eye(4)[[2]]], torch.ones(1, 5), torch.zeros(1, 0))
    means, choices = distribution.choose(deterministic=True)
    assert at == len(output) and discrete == choices[0].tolist()
    np.testing.assert_allclose(continuous, distribution.for_game(means)[0].detach(), atol=1e-5)


def test_a_script_keeps_names_as_text_and_refuses_a_camera():
    script = policy_script(policy_for(HYBRID, **MEMORY), ODD)

    assert (
        script.isascii()
        and script.count(json.dumps(ODD)) == 2
        and script.startswith("extends Node\n## The policy")
    )
    with pytest.raises(ExportError, match="GDScript covers vector observations"):
        policy_script(policy_for(HYBRID, observed={"eye_2d": {"size": [3, 36, 36], "space": "box"}}), "A")


DRIVER = """extends SceneTree
func _init():
	var policy = load("res://policy.gd").new()
	var seen = JSON.parse_string(FileAccess.get_file_as_string("res://seen.json"))
	policy.deterministic = true
	var likeliest = seen.map(func(each): return [policy.act(each), Array(policy.memory)])
	policy.deterministic = false
	policy.rng.seed = 1
	var sampled = []
	for i in 2000:
		policy.reset()
		sampled.append(policy.act(seen[0]))
	FileAccess.open("res://done.json", FileAccess.WRITE).store_string(JSON.stringify([likeliest, sampled]))
	policy.free()
	quit()
"""


@pytest.mark.skipif(GODOT is None, reason="Godot 4 is neither on PATH nor in the variable GODOT")
@pytest.mark.parametrize(
    ("trainer", "network"),
    [("ppo", {}), ("ppo", MEMORY), ("sac", {"activation": "elu"}), ("dsac", {}), ("dsac", MEMORY)],
)
def test_in_the_real_engine_a_script_matches_onnx_runtime_for_100_steps(tmp_path, trainer, network):
    policy, rng = policy_for(HYBRID, trainer, **network), np.random.default_rng(0)
    values, modes = rng.normal(size=(100, 5)).astype(np.float32), rng.integers(4, size=100)
    seen = [{"obs": row, "mode": mode} for row, mode in zip(values.tolist(), modes.tolist(), strict=True)]
    files = {
        "policy.gd": policy_script(policy, "A"),
        "driver.gd": DRIVER,
        "seen.json": json.dumps(seen),
        "project.godot": "",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    (tmp_path / "model.onnx").write_bytes(unity_model(policy))

    done = subprocess.run(
        [GODOT, "--headless", "--path", tmp_path, "--quit-after", "9", "-s", "driver.gd"],
        capture_output=True,
        text=True,
        timeout=100,
    )

    assert "ERROR" not in done.stderr, done.stderr
    likeliest, sampled = json.loads((tmp_path / "done.json").read_bytes())
    runtime, masks = OnnxPolicy(tmp_path / "model.onnx"), np.ones((1, 5), bool)
    inputs = [
        [row[None], np.eye(4, dtype=np.float32)[[mode]]] for row, mode in zip(values, modes, strict=True)
    ]
    memory = blank = np.zeros((1, policy.memory_size), np.float32)
    for observations, (action, remembered) in zip(inputs, likeliest, strict=True):
        (continuous, discrete), memory = runtime.act(observations, masks, memory, deterministic=True)
        assert [action[ODD], action["jump"]] == discrete[0].tolist()
        np.testing.assert_allclose(
            [*action["steer"], *action["gas"], *remembered], [*continuous[0], *memory[0]], atol=1e-4, rtol=0
        )
    many = [each.repeat(20_000, axis=0) for each in (*inputs[0], masks, blank)]
    (continuous, discrete), _ = runtime.act(many[:2], *many[2:], deterministic=False)
    np.testing.assert_allclose(
        np.bincount([int(each[ODD]) for each in sampled], minlength=3) / 2000,
        np.bincount(discrete[:, 0], minlength=3) / 20_000,
        atol=0.04,
    )
    assert np.std([each["gas"] for each in sampled]) == pytest.approx(continuous[:, 2].std(), rel=0.1)
