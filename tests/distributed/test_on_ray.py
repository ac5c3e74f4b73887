"""With the real Ray, in a network namespace. Each test costs many seconds to start, so it checks several things."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
import yaml

from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.cli.main import main
from sparring.distributed import ray_cluster
from tests.distributed.isolated import can_isolate, isolated
from tests.fake_unity.launcher import write_player
from tests.tiny_games import quick_settings

ROOT = Path(__file__).parents[2]


@pytest.fixture
def start(tmp_path):
    """Start a Python in the namespace, on a config for the fake game's scene `choose`."""
    if find_spec("ray") is None or not can_isolate():
        pytest.skip("needs the ray extra, and Linux's unshare to keep Ray on loopback")
    started = []

    def run(arguments, settings, delay=0.0):
        game = ["--scene", "choose", "--delay", str(delay), "--report", str(tmp_path / "player-{port}.json")]
        settings["env_settings"] |= {"env_args": game, "seed": 1}
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings), encoding="utf-8")
        paths = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
        own = {"HOME": str(tmp_path), "RAY_TMPDIR": short, "PYTHONPATH": paths, "RAY_worker_niceness": "0"}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = isolated([sys.executable, *arguments])
        started.append(
            subprocess.Popen(command, cwd=tmp_path, env=os.environ | own, process_group=0, **output)
        )
        return started[-1]

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # Ray's sockets need a short path.
        yield run
        for process in started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.stdout.close()


@pytest.mark.long
def test_a_node_is_killed_and_another_added_and_the_run_ends_solved_without_a_player_left(start, tmp_path):
    settings = quick_settings(10**6, copies=1, summary_freq=500, target_reward=0.85, judged_episodes=400)
    settings["default_settings"]["hyperparameters"] |= {"learning_rate": 0.001, "buffer_size": 1024}

    run = start(["-m", "tests.distributed.two_nodes"], settings, delay=0.02)

    output, _ = run.communicate(timeout=400)
    assert run.returncode == 0, output
    seen = json.loads((tmp_path / "seen.json").read_bytes())
    log = seen.pop("log")
    assert seen == {"players at first": 2, "players lost": 1, "players left": 0, "status": 0, "sweep": 0}, log
    assert log.index("has failed") < log.rindex("is playing") < log.index("has reached target_reward")
    trials = json.loads((tmp_path / "results/sweep/sweep.json").read_bytes())["trials"]
    assert sorted(trial["number"] for trial in trials if trial["scores"]) == [0, 1, 2]
    assert "cluster_settings" not in (tmp_path / "results/sweep/best.yaml").read_text(encoding="utf-8")


@pytest.mark.parametrize("stop", ["SIGINT", pytest.param("SIGKILL", marks=pytest.mark.long)])
def test_its_own_ray_listens_on_loopback_and_ends_with_the_run(start, tmp_path, stop):
    arguments = ["-m", "sparring", "train", "config.yaml", "--workers=1", f"--env={write_player(tmp_path)}"]
    run = start(arguments, quick_settings(10**7, copies=1, summary_freq=500))
    assert any("Step:" in line for line in run.stdout)
    family = psutil.Process(run.pid).children(recursive=True)
    tables = (Path(f"/proc/{run.pid}/net/{name}").read_text().splitlines()[1:] for name in ("tcp", "tcp6"))
    listening = {
        line.split()[1].split(":")[0] for table in tables for line in table if line.split()[3] == "0A"
    }

    os.killpg(run.pid, signal.SIGINT) if stop == "SIGINT" else run.kill()

    assert "Traceback" not in run.stdout.read() and run.wait() == (0 if stop == "SIGINT" else -9)
    # 127.0.0.1, the same as IPv6 has it, and ::1
    assert listening and listening <= {"0100007F", f"{'0' * 16}FFFF00000100007F", f"{'0' * 24}01000000"}
    survivors = psutil.wait_procs(family, 30)[1]
    if stop == "SIGKILL":  # Ray's two agents first try for a fixed 60 s to tell their dead head about it.
        agents = [each for each in survivors if each.name().endswith("Agent")]
        ended = psutil.wait_procs(agents, 60)[0]
        survivors = [each for each in survivors if each not in ended]
    assert not [each.cmdline() for each in survivors if each.status() != psutil.STATUS_ZOMBIE]
    assert stop == "SIGKILL" or read_checkpoint(tmp_path / "results/ppo/Choose/checkpoint.pt").step >= 500


@pytest.mark.long
def test_a_worker_is_sent_the_classes_that_it_could_not_import(start):
    program = (
        "from sparring.extend import PPO; from tests.distributed.own_classes import train_with_own_classes as t;"
        "t(PPO, 'results', {'batch_size': 32, 'buffer_size': 64}, cluster_settings={'workers': 1})"
    )

    run = start(["-c", program], quick_settings(0))

    output, _ = run.communicate(timeout=200)
    assert run.returncode == 0, output


@pytest.mark.long
def test_a_callback_sees_the_policy_learn_and_stops_the_run(start, tmp_path):
    program = """
import sys, sparring

def watch(summary):
    summary.record("Mine/Norm", next(summary.policy.parameters()).norm())
    if summary.step >= 1500:
        summary.stop()

sparring.train(sys.argv[1], "config.yaml", callbacks=[watch])
"""
    settings = quick_settings(10**7, copies=1, summary_freq=500) | {"cluster_settings": {"workers": 1}}

    run = start(["-c", program, write_player(tmp_path)], settings)

    output, _ = run.communicate(timeout=200)
    assert run.returncode == 0, output
    rows = map(json.loads, (tmp_path / "results/ppo/metrics.jsonl").read_bytes().splitlines())
    norms = {row["step"]: row["tags"]["Mine/Norm"] for row in rows}
    assert list(norms) == [500, 1000, 1500] and len(set(norms.values())) == 3


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_without_ray_workers_name_the_extra_before_anything_is_written(
    command, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ray_cluster, "find_spec", lambda name: None)

    assert main([command, "--env", "builtin:Basic", "--workers", "2"]) == 2

    assert 'pip install "sparring[ray]"' in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_nothing_else_needs_ray(tmp_path):
    program = (
        "import sys; sys.modules['ray'] = None; from sparring.cli.main import main;"
        "sys.exit(main('sweep --env builtin:Basic --steps 1000 --trials 1 --seeds 1 --seed 1'.split()))"
    )
    pytest.importorskip("optuna")

    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr


def test_what_workers_cannot_do_is_refused(tmp_path, monkeypatch, capsys):
    pytest.importorskip("ray")
    monkeypatch.chdir(tmp_path)
    Path("a3c.yaml").write_text("default_settings: {trainer_type: a3c}")
    with socket.socket() as silent:  # It holds the port, and does not listen.
        silent.bind(("127.0.0.1", 0))
        for flags, complaint in {
            "": "the Unity Editor is a single game",
            "a3c.yaml --env builtin:Basic": "a3c has workers of its own",
            "--env builtin:Basic --num-envs 20000": "40,000 games",
            "--env builtin:Basic --ray ray://head:10001": "expected HOST:PORT",
            f"--env builtin:Basic --ray 127.0.0.1:{silent.getsockname()[1]}": "No Ray answers",
        }.items():
            assert main(["train", *flags.split(), "--workers", "2"]) == 2
            assert complaint in capsys.readouterr().err
    assert not Path("results").exists()
