import sys
import tracemalloc

import numpy as np
import pytest

from sparring.config.behavior import BehaviorSettings
from sparring.config.load import load_settings
from sparring.metrics.reporter import Reporter
from sparring.metrics.run_logs import Timers
from sparring.metrics.writers import load_writers
from sparring.steps import Aggregation, Stat

PLUGIN = """
class Steps:
    def __init__(self, path):
        self.path = path

    def write_stats(self, category, values, step):
        with open(self.path, "a") as file:
            print(category, step, values["Environment/Cumulative Reward"].num > 0, file=file)

def good(options):
    return [Steps(options.checkpoint_settings.write_path + "/steps.txt")]

def exits(options):
    raise SystemExit("no licence")

def forgets(options):
    pass
"""
ENTRY_POINTS = """[mlagents.stats_writer]
absent = no_such_module:writers
default = mlagents.plugins.stats_writer:get_default_stats_writers
exits = sample_plugin:exits
forgets = sample_plugin:forgets
good = sample_plugin:good
"""


class Listener:
    def __init__(self):
        self.added, self.written, self.properties = [], [], []

    def on_add_stat(self, category, key, value, aggregation):
        self.added.append((category, key, value, aggregation.name))

    def write_stats(self, category, values, step):
        self.written.append((category, values, step))

    def add_property(self, category, property_type, value):
        self.properties.append((category, property_type.value, value))


class Broken:
    def on_add_stat(self, category, key, value, aggregation):
        raise OSError("the server is down")


@pytest.fixture
def installed(tmp_path, monkeypatch):
    info = tmp_path / "site" / "sample_plugin-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: sample-plugin\nVersion: 1\n", encoding="utf-8")
    (info / "entry_points.txt").write_text(ENTRY_POINTS, encoding="utf-8")
    (info.parent / "sample_plugin.py").write_text(PLUGIN, encoding="utf-8")
    monkeypatch.syspath_prepend(info.parent)
    yield
    sys.modules.pop("sample_plugin", None)


def open_reporter(folder, *writers, **settings):
    reporter = Reporter(folder, Timers(), live=False, writers=writers)
    reporter.add_behavior("Ball", folder / "Ball", BehaviorSettings(summary_freq=100, **settings), step=0)
    return reporter


def test_plugins_that_do_not_load_are_logged_and_skipped(installed, caplog):
    assert [type(writer).__name__ for writer in load_writers(load_settings(None))] == ["Steps"]

    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert [warning.split("'")[1] for warning in warnings] == ["absent", "exits", "forgets"]
    assert "no licence" in warnings[1]


def test_a_run_calls_an_installed_plugin(installed, train, tmp_path):
    assert train() == 0

    written = (tmp_path / "results" / "ppo" / "steps.txt").read_text(encoding="utf-8")
    assert written.splitlines() == ["Basic 100 True", "Basic 200 True"]


def test_a_writer_hears_properties_single_values_and_summaries(tmp_path):
    writer = Listener()
    reporter = open_reporter(tmp_path, writer, self_play={})
    reporter.add_episodes("Ball", np.float32([1, 5]), np.array([10, 20]), None)
    reporter.add_stats([Stat(kind.name, value, kind) for value in (2, 4) for kind in Aggregation])
    reporter.advance("Ball", 103, training=True)
    reporter.advance("Ball", 200, training=False)

    (_, kind, settings), self_play = writer.properties
    assert (kind, settings["summary_freq"], self_play) == ("hyperparameters", 100, ("Ball", "selfplay", True))
    assert writer.added[1] == ("Ball", "Environment/Cumulative Reward", 5, "HISTOGRAM")
    assert len(writer.added) == 4 + 8 + 2 * 2
    (category, first, step), (_, second, _) = writer.written
    reward = first["Environment/Cumulative Reward"]
    assert (category, step) == ("Ball", 100)
    assert (reward.full_dist, reward.mean, reward.std, reward.sum, reward.num) == ([1, 5], 3, 2, 6, 2)
    assert [first[kind.name].aggregated_value for kind in Aggregation] == [3, 4, 6, 3]
    assert {tag: summary.mean for tag, summary in second.items()} == {"Is Training": 0, "Step": 200}


def test_a_writer_that_fails_is_dropped_and_the_others_go_on(tmp_path, caplog):
    writer = Listener()
    reporter = open_reporter(tmp_path, Broken(), writer)
    reporter.add_metrics("Ball", {"Loss": np.array([1.0, 2.0])})
    reporter.advance("Ball", 100, training=True)

    assert writer.written[0][1]["Loss"].full_dist == [1, 2]
    assert caplog.text.count("Broken, in on_add_stat, failed") == caplog.text.count("server is down") == 1


@pytest.mark.parametrize("writers", [[], [Broken()]], ids=["none", "failed"])
def test_no_value_is_kept_without_a_writer(tmp_path, writers):
    reporter, values = open_reporter(tmp_path, *writers), np.arange(1000.0)
    reporter.add_metrics("Ball", {"Loss": values})
    tracemalloc.start()
    for _ in range(50):
        reporter.add_metrics("Ball", {"Loss": values})
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert kept < 5 * values.nbytes
