import logging
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from sparring.processes import ChildFunction, ChildProgram, LogRelay
from tests.terminal import close_terminal, in_terminal, survivors

# Like a launch script whose player hangs. A game has no console, so closing the trainer's does not end it.
CHILD = """
import subprocess, sys
hang = "import time; print('hanging', flush=True); time.sleep(90)"
apart = getattr(subprocess, "CREATE_NO_WINDOW", 0)
subprocess.run([sys.executable, "-c", hang], stdout=sys.stdout, creationflags=apart)
"""
PLAYER = f"""
import sys, time
from sparring.processes import ChildProgram
player = ChildProgram(sys.executable, ["-c", {CHILD!r}], show_output=False)
while "hanging" not in player.output_tail():
    time.sleep(0.05)
print("hanging", flush=True)
time.sleep(90)
"""
# The regular expression never lets another thread of the worker run.
WORKER = """
import re
from sparring.engines.pool import ProcessPool
ProcessPool("game", [lambda: print("hanging", flush=True) or re.match("(a+)+b", "a" * 33)], timeout=90)
"""


@pytest.mark.parametrize(
    ("script", "end"),
    [(PLAYER, subprocess.Popen.kill), (WORKER, subprocess.Popen.kill), (PLAYER, close_terminal)],
    ids=["player", "worker", "closed terminal"],
)
def test_nothing_outlives_a_trainer_that_is_killed(script, end):
    with in_terminal([sys.executable, "-c", script]) as trainer:
        assert trainer.stdout.readline().strip() == "hanging"
        family = psutil.Process(trainer.pid).children(recursive=True)
        end(trainer)

        assert len(family) >= 2 and not survivors(family)


def test_ending_a_launch_script_ends_the_player_that_it_started():
    player = ChildProgram(sys.executable, ["-c", CHILD], show_output=False)
    while "hanging" not in player.output_tail():
        assert player.exit_status() is None, player.output_tail()
        time.sleep(0.05)
    family = psutil.Process(player.pid).children(recursive=True)

    player.stop(deadline=0)

    assert family and not survivors(family, seconds=10)


def answer_until_hung_up(connection, word):
    connection.send(word)
    with suppress(EOFError, OSError):
        connection.recv()


def start_a_program_and_hang(connection):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    connection.send(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(90)"]).pid)
    time.sleep(90)


def test_a_function_that_heeds_the_hang_up_ends_by_itself():
    child = ChildFunction(answer_until_hung_up, "ready")
    assert child.connection.recv() == "ready" and child.exit_status(wait=0) is None

    ChildFunction.stop_all([child], patience=60)

    assert child.exit_status() == 0


def test_a_function_that_is_stuck_is_killed_with_what_it_started():
    child = ChildFunction(start_a_program_and_hang)
    family = [psutil.Process(child.pid), psutil.Process(child.connection.recv())]

    ChildFunction.stop_all([child], patience=0)

    assert not survivors(family, seconds=10)


def test_what_all_children_say_is_logged_once_but_each_named_warning_is_shown(caplog):
    relay = LogRelay()

    for level, source in [
        (logging.INFO, "Worker 1"),
        (logging.WARNING, ""),
        (logging.WARNING, "Worker 1"),
    ] * 2:
        relay(logging.LogRecord("sparring", level, "", 0, logging.getLevelName(level), (), None), source)

    assert caplog.messages == ["INFO", "WARNING", "Worker 1: WARNING", "Worker 1: WARNING"]
