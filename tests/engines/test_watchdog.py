import subprocess
import sys
import time

import psutil
import pytest

from sparring.processes import ChildProgram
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
while "hanging" not in player.last_words():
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
    while "hanging" not in player.last_words():
        assert player.exit_status() is None, player.last_words()
        time.sleep(0.05)
    family = psutil.Process(player.pid).children(recursive=True)

    player.stop(deadline=0)

    assert family and not survivors(family, seconds=10)
