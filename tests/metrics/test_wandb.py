"""Weights & Biases, offline. What it wrote is read back from its own file."""

import json
import struct
import sys

import pytest

wandb = pytest.importorskip("wandb")
from wandb.proto.wandb_internal_pb2 import Record  # noqa: E402

# A LevelDB log: each piece has a checksum, a length and a kind.
_BLOCK, _HEADER = 32768, struct.Struct("<IHB")
_WHOLE, _LAST = 1, 4


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    switches = {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "DISABLE_GIT": "true",
        "X_DISABLE_META": "true",
    }
    switches |= {
        "X_DISABLE_STATS": "true",
        "X_DISABLE_MACHINE_INFO": "true",
        "X_DISABLE_UPDATE_CHECK": "true",
    }
    switches |= {f"{kind}_DIR": str(tmp_path / "home") for kind in ("CONFIG", "CACHE", "DATA")}
    for name, value in switches.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    yield
    wandb.teardown()


def records(path):
    data, at, pieces = path.read_bytes(), 7, b""
    while at + _HEADER.size <= len(data):
        _, length, kind = _HEADER.unpack_from(data, at)
        at += _HEADER.size + length
        pieces += data[at - length : at]
        if kind in (_WHOLE, _LAST):
            yield Record.FromString(pieces)
            pieces = b""
        if -at % _BLOCK < _HEADER.size:
            at += -at % _BLOCK


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_it_gets_the_settings_and_every_summary_and_a_resume_continues_the_run(train, tmp_path):
    assert train("--wandb", "games", "--run-id", "first") == 0
    files = sorted(tmp_path.glob("results/first/run_logs/wandb/offline-run-*/*.wandb"))
    written = [record for file in files for record in records(file)]

    run = next(record.run for record in written if record.HasField("run"))
    assert (run.project, run.display_name) == ("games", "first")
    assert values(run.config.update)["default_settings"]["max_steps"] == 200
    rows = [values(record.history.item) for record in written if record.HasField("history")]
    lines = map(json.loads, (tmp_path / "results/first/metrics.jsonl").read_bytes().splitlines())
    assert [row["Basic/Step"] for row in rows] == [100, 200]
    for row, line in zip(rows, lines, strict=True):
        assert {tag: row[f"Basic/{tag}"] for tag in line["tags"]} == pytest.approx(line["tags"])
    axes = {record.metric.name: record.metric.step_metric for record in written if record.HasField("metric")}
    assert axes["Basic/Environment/Cumulative Reward"] == "Basic/Step"

    assert train("--wandb", "games", "--run-id", "first", "--resume", max_steps=300) == 0
    again = list(tmp_path.glob("results/first/run_logs/wandb/offline-run-*/*.wandb"))
    written = [record for file in again for record in records(file)]
    assert {record.run.run_id for record in written if record.HasField("run")} == {run.run_id}
    assert 300 in [values(record.history.item).get("Basic/Step") for record in written]


@pytest.mark.parametrize("failing", ["init", "log", "finish"])
def test_its_failure_costs_one_warning_and_nothing_else(train, tmp_path, monkeypatch, capsys, failing):
    class Service:
        def __getattr__(self, name):
            def call(*arguments, **options):
                if name == failing:
                    raise wandb.errors.CommError("unreachable")
                return self

            return call

    monkeypatch.setattr(wandb, "init", Service().init)

    assert train("--wandb", "games") == 0

    assert capsys.readouterr().out.count("unreachable") == 1
    assert (tmp_path / "results/ppo/Basic/Basic-201.onnx").exists()


def test_it_is_not_needed_unless_asked_for_and_then_the_extra_is_named(train, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as absent:
        absent.setitem(sys.modules, "wandb", None)

        assert train("--wandb", "games") == 2
        assert "sparring[wandb]" in capsys.readouterr().err and not (tmp_path / "results").exists()
        assert train() == 0
    assert "wandb" not in (tmp_path / "results/ppo/configuration.yaml").read_text()
