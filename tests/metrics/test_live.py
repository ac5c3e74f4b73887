import errno
import io
import threading
import tracemalloc
from contextlib import contextmanager, redirect_stdout

import numpy as np
import pytest
from rich.cells import cell_len
from rich.console import Console

from sparring.config.behavior import BehaviorSettings
from sparring.metrics import reporter as reporter_module
from sparring.metrics.console import console_logging
from sparring.metrics.live import Frame, Trend
from sparring.metrics.reporter import Reporter
from sparring.metrics.run_logs import Timers
from sparring.metrics.summary import BehaviorMetrics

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


def draw(width, *, name="Ball", encoding="utf-8", training=True):
    record, trend = BehaviorMetrics(name, step=250_000, max_steps=500_000, summary_freq=1), Trend()
    record.add_episodes(np.array([7.0]), np.array([1]), None)
    record.advance(250_000, training)
    for second in range(8):
        trend.add(second, 243_000 + 1000 * second, second)
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=file, width=width, force_terminal=False, legacy_windows=False)
    console.print(Frame([(record, trend)], {"saving": 0.001, "acting": 1.0, "game": 3.0}))
    file.seek(0)
    return file.read().splitlines()


def test_a_frame_shows_progress_trend_speed_time_left_and_where_the_time_goes():
    assert draw(80) == [
        f"Ball {'━' * 23}{'─' * 23}  50%  250,000/500,000 steps",
        "  reward 7.000 ▁▂▃▄▅▆▇█  1,000 steps/s  4m 10s left",
        "Time: game 75%, acting 25%",
    ]


def test_a_behavior_that_does_not_train_has_no_time_left():
    assert draw(80, training=False)[1].endswith("steps/s  not training")


@pytest.mark.parametrize("encoding", ["utf-8", "cp437", "cp1252", "cp932"])
def test_no_line_wraps_at_any_width_in_any_encoding(encoding):
    for width in range(2, 130, 3):
        lines = draw(width, name="球é" * 30, encoding=encoding)

        assert len(lines) == 3
        assert max(map(cell_len, lines)) < width


def test_markup_and_control_characters_in_a_name_stay_text():
    assert draw(80, name="[bold]x\x1b[2J\n")[0].startswith(r"[bold]x\x1b[2J\x0a ")


@pytest.mark.parametrize("samples", [10, 96, 97, 98, 193, 5000])
def test_a_steady_rise_spans_the_sparkline_evenly_however_long_the_run(samples):
    trend = Trend()
    for sample in range(samples):
        trend.add(sample, sample, sample)

    assert trend.sparkline(4, "0123") == "0123"


def test_a_trend_ends_at_the_newest_reward_and_does_not_grow():
    trend = Trend()
    tracemalloc.start()
    for sample in range(20_000):
        trend.add(sample, sample, 0.0)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert trend.sparkline(4, "01") == "0000"
    trend.add(20_000, 20_000, 1.0)
    trend.add(20_001, 20_001, float("nan"))

    assert trend.sparkline(4, "01") == "0001"
    assert held < 40_000
