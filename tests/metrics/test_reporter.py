import json
import logging
import re
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from sparring.config.behavior import BehaviorSettings
from sparring.metrics import summary
from sparring.metrics.reporter import Reporter
from sparring.metrics.run_logs import Timers
from sparring.steps import Aggregation, Stat
from tests.reference_data import reference

REWARD = "Environment/Cumulative Reward"


@pytest.fixture
def reporter(tmp_path, caplog):
    caplog.set_level(logging.INFO, "sparring")
    with Reporter(tmp_path, Timers(), live=False) as reporter:
        add(reporter, tmp_path)
        yield reporter


def add(reporter, run, name="Ball", step=0):
    reporter.add_behavior(
        name, run / name, BehaviorSettings(max_steps=999, summary_freq=100, init_path="é"), step=step
    )


def finish(reporter, *returns, group=None, name="Ball"):
    reporter.add_episodes(name, np.array(returns, np.float32), np.full(len(returns), 10), group)


def play(run, steps, reward, *, start=0, name="Ball"):
    with Reporter(run, Timers(), live=False) as reporter:
        add(reporter, run, name, start)
        for step in steps:
            finish(reporter, reward, name=name)
            reporter.advance(name, step, training=True)


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def rows(run):
    return [strict_json(line) for line in (run / "metrics.jsonl").read_text("utf-8").splitlines()]


def events(folder):
    return event_accumulator.EventAccumulator(str(folder), {"histograms": 0}).Reload()


def served_curve(folder):
    """The reward curve as the reader behind TensorBoard's pages has it."""
    points = plugin_event_accumulator.EventAccumulator(str(folder)).Reload().Tensors(REWARD)
    return [(point.step, point.tensor_proto.float_val[0]) for point in points]


def test_summaries_are_labelled_with_the_last_multiple_crossed(tmp_path):
    play(tmp_path, [99, 100, 101, 199, 230, 560, 599], 1.0)

    assert [(row["step"], row["episodes"]) for row in rows(tmp_path)] == [(100, 2), (200, 3), (500, 1)]


def test_a_summary_holds_the_means_since_the_previous_one_and_is_readable_at_once(reporter, tmp_path):
    finish(reporter, 1, 2, 6)
    reporter.add_metrics("Ball", {"Policy/Entropy": np.array([[1.0, 2.0, 3.0]]), "Empty": np.zeros(0)})
    reporter.add_metrics("Ball", {"Policy/Entropy": 10.0})
    reporter.advance("Ball", np.int64(100), training=np.True_)
    reporter.add_metrics("Ball", {"Policy/Entropy": 0.5})
    reporter.advance("Ball", 200, training=True)

    first, second = rows(tmp_path)
    assert first["tags"] == {REWARD: 3.0, "Environment/Episode Length": 9.0, "Policy/Entropy": 4.0}
    assert second["tags"] == {"Policy/Entropy": 0.5}
    assert (first["version"], first["behavior"], first["training"]) == (1, "Ball", True)
    curve = events(tmp_path / "Ball").Scalars("Policy/Entropy")
    assert [(point.step, point.value) for point in curve] == [(100, 4.0), (200, 0.5)]


def test_speed_counts_the_steps_really_taken_since_the_previous_summary(tmp_path, monkeypatch):
    now = 0.0
    monkeypatch.setattr(summary, "perf_counter", lambda: now)
    with Reporter(tmp_path, Timers(), live=False) as reporter:
        add(reporter, tmp_path, step=550)
        now = 2.0
        reporter.advance("Ball", 610, training=True)
        now = 3.0
        reporter.advance("Ball", 700, training=True)

    assert [row["steps_per_second"] for row in rows(tmp_path)] == [30, 90]


def test_each_return_lies_in_a_narrow_histogram_bucket(reporter, tmp_path):
    returns = [-3.0, 0.5, 0.5, 40.0]
    finish(reporter, *returns)
    reporter.advance("Ball", 100, training=True)

    histogram = events(tmp_path / "Ball").Histograms(f"{REWARD}_hist")[0].histogram_value

    assert (histogram.min, histogram.max, histogram.num, histogram.sum) == (-3, 40, 4, 38)
    assert histogram.sum_squares == pytest.approx(np.square(returns).sum())
    counts = np.array(histogram.bucket[1:], int)
    np.testing.assert_allclose(np.repeat(histogram.bucket_limit[:-1], counts), returns, rtol=0.1)
    np.testing.assert_allclose(np.repeat(histogram.bucket_limit[1:], counts), returns, rtol=0.1)


def test_tensorboard_finds_the_same_tags_as_in_a_real_run(reporter, tmp_path):
    real = events(reference("unity/runs/3DBall-0.30.0/3DBall"))
    finish(reporter, 1.0)
    reporter.add_metrics("Ball", {t: 1.0 for t in real.Tags()["scalars"] if not t.startswith("Environment/")})
    reporter.advance("Ball", 100, training=True)

    ours = events(tmp_path / "Ball")

    for kind in ["scalars", "histograms", "tensors"]:
        assert set(ours.Tags()[kind]) == set(real.Tags()[kind]) != set()
    [text] = real.PluginTagToContent("text")
    assert list(ours.PluginTagToContent("text")) == [text]
    assert "\n    init_path: é\n".encode() in ours.Tensors(text)[0].tensor_proto.string_val[0]


def test_game_statistics_go_under_every_behavior_by_their_aggregation(reporter, tmp_path):
    add(reporter, tmp_path, "Late")
    for value in [1.0, 6.0, 2.0]:
        reporter.add_stats([Stat(aggregation.name, value, aggregation) for aggregation in Aggregation])

    for name in ["Ball", "Late"]:
        reporter.advance(name, 100, training=True)
        assert rows(tmp_path)[-1]["tags"] == {"AVERAGE": 3, "MOST_RECENT": 2, "SUM": 9, "HISTOGRAM": 3}
        assert events(tmp_path / name).Tags()["histograms"] == ["HISTOGRAM_hist"]


@pytest.mark.parametrize(
    ("returns", "group", "training", "ending"),
    [
        ([1, 4], None, True, "Mean Reward: 2.500. Std of Reward: 1.500. Training."),
        ([1, 4], np.zeros(0), False, "Mean Reward: 2.500. Std of Reward: 1.500. Not Training."),
        ([1, 4], np.array([7.0]), True, "Mean Reward: 2.500. Mean Group Reward: 7.000. Training."),
        ([], None, True, "No episode was completed since last summary. Training."),
    ],
)
def test_the_console_line_is_that_of_ml_agents(reporter, caplog, returns, group, training, ending):
    finish(reporter, *returns, group=group)
    reporter.advance("Ball", 104, training=training)

    [line] = caplog.messages
    assert re.fullmatch(r"Ball\. Step: 100\. Time Elapsed: \d+\.\d{3} s\. " + re.escape(ending), line)


def test_recent_reward_is_the_mean_of_the_last_100_episodes_across_summaries(reporter):
    assert reporter.recent_reward("Ball") is None
    finish(reporter, *range(150))
    reporter.advance("Ball", 100, training=True)
    finish(reporter, *range(150, 170))

    assert reporter.recent_reward("Ball") == np.mean(range(70, 170))


def test_resuming_replaces_the_curve_past_the_resumed_step(tmp_path):
    play(tmp_path, [100, 200, 300, 400, 500], 1.0)
    play(tmp_path, [201, 300], 2.0, start=200)

    expected = [(100, 1.0), (200, 1.0), (300, 2.0)]
    assert served_curve(tmp_path / "Ball") == expected
    assert [(point.step, point.value) for point in events(tmp_path / "Ball").Scalars(REWARD)] == expected
    assert [row["step"] for row in rows(tmp_path)] == [100, 200, 300, 400, 500, 300]


def test_resuming_replaces_the_end_of_a_curve_written_by_ml_agents(tmp_path):
    (tmp_path / "Ball").mkdir()
    for file in reference("unity/runs/3DBall-0.30.0/3DBall").iterdir():
        (tmp_path / "Ball" / file.name).write_bytes(file.read_bytes())

    play(tmp_path, [24_100], 2.0, start=24_000)

    assert [step for step, _ in served_curve(tmp_path / "Ball")] == [12_000, 24_000, 24_100]


def test_a_torn_last_line_does_not_spoil_the_next(tmp_path):
    (tmp_path / "metrics.jsonl").write_bytes(b'{"version": 1, "beha')
    play(tmp_path, [100], 1.0)

    assert json.loads((tmp_path / "metrics.jsonl").read_bytes().splitlines()[1])["step"] == 100


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("reward", [np.nan, np.inf])
def test_non_finite_figures_become_null(tmp_path, reward):
    play(tmp_path, [100], reward)

    gauges = strict_json((tmp_path / "run_logs/timers.json").read_bytes())["gauges"]
    assert gauges["Ball.Environment.CumulativeReward.mean"]["value"] is None
    assert rows(tmp_path)[0]["tags"][REWARD] is None


def test_timers_json_has_the_layout_of_a_real_one(tmp_path):
    real = json.loads(reference("unity/runs/RollerBall-0.27.0/run_logs/timers.json").read_bytes())
    play(tmp_path, [100], 1.0, name="RollerBall")

    ours = json.loads((tmp_path / "run_logs/timers.json").read_bytes())

    assert list(ours) == list(real)
    assert list(ours["metadata"]) == list(real["metadata"])
    assert all(isinstance(value, str) for value in ours["metadata"].values())
    assert set(ours["gauges"]) == {n for n in real["gauges"] if ".Policy." not in n and ".Losses." not in n}


def test_timers_json_holds_gauges_and_stages_even_after_an_interruption(tmp_path):
    timers = Timers()
    with pytest.raises(KeyboardInterrupt), Reporter(tmp_path, timers, live=False) as reporter:
        add(reporter, tmp_path)
        for step, reward in [(100, 1), (200, 5), (300, 2)]:
            finish(reporter, reward, reward)
            reporter.advance("Ball", step, training=True)
            timers.lap("game")
        raise KeyboardInterrupt

    root = json.loads((tmp_path / "run_logs/timers.json").read_bytes())

    gauges, spent = root["gauges"], timers.seconds["game"]
    assert gauges["Ball.Environment.CumulativeReward.mean"] == {"value": 2, "min": 1, "max": 5, "count": 3}
    assert gauges["Ball.Environment.CumulativeReward.sum"] == {"value": 4, "min": 2, "max": 10, "count": 3}
    assert root["children"] == {"game": {"total": spent, "count": 3, "self": spent}}
    assert root["total"] == pytest.approx(root["self"] + spent)


def test_an_unwritable_folder_warns_once_and_the_console_goes_on(tmp_path, caplog):
    caplog.set_level(logging.INFO, "sparring")
    (tmp_path / "run").write_bytes(b"a file where the folder should be")

    play(tmp_path / "run", [100, 200], 1.0)

    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO", "INFO"]
    assert str(tmp_path / "run") in caplog.messages[0]


FILLING_DISK = """
import resource, sys, pathlib, numpy as np
from sparring.config.behavior import BehaviorSettings
from sparring.metrics.reporter import Reporter
from sparring.metrics.run_logs import Timers
run = pathlib.Path(sys.argv[1])
unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
with Reporter(run, Timers(), live=False) as reporter:
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, unlimited[1]))  # Writes stop in mid-record.
    reporter.add_behavior("Ball", run / "Ball", BehaviorSettings(max_steps=9, summary_freq=1), step=0)
    for step in [1, 2, 3, 4]:
        if step == 3:
            resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        reporter.add_episodes("Ball", np.ones(1), np.ones(1), None)
        reporter.advance("Ball", step, training=True)
"""


def test_logs_stay_whole_when_the_disk_fills_and_go_on_when_it_has_room(tmp_path):
    pytest.importorskip("resource")

    done = subprocess.run([sys.executable, "-c", FILLING_DISK, tmp_path], capture_output=True, check=True)

    assert done.stderr.count(b"Cannot write") == 1
    assert [row["step"] for row in rows(tmp_path)] == [1, 2, 3, 4]
    assert served_curve(tmp_path / "Ball") == [(step, 1.0) for step in (1, 2, 3, 4)]
    assert events(tmp_path / "Ball").Tags()["tensors"] == ["Hyperparameters/text_summary"]


def test_reporting_imports_neither_torch_nor_rich():
    imports = "import sys, sparring.metrics.reporter, sparring.metrics.run_logs"
    program = f"{imports}; print(sorted({{'torch', 'rich'}} & set(sys.modules)))"

    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"[]"
