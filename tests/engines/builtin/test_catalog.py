import subprocess
import sys

import onnx
import pytest

from sparring.config.behavior import BehaviorSettings
from sparring.engines.builtin.engine import SCENES, TEAM_GAMES, BuiltinEngine, open_builtin
from sparring.errors import ConfigError
from tests.engines.builtin.playing import reset
from tests.reference_data import reference


@pytest.mark.parametrize(
    ("name", "agents"), [("3DBall", 12), ("3DBallHard", 12), ("Basic", 1), ("GridWorld", 9), ("Hallway", 16)]
)
def test_a_scene_has_unitys_behavior_name_and_agents_times_the_copies(name, agents):
    assert list(open_builtin(name, seed=0).behaviors) == [name]
    assert len(reset(open_builtin(name, seed=0))) == agents
    assert len(set(reset(open_builtin(name, seed=0, copies=3)).agent)) == 3 * agents


@pytest.mark.parametrize("name", ["3DBall", "3DBallHard", "Basic", "Hallway"])
def test_sensors_have_the_order_and_shapes_of_the_inputs_of_unitys_model(name):
    inputs = onnx.load(reference(f"unity/models/{name}.onnx")).graph.input
    shapes = [[d.dim_value for d in i.type.tensor_type.shape.dim[1:]] for i in inputs if "obs_" in i.name]

    assert [list(sensor.shape) for sensor in open_builtin(name, seed=0).behaviors[name].sensors] == shapes


@pytest.mark.parametrize("name", SCENES | TEAM_GAMES)
def test_every_scene_has_valid_default_settings(name):
    assert (
        BehaviorSettings.model_validate(BuiltinEngine(name).default_config()["behaviors"][name]).max_steps
        > 1000
    )


@pytest.mark.parametrize(
    ("typed", "meant"), [("3dball", "3DBall"), ("Halway", "Hallway"), ("grid", "GridWorld")]
)
def test_a_misspelt_name_gets_the_likely_scene_and_the_choices(typed, meant):
    with pytest.raises(ConfigError, match=rf"Did you mean builtin:{meant}\? .*3DBallHard, Basic"):
        open_builtin(typed, seed=0)


def test_a_name_like_no_scene_gets_only_the_choices():
    with pytest.raises(ConfigError, match=r"'Crawler'\. The choices: 3DBall"):
        BuiltinEngine("Crawler").default_config()


def test_the_catalog_imports_neither_numba_nor_torch():
    code = "import sys, sparring.engines.builtin.engine; print(sorted({'numba', 'torch'} & set(sys.modules)))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
