import errno
import io
import threading
from contextlib import contextmanager, redirect_stdout

import pytest

from sparring.config.behavior import BehaviorSettings
from sparring.metrics import reporter as reporter_module
from sparring.metrics.console import console_logging
from sparring.metrics.reporter import Reporter
from sparring.metrics.run_logs import Timers

ERASE_LINE = "\x1b[2K"


class Terminal(io.StringIO):
    hung_up = False

    def isatty(self):
        return True

    def write(self, text):
        if self.hung_up:
            raise OSError(errno.EIO, "Input/output error")
        return super().write(text)


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setattr("rich.console.detect_legacy_windows", lambda: False)
    return Terminal()


@contextmanager
def reporting(run, terminal, *, live=True):
    with (
        redirect_stdout(terminal),
        console_logging(debug=False, stream=terminal),
        Reporter(run, Timers(), live=live) as reporter,
    ):
        reporter.add_behavior("[/b]:cat:", run, BehaviorSettings(max_steps=200, summary_freq=100), step=0)
        yield reporter


def test_log_lines_take_the_place_of_the_view_whole_and_the_last_frame_stays(tmp_path, terminal):
    with reporting(tmp_path, terminal) as reporter:
        reporter.advance("[/b]:cat:", 1, training=True)
        reporter.advance("[/b]:cat:", 200, training=True)

    _, after_erasing = terminal.getvalue().split(f"{ERASE_LINE}[INFO] [/b]:cat:. Step: 200.")
    assert after_erasing.splitlines()[0].endswith("No episode was completed since last summary. Training.")
    assert "200/200 steps" in terminal.getvalue().rpartition(ERASE_LINE)[2]


def test_frames_are_drawn_by_the_caller_four_times_a_second(tmp_path, terminal, monkeypatch):
    monkeypatch.setattr(reporter_module, "perf_counter", lambda: step / 32)
    threads = set(threading.enumerate())
    with reporting(tmp_path, terminal) as reporter:
        for step in range(64):
            reporter.advance("[/b]:cat:", step, training=True)

        assert terminal.getvalue().count("/200 steps") == 8
        assert set(threading.enumerate()) <= threads


def test_without_the_view_there_are_only_plain_lines(tmp_path, terminal):
    with reporting(tmp_path, terminal, live=False) as reporter:
        reporter.advance("[/b]:cat:", 100, training=True)

    [line] = terminal.getvalue().splitlines()
    assert line.startswith("[INFO] ")
    assert "\x1b" not in line


def test_the_run_outlives_its_terminal(tmp_path, terminal):
    with reporting(tmp_path, terminal) as reporter:
        terminal.hung_up = True
        for step in [100, 200]:
            reporter.advance("[/b]:cat:", step, training=True)

    assert len((tmp_path / "metrics.jsonl").read_bytes().splitlines()) == 2
    assert (tmp_path / "run_logs/timers.json").exists()
