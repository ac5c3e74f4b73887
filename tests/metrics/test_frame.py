import io
import tracemalloc

import numpy as np
import pytest
from rich.cells import cell_len
from rich.console import Console

from sparring.metrics.live import Frame, Trend
from sparring.metrics.summary import BehaviorMetrics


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
