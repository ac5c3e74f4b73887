"""A results folder that is deleted in mid-run comes back whole."""

import json
import os
import shutil

import pytest

from sparring.checkpoints.folder import sole_use
from sparring.config.settings import CheckpointSettings
from sparring.errors import ConfigError
from sparring.spec import BehaviorSpec, Sensor
from sparring.tools.report.history import read_histories
from sparring.training import checkpointer
from tests.shaped_game import ShapedGame, Side

SPEC = BehaviorSpec((Sensor("eye", (2,)),), 0, (2,))
SAC = {"batch_size": 8, "buffer_size": 500, "steps_per_update": 50, "save_replay_buffer": True}


class Eventful(ShapedGame):
    """Calls a function at each of some exchanges."""

    def __init__(self, events, *names):
        super().__init__(*(Side(name, SPEC) for name in names))
        self.events = events

    def step(self, actions):
        self.events.get(self.exchanges, lambda: None)()
        return super().step(actions)


def contents(run):
    return {path.relative_to(run).as_posix(): path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_all_files_come_back_with_their_history_also_of_a_behavior_that_has_finished(play, tmp_path):
    run, before = tmp_path / "ppo", {}
    finding = {"code": "old", "severity": "note", "summary": "", "evidence": "", "fix": ""}
    play(Eventful({}, "A"), max_steps=4)
    (run / "findings.jsonl").write_text(json.dumps(finding) + "\n", encoding="utf-8")
    earlier = {name for name in contents(run) if "A-" in name or "events" in name}  # These are not kept.
    early = {"trainer_type": "sac", "hyperparameters": SAC, "max_steps": 100}

    def delete():
        before.update(contents(run))
        shutil.rmtree(run)

    play(Eventful({45: delete}, "A", "B"), top={"behaviors": {"B": early}}, judged_episodes=8, resume=True)

    after = contents(run)
    assert {"configuration.yaml", "B.onnx", "best/B.onnx", "B/last_replay_buffer.pt"} <= before.keys()
    assert before.keys() <= after.keys() | earlier | {"best/A/judged.pt"}
    rewritten = ".json", "buffer.pt", "A/checkpoint.pt", "A/judged.pt", "A.onnx"
    grown = {name for name in before.keys() - earlier if not name.endswith(rewritten)}
    assert not [name for name in grown if not after[name].startswith(before[name])]
    assert [row.step for row in read_histories(run, [])["A"].rows] == [50, 100, 150, 200]
    assert json.loads(after["run_logs/training_status.json"]).keys() >= {"A", "B"}


def test_a_resumed_runs_files_and_its_lock_come_back_before_the_next_save(play, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointer, "_SECONDS_BETWEEN_LOOKS", 0)
    run, seen = play(Eventful({}, "A"), max_steps=100, judged_episodes=8).folder, {}
    before = contents(run)

    def look():
        seen.update(contents(run))
        with (
            pytest.raises(ConfigError, match="Another"),
            sole_use(CheckpointSettings(results_dir=str(tmp_path))),
        ):
            pass

    # Windows does not let go of the lock.
    play(Eventful({3: lambda: shutil.rmtree(tmp_path, ignore_errors=True), 5: look}, "A"), resume=True)

    for name in ("A/checkpoint.pt", "A.onnx", "best/A/checkpoint.pt", "best/A.onnx", "metrics.jsonl"):
        assert seen[name] == before[name]
    assert "configuration.yaml" in seen


@pytest.mark.skipif(os.name == "nt", reason="Windows deletes no file that is open")
def test_a_folder_that_is_deleted_while_the_last_checkpoint_is_written_gets_it(play, tmp_path, monkeypatch):
    run, fsync = tmp_path / "ppo", os.fsync

    def delete_once(descriptor):
        if (run / "A/checkpoint.pt.partial").exists():
            shutil.rmtree(run)
            monkeypatch.setattr(os, "fsync", fsync)

    def interrupt():
        monkeypatch.setattr(os, "fsync", delete_once)
        raise KeyboardInterrupt

    play(Eventful({3: interrupt}, "A"))

    assert os.fsync is fsync and {"A/checkpoint.pt", "A.onnx", "configuration.yaml"} <= contents(run).keys()
