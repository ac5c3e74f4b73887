import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

# Like a launch script whose player hangs.
CHILD = """
import subprocess, sys
with subprocess.Popen([sys.executable, "-c", "import time; print('hanging', flush=True); time.sleep(90)"]): pass
"""
PLAYER = f"""
import sys, time
from sparring.envs.unity.player import Player
Player(sys.executable, ["-c", {CHILD!r}], show_output=True)
time.sleep(90)
"""
# The regular expression never lets another thread of the worker run.
WORKER = """
import re
from sparring.envs.python.pool import ProcessPool
ProcessPool("game", [lambda: print("hanging", flush=True) or re.match("(a+)+b", "a" * 33)], timeout=90)
"""


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("script", [PLAYER, WORKER], ids=["player", "worker"])
def test_nothing_outlives_a_trainer_that_is_killed(script):
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as trainer:
        assert trainer.stdout.readline().strip() == b"hanging"
        family = psutil.Process(trainer.pid).children(recursive=True)
        trainer.kill()

    deadline = time.monotonic() + 30
    while (left := list(filter(alive, family))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        process.kill()
    assert len(family) >= 2 and not left
