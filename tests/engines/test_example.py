"""`examples/extending/engine.py`, as a program and as the game of every command."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from sparring.cli.main import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "extending" / "engine.py"
GAME = "--env", "engine:Corridor:long", "--num-envs", "2", "--seed", "1"


@pytest.fixture(autouse=True)
def beside_the_example(tmp_path, monkeypatch):
    shutil.copy(EXAMPLE, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield
    sys.modules.pop("engine", None)


@pytest.mark.long
def test_the_program_learns(capsys):
    runpy.run_path("engine.py", run_name="__main__")

    assert float(capsys.readouterr().out.rpartition("Mean reward:")[2]) > 0.9


def test_the_commands_train_resume_export_score_and_record_it():
    config = {"default_settings": {"max_steps": 12_000, "network_settings": {"hidden_units": 32}}}
    Path("longer.yaml").write_text(json.dumps(config), encoding="utf-8")

    assert main(["train", *GAME, "--preset", "default"]) == 0
    assert main(["train", "longer.yaml", *GAME, "--resume"]) == 0
    assert main(["export", "results/ppo/Walker/checkpoint.pt", "--output", "walker.onnx"]) == 0
    assert main(["eval", "walker.onnx", *GAME, "--episodes", "64", "--min-reward", "0.9"]) == 0
    assert main(["record", "walker.onnx", *GAME, "--episodes", "4", "--output", "walks.demo"]) == 0

    assert "Corridor/Success" in next(Path("results/ppo").rglob("metrics.jsonl")).read_text(encoding="utf-8")
    assert list(Path().rglob("*.demo"))
