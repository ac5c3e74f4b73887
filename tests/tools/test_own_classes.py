"""The commands take a model of a user's algorithm or body, and a user's engine, with no further work."""

import json
import sys
from pathlib import Path

import pytest
import yaml
from PIL import Image

from sparring.cli.main import main
from sparring.demos.load import load_demonstrations
from tests.tiny_games import quick_settings

GAME = """
import numpy as np
from sparring.extend import *

class Coins(Env):
    '''One step: call the coin that is shown. Faster clocks pay more.'''
    behaviors = {"Caller": BehaviorSpec((Sensor("coin", (1,)),), branches=(2,))}
    render_fps = 10

    def __init__(self, launch):
        self.rng, self.prize = np.random.default_rng(launch.seed), launch.engine_settings.time_scale

    def reset(self):
        self.coin = self.rng.integers(2)
        return Report({"Caller": self.row(0, DECIDING)})

    def step(self, actions):
        won = actions["Caller"].discrete[0, 0] == self.coin
        rows = [self.row(won * self.prize, TERMINATED), self.reset().steps["Caller"]]
        return Report({"Caller": Steps.join(rows)}, [Stat("Info/won", won, behavior="Caller", agent=0)])

    def row(self, reward, ending):
        return Steps.solo(np.array([0]), [np.array([[self.coin]])], np.array([reward]), np.array([ending]))

    def render(self):
        return np.full((20, 20, 3), 200, np.uint8)

class Casino(Engine):
    has_time_scale, render_options, baselines = True, {}, ("Honest",)

    def open(self, launch):
        return Coins(launch)

    def baseline(self, which, behavior, spec, rng):
        return lambda observations, masks: Actions(observations[0][:, :0], observations[0].astype(int))
"""
LEARNING = """
from torch import nn
from sparring.extend import PPO

class OwnPPO(PPO):
    pass

class Body(nn.Linear):
    def __init__(self, sensors):
        super().__init__(1, 4)

    def forward(self, observations):
        return super().forward(observations[0])
"""
ENV = "--env=own_game:Casino"
OWN_KEYS = {
    "algorithm": {"trainer_type": "own_learning:OwnPPO"},
    "body": {"network_settings": {"body": {"module": "own_learning:Body"}}},
}


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "own_game.py").write_text(GAME, encoding="utf-8")
    (folder / "own_learning.py").write_text(LEARNING, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.chdir(folder)
        yield folder


@pytest.fixture(scope="module", params=OWN_KEYS)
def trained(folder, request):
    settings = quick_settings(1, copies=1)
    settings["default_settings"] |= OWN_KEYS[request.param]
    (folder / "config.yaml").write_text(yaml.safe_dump(settings), encoding="utf-8")
    assert main(["train", "config.yaml", ENV, f"--run-id={request.param}", "--time-scale=5"]) == 0
    return f"results/{request.param}"


@pytest.fixture
def run(trained):
    """As a new process finds it."""
    sys.modules.pop("own_learning", None)
    return trained


@pytest.mark.parametrize(
    ("command", "written"),
    [
        (["eval", ENV], None),
        (["watch", ENV, "--seconds=0.3"], "own.gif"),
        (["record", ENV, "--episodes=3"], "own.demo"),
        (["export"], "own.onnx"),
    ],
)
def test_own_classes_are_imported_only_when_trusted(run, command, written, tmp_path, capsys):
    command = [*command, run, *([f"--output={tmp_path / written}"] if written else [])]

    assert main(command) == 1
    assert "--import-encoders" in capsys.readouterr().err and "own_learning" not in sys.modules

    assert main([*command, "--import-encoders"]) == 0
    assert (tmp_path / written).stat().st_size if written else "mean won" in capsys.readouterr().out


def test_inspecting_and_playing_the_export_import_nothing(run, capsys):
    assert main(["inspect", run]) == 0
    assert "Caller" in capsys.readouterr().out

    assert main(["eval", run, "--real-time", ENV, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["scores"]["Caller"]["max_reward"], result["real_time"]["Caller"]["max_reward"]) == (5, 1)
    assert "own_learning" not in sys.modules


def test_an_engines_own_baseline_is_scored_recorded_and_filmed(capsys):
    assert main(["eval", "baseline:honest", ENV, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["Caller"]["info"] == {"won": 1}

    assert main(["record", "baseline:honest", ENV, "--episodes=3", "--time-scale=2", "-o=honest.demo"]) == 0
    assert load_demonstrations(Path("honest.demo")).table.reward.sum() == 6

    assert main(["watch", "baseline:honest", ENV, "--seconds=0.3", "-o=honest.gif"]) == 0
    with Image.open("honest.gif") as film:
        assert film.n_frames == 3 and film.convert("RGB").getpixel((200, 10)) == (200, 200, 200)


def test_a_baseline_that_the_engine_lacks_is_refused_with_those_that_it_has(capsys):
    assert main(["eval", "baseline:cheat", ENV]) == 2
    assert "has no baseline 'cheat'. Name baseline:random or baseline:Honest." in capsys.readouterr().err
