"""The command as a user runs it, where operating systems differ: terminals, code pages and paths."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from sparring.checkpoints.checkpoint import read_checkpoint
from tests.fake_unity.client import free_ports
from tests.fake_unity.launcher import write_player
from tests.terminal import close_terminal, in_terminal, press_ctrl_break, press_ctrl_c, survivors

SMALL = {
    "summary_freq": 200,
    "hyperparameters": {"batch_size": 64, "buffer_size": 128},
    "network_settings": {"hidden_units": 8},
}
ODD = "Zoë's игра 游戏 & 100%"
# Several commands in one Python, since starting it takes longer than they do.
IN_TURN = """
import itertools, sys
from sparring.cli.main import main
for is_separator, command in itertools.groupby(sys.argv[1:], "THEN".__eq__):
    assert is_separator or main(list(command)) == 0
"""


def train_command(folder, env, max_steps, **env_settings):
    config = {
        "default_settings": SMALL | {"max_steps": max_steps, "checkpoint_interval": 10**9},
        "env_settings": {"env_path": str(env), "base_port": free_ports(2), "num_envs": 2, **env_settings},
    }
    (path := folder / f"config-{max_steps}.yaml").write_text(
        json.dumps(config, ensure_ascii=False), encoding="utf-8"
    )
    return ["train", str(path)]


@pytest.mark.parametrize(
    ("stop", "game"),
    [(press_ctrl_c, "players"), (close_terminal, "players"), (press_ctrl_break, "workers")],
    ids=["Ctrl-C", "closed terminal", "Ctrl-Break"],
)
def test_stopping_from_the_terminal_saves_the_run_and_leaves_nothing_running(tmp_path, stop, game):
    env, more = (
        (write_player(tmp_path), {}) if game == "players" else ("gym:CartPole-v1", {"subprocesses": True})
    )
    command = [sys.executable, "-m", "sparring", *train_command(tmp_path, env, 10**9, **more)]

    with in_terminal(command, cwd=tmp_path) as trainer:
        assert any("Step: 400" in line for line in trainer.stdout)
        family = psutil.Process(trainer.pid).children(recursive=True)
        stop(trainer)
        output = trainer.communicate(timeout=120)[0]

    assert "Traceback" not in output and "[ERROR]" not in output, output
    assert stop is close_terminal or trainer.returncode == 0
    (checkpoint,) = tmp_path.glob("results/ppo/*/checkpoint.pt")
    assert read_checkpoint(checkpoint).step >= 400 and checkpoint.parent.with_suffix(".onnx").exists()
    assert len(family) >= 3 and not survivors(family)


def test_odd_paths_and_a_legacy_code_page_survive_training_resuming_scoring_and_reporting(tmp_path):
    folder = tmp_path / ODD
    player = write_player(folder / "Build (1)", name=ODD)
    # What a pipe gets on a Western European Windows, which has none of the Cyrillic or Chinese letters.
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0"}

    results = Path("results", ODD)
    port = f"--base-port={free_ports(1)}"
    commands = [
        [*train_command(folder, player, 200), "--run-id", ODD],
        [*train_command(folder, player, 400), "--run-id", ODD, "--resume"],
        ["eval", results / "Balance.onnx", "--env", player, "--episodes", "2", port],
        ["report", results],
    ]

    arguments = [word for command in commands for word in (*command, "THEN")]
    done = subprocess.run(
        [sys.executable, "-c", IN_TURN, *arguments],
        cwd=folder,
        env=environment,
        capture_output=True,
        timeout=600,
    )

    output = (done.stdout + done.stderr).decode("cp1252")
    assert done.returncode == 0 and "Traceback" not in output, output
    assert "Resuming Balance from step 2" in output and "Zoë" in output and "mean reward" in output
    assert "process" in (folder / results / "run_logs" / "Player-0.log").read_text(encoding="utf-8")
    assert "игра 游戏" in (folder / results / "configuration.yaml").read_text(encoding="utf-8")
    assert "игра 游戏" in (folder / "report.html").read_text(encoding="utf-8")
