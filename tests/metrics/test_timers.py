from sparring.metrics import run_logs
from sparring.metrics.run_logs import Timers


def test_each_lap_gets_the_time_since_the_previous_one(monkeypatch):
    monkeypatch.setattr(run_logs, "perf_counter", iter([10.0, 11.0, 13.0, 17.0, 25.0]).__next__)
    timers = Timers()

    for stage in ["game", "acting", "game"]:
        timers.lap(stage)

    assert timers.seconds == {"game": 5.0, "acting": 2.0}
    assert timers.counts == {"game": 2, "acting": 1}
    assert timers.elapsed == 15.0
