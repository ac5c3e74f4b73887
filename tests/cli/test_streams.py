import io
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest

import sparring
from sparring.cli.main import main
from tests.demos.episodes import write_demo

# Sends Ctrl-C in the middle of an import, and turns the exception into another, as extension modules do.
INTERRUPTED = """
import runpy, signal, sys
class Finder:
    def find_spec(self, name, *rest):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("initialization failed")
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
{start}
"""


class Broken(io.StringIO):
    def write(self, text):
        raise BrokenPipeError


def closed():
    (stream := io.TextIOWrapper(io.BytesIO())).close()
    return stream


def chatty():
    def say(reward):
        print("球")
        return reward

    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), say)


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text("default_settings: {max_steps: 20}", encoding="utf-8")


@pytest.mark.parametrize("through", ["command", "function"])
@pytest.mark.parametrize(
    "stream",
    [lambda: None, closed, Broken, lambda: io.TextIOWrapper(io.BytesIO(), "cp1252")],
    ids=["absent", "closed", "broken", "cp1252"],
)
def test_a_game_that_prints_is_trained_whatever_has_become_of_the_output(monkeypatch, stream, through):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream())
        patch.setattr(sys, "stderr", stream())
        if through == "command":
            assert main(["train", "c.yaml", "--env", f"gym:{__name__}:chatty"]) == 0
        else:
            sparring.train(chatty, "c.yaml")

    assert list(Path("results/ppo").glob("*.onnx"))


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
@pytest.mark.parametrize(("command", "status"), [("check c.yaml", 0), ("schema", 0), ("check none.yaml", 2)])
def test_commands_keep_their_status_with_every_stream_closed(command, status):
    done = subprocess.run(["sh", "-c", f'"$0" -m sparring {command} <&- >&- 2>&-', sys.executable])

    assert done.returncode == status


@pytest.mark.parametrize(
    ("start", "module"),
    [
        ("sys.argv[1:] = ['train']; runpy.run_module('sparring', run_name='__main__')", "argparse"),
        ("from sparring.cli.main import mlagents_learn; sys.exit(mlagents_learn([]))", "pydantic"),
    ],
    ids=["python -m sparring", "mlagents-learn"],
)
def test_ctrl_c_during_an_import_ends_the_command_without_a_traceback(start, module):
    program = INTERRUPTED.format(start=start, module=module)

    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (130, "")


def test_no_library_is_imported_before_ctrl_c_is_caught():
    program = (
        "import io, sys; known = set(sys.modules); import sparring.cli.main; print(*set(sys.modules) - known)"
    )

    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert {name.partition(".")[0] for name in done.stdout.split()} == {"sparring"}


def test_a_result_can_be_printed_to_a_stream_without_an_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.StringIO())

    assert main(["inspect", str(write_demo(Path("a.demo")))]) == 0
    assert "a.demo" in sys.stdout.getvalue()
