"""Unity's Vector Sensor and Buffer Sensor components have size 0 until someone sets it."""

import numpy as np
import onnx
import pytest
import torch

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.checkpoints.mlagents_run import weights_fit
from sparring.cli.main import main
from sparring.demos.write import encode_demo
from sparring.export.runtime import OnnxPolicy
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import DECIDING, TERMINATED, Actions
from tests.engines.wrappers.connecting import in_editor
from tests.fake_unity.client import free_ports, playing
from tests.fake_unity.scene import Brain, Scripted, Tick
from tests.fake_unity.wire import Record, floats
from tests.lives import random_steps
from tests.shaped_game import ShapedGame, Side

VECTOR, CROWD, GOAL = Sensor("vector", (3,)), Sensor("crowd", (4, 2)), Sensor("goal", (2,), goal=True)
EMPTY, NO_GOAL = Sensor("empty", (0,)), Sensor("no goal", (0,), goal=True)
NO_ENTITIES, NO_VALUES = Sensor("no entities", (0, 2)), Sensor("no values", (4, 0))
NETWORK = {"hidden_units": 8, "normalize": True}
MEMORY = NETWORK | {"memory": {"memory_size": 4, "sequence_length": 4}}


def spec_of(*sensors):
    return BehaviorSpec(sensors, 1, (3,))


def declared(model):
    inputs = onnx.load(model).graph.input
    return {
        each.name: tuple(axis.dim_value for axis in each.type.tensor_type.shape.dim[1:]) for each in inputs
    }


def decide(checkpoint, seen):
    policy = checkpoint.build_policy()
    with torch.no_grad():
        tensors = [torch.from_numpy(each) for each in seen]
        return policy(tensors, torch.ones(5, 3), torch.zeros(5, policy.memory_size))[0]


@pytest.mark.parametrize(
    ("trainer", "network", "sensors"),
    [
        ("ppo", NETWORK, (EMPTY, NO_VALUES, VECTOR, NO_GOAL)),
        ("ppo", MEMORY, (NO_ENTITIES, EMPTY, CROWD, NO_GOAL, GOAL)),
        ("sac", NETWORK, (VECTOR, NO_ENTITIES, EMPTY)),
        ("poca", NETWORK, (NO_GOAL, VECTOR, NO_VALUES)),
    ],
)
def test_empty_sensors_change_nothing_but_the_numbers_of_the_models_inputs(play, trainer, network, sensors):
    real = tuple(each for each in sensors if all(each.shape))

    def trained(run_id, own):
        game = ShapedGame(Side("A", spec_of(*own), grouped=trainer == "poca", last_reward=1))
        top = {"checkpoint_settings": {"run_id": run_id}}
        return play(game, top, trainer_type=trainer, network_settings=network, max_steps=80)

    runs = trained("with", sensors), trained("without", real)

    seen = random_steps(spec_of(*sensors), np.random.default_rng(0), range(5)).observations
    own, plain = (read_checkpoint(run.folder / "A/checkpoint.pt") for run in runs)
    expected = decide(plain, [each for each in seen if each.size])
    torch.testing.assert_close(decide(own, seen).gaussian.mean, expected.gaussian.mean)
    shapes, model = declared(runs[0].models["A"]), OnnxPolicy(runs[0].models["A"])
    assert [shapes[f"obs_{index}"] for index in range(len(sensors))] == [each.shape for each in sensors]
    actions, _ = model.act(seen, np.ones((5, 3)), np.zeros((5, model.memory_size)), deterministic=True)
    np.testing.assert_allclose(actions.continuous, expected.for_game(expected.choose(True)[0]), atol=1e-5)
    assert weights_fit(own.policy, own.spec, own.settings)  # as an ML-Agents checkpoint must


def test_reward_models_and_cloning_read_a_recording_with_empty_sensors(play, tmp_path):
    spec, demo = spec_of(EMPTY, VECTOR, NO_VALUES), tmp_path / "a.demo"
    steps = random_steps(spec, np.random.default_rng(0), [0] * 40, ([DECIDING] * 9 + [TERMINATED]) * 4)
    demo.write_bytes(
        b"".join(encode_demo("A", spec, steps, Actions(np.zeros((40, 1)), np.ones((40, 1), int))))
    )
    small, recorded = {"network_settings": NETWORK}, {"demo_path": str(demo)}
    signals = {"extrinsic": {}, "curiosity": small, "rnd": small, "gail": small | recorded}

    result = play(
        ShapedGame(Side("A", spec)), reward_signals=signals, behavioral_cloning=recorded, max_steps=80
    )

    assert declared(result.models["A"])["obs_1"] == (3,)
    assert main(["inspect", str(demo)]) == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((EMPTY, VECTOR, NO_VALUES), (Sensor("empty", (2,)), VECTOR, Sensor("no values", (4, 2)))),
        ((VECTOR, CROWD), (NO_VALUES, EMPTY, VECTOR, CROWD)),
        ((NO_ENTITIES, EMPTY, VECTOR, CROWD), (VECTOR, CROWD)),
    ],
    ids=["given a size", "added", "removed"],
)
def test_training_is_carried_over_a_change_to_empty_sensors(play, old, new):
    first = play(ShapedGame(Side("A", spec_of(*old))), network_settings=NETWORK, max_steps=80)
    top = {"checkpoint_settings": {"initialize_from": "ppo", "run_id": "changed"}}
    second = play(ShapedGame(Side("A", spec_of(*new))), top, network_settings=NETWORK, max_steps=1)

    means = []
    for run, sensors in ((first, old), (second, new)):
        seen = [np.random.default_rng(0).random((5, *each.shape), np.float32) for each in sensors]
        means.append(decide(read_checkpoint(run.folder / "A/checkpoint.pt"), seen).gaussian.mean)
    torch.testing.assert_close(*means)


def unity_scene():
    def record(value, **fields):
        empty = floats([], "a", goal=True) + floats(np.zeros((0, 0)), "b") + floats(np.zeros((4, 0)), "c")
        return Record(0, empty + floats([value, -value], "d"), **fields)

    ticks = [[record(0)], *([record(value)] for value in (0.2, 0.4)), [record(1, reward=1, done=True)]]
    return Scripted({"A?team=0": Brain(continuous=1)}, [Tick({"A?team=0": each}) for each in ticks])


def test_a_unity_game_with_empty_sensors_is_trained_scored_and_examined(tmp_path, monkeypatch, capsys):
    def in_the_editor(*arguments):
        monkeypatch.setattr("sparring.engines.unity.env.EDITOR_PORT", port := free_ports())
        with playing(port, unity_scene()):
            return main(arguments)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text("default_settings: {max_steps: 20}", encoding="utf-8")

    assert in_the_editor("train", "config.yaml") == 0
    assert list(declared("results/ppo/A.onnx").values()) == [(0,), (0, 0), (4, 0), (2,)]
    assert in_the_editor("eval", "results/ppo/A.onnx", "--episodes", "3") == 0
    in_the_editor("doctor", "--seconds", "1")
    printed = capsys.readouterr()
    assert "[ERROR]" not in printed.err and "unused-inputs" not in printed.out


def test_the_gymnasium_wrapper_hands_on_empty_sensors():
    with in_editor(sparring.UnityGymEnv, unity_scene()) as (env, _):
        observation, _ = env.reset()

    assert observation in env.observation_space
    assert [each.shape for each in observation.values()] == [(0,), (0, 0), (4, 0), (2,)]


def test_an_encoder_for_an_empty_sensor_is_refused(play):
    network = {"encoders": {"empty": {"module": "torch.nn:Flatten"}}}

    with pytest.raises(sparring.SparringError, match=r"'empty' \[0\] is empty"):
        play(ShapedGame(Side("A", spec_of(EMPTY, VECTOR))), network_settings=network)


def test_a_game_with_only_empty_sensors_is_refused(play):
    with pytest.raises(sparring.SparringError, match="observe nothing"):
        play(ShapedGame(Side("A", spec_of(EMPTY, NO_VALUES))))
