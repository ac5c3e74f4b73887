import json
from pathlib import Path

import pytest

from sparring.metrics import run_logs
from sparring.metrics.run_logs import Timers, TrainingStatus
from tests.reference_data import reference


@pytest.fixture
def path(tmp_path):
    return tmp_path / "training_status.json"


def add(status, step, *, behavior="Ball", exported=True, reward=1.0):
    model = Path(f"{step}.onnx") if exported else None
    status.add_checkpoint(behavior, step=step, model=model, checkpoint=Path(f"{step}.pt"), reward=reward)


def read(path):
    return json.loads(path.read_bytes(), parse_constant=pytest.fail)


def steps(path, behavior="Ball"):
    return [entry["steps"] for entry in read(path)[behavior]["checkpoints"]]


def test_a_real_file_is_continued_in_its_own_layout(path):
    real = read(reference("unity/runs/3DBall-0.30.0/run_logs/training_status.json"))
    path.write_text(json.dumps(real), "utf-8")
    status = TrainingStatus(path)

    add(status, 600_000, behavior="3DBall")
    status.set_final("3DBall", Path("3DBall.onnx"))

    ours = read(path)
    *earlier, added = ours["3DBall"]["checkpoints"]
    assert earlier == real["3DBall"]["checkpoints"]
    assert list(added) == list(earlier[0])
    assert ours["3DBall"]["final_checkpoint"] == {**added, "file_path": "3DBall.onnx"}


def test_a_new_file_has_the_metadata_of_a_real_one(path):
    real = read(reference("unity/runs/3DBall-0.30.0/run_logs/training_status.json"))["metadata"]
    add(TrainingStatus(path), 1)

    assert list(read(path)["metadata"]) == list(real)
    assert read(path)["metadata"]["stats_format_version"] == real["stats_format_version"]


def test_a_checkpoint_replaces_those_at_its_step_or_later(path):
    for step in [100, 200, 300]:
        add(TrainingStatus(path), step)
    add(TrainingStatus(path), 200, reward=float("nan"))

    assert [(c["steps"], c["reward"]) for c in read(path)["Ball"]["checkpoints"]] == [(100, 1), (200, None)]


def test_keeping_checkpoints_touches_one_behavior_only(path):
    status = TrainingStatus(path)
    for step in [100, 200, 300]:
        add(status, step)
        add(status, step, behavior="Other")

    status.keep_checkpoints("Ball", {200, 300, 400})

    assert (steps(path), steps(path, "Other")) == ([200, 300], [100, 200, 300])


def test_the_final_model_is_described_by_the_last_export_that_worked(path):
    status = TrainingStatus(path)
    add(status, 100)
    add(status, 200, exported=False)

    status.set_final("Ball", Path("Ball.onnx"))

    assert read(path)["Ball"]["checkpoints"][-1]["file_path"] is None
    assert read(path)["Ball"]["final_checkpoint"]["steps"] == 100


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lessons_and_ratings_are_kept_however_an_editor_saved_them(path, encoding):
    path.write_text('{"mass": {"lesson_num": 2}, "Ball": {"elo": 1250.5}}', encoding)

    add(TrainingStatus(path), 100)

    assert (read(path)["mass"], read(path)["Ball"]["elo"]) == ({"lesson_num": 2}, 1250.5)


@pytest.mark.parametrize(
    "content",
    [b"", b'{"Ball": {"chec', b"\xff\x00\x81", b"[]", b'{"Ball": 1}', b'{"Ball": {"checkpoints": [{}]}}'],
)
def test_a_damaged_file_warns_and_starts_empty(path, caplog, content):
    path.write_bytes(content)

    add(TrainingStatus(path), 100)

    [warning] = caplog.messages
    assert str(path) in warning
    assert steps(path) == [100]


def test_failed_writes_warn_once_and_lose_nothing(path, caplog):
    status = TrainingStatus(path)
    path.mkdir()
    add(status, 100)
    add(status, 200)
    path.rmdir()
    add(status, 300)

    assert len(caplog.messages) == 1
    assert steps(path) == [100, 200, 300]


def test_each_lap_gets_the_time_since_the_previous_one(monkeypatch):
    monkeypatch.setattr(run_logs, "perf_counter", iter([10.0, 11.0, 13.0, 17.0, 25.0]).__next__)
    timers = Timers()

    for stage in ["game", "acting", "game"]:
        timers.lap(stage)

    assert timers.seconds == {"game": 5.0, "acting": 2.0}
    assert timers.counts == {"game": 2, "acting": 1}
    assert timers.elapsed == 15.0
