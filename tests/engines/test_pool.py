import dataclasses
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from sparring.config.parameters import UniformSampler
from sparring.config.settings import EnvSettings
from sparring.engines.python.open import open_gym
from sparring.errors import ConfigError, GameError
from tests.engines.python.games import Fixed, Spy, only, opened, play, random_actions
from tests.engines.python.zoo_games import Party


@pytest.fixture(autouse=True)
def two_cores_and_no_process_left(monkeypatch):
    monkeypatch.setattr("sparring.engines.pool._cores", lambda: 2)
    before = multiprocessing.active_children()
    yield
    assert set(multiprocessing.active_children()) <= set(before)


def cartpole(**settings):
    return open_gym("CartPole-v1", EnvSettings(**settings), seed=3)


def party(**settings):
    stays = {"g0": (0, 1, "dies"), "g1": (0, 2, "dies"), "late": (1, 3, "times out")}
    return opened(lambda: Party(stays, listed=False), **settings)


@pytest.mark.parametrize("game", [cartpole, party])
def test_workers_report_exactly_what_one_process_does(game, caplog):
    caplog.set_level(logging.INFO)

    def run(subprocesses):
        with closing(game(num_envs=3, subprocesses=subprocesses)) as env:
            env.set_parameters(
                {"length": UniformSampler(min_value=0.2, max_value=2), "wind": UniformSampler()}
            )
            return [dataclasses.asdict(report) for report in play(env, 40)], dict(env.behaviors)

    np.testing.assert_equal(run(True), run(False))
    assert caplog.text.count("no attribute 'wind'") == 2


def test_copies_share_one_worker_a_core_which_loads_no_torch_and_survives_ctrl_c():
    with closing(opened(lambda: Spy(), num_envs=5, subprocesses=True)) as env:
        processes, torch_loaded = only(env.reset()).observations[0].astype(int).T
        if os.name == "posix":
            os.kill(processes[0], signal.SIGINT)

        assert len(only(play(env, 3)[-1])) == 5
    assert len(set(processes) - {os.getpid()}) == 2
    assert not torch_loaded.any()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", r"floor is missing \(.*games.py, line \d+\)"),
        ("die", r"worker process of Spy .* exit code 7"),
    ],
)
def test_a_failure_in_a_worker_is_a_game_error(fault, message):
    env = opened(Spy, env_kwargs={"fault": fault}, subprocesses=True)

    with closing(env), pytest.raises(GameError, match=message):
        play(env, 1)


def test_a_worker_that_hangs_is_given_up_on_and_stopped(monkeypatch):
    monkeypatch.setattr("sparring.engines.pool.CLOSING_SECONDS", 0)
    with closing(opened(lambda: Spy("hang"), subprocesses=True)) as env:
        actions = random_actions(env, env.reset(), np.random.default_rng(0))
        env._remotes[0]._timeout = 0.1  # Only now: starting may take long on a busy machine.

        with pytest.raises(GameError, match=r"not answered for 0.1 s.*timeout_wait"):
            env.step(actions)


def test_a_refusal_in_a_worker_keeps_its_message():
    with pytest.raises(GameError, match=r"Sensor 'observation' .* Text"):
        opened(lambda: Fixed(spaces.Text(3)), subprocesses=True)


def test_a_factory_that_cannot_travel_is_explained():
    lock = threading.Lock()

    with pytest.raises(ConfigError, match=r"cannot be sent to a worker .*lock"):
        opened(lambda: lock and Fixed(), subprocesses=True)


def test_a_stuck_worker_dies_with_its_killed_parent():
    script = (
        "from tests.engines.python.games import *; play(opened(lambda: Spy('hang'), subprocesses=True), 1)"
    )
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", script], cwd=root, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline().strip() == b"hanging"
        parent.kill()

        # The worker shares this pipe, which therefore ends only when the worker has.
        assert parent.communicate(timeout=60)[0] == b""
