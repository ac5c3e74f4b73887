"""Files that another program has open. Windows really refuses them; elsewhere its refusals are imitated."""

import errno
import json
import os
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import sparring
from sparring import files
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.errors import CheckpointError
from sparring.spec import BehaviorSpec, Sensor
from sparring.tools.report.runs import read_runs
from tests.shaped_game import ShapedGame, Side

SPEC = BehaviorSpec((Sensor("eye", (2,)),), 0, (2,))
SAC = {"batch_size": 8, "buffer_size": 500, "steps_per_update": 50, "save_replay_buffer": True}


def game():
    return ShapedGame(Side("A", SPEC))


@pytest.fixture
def held(monkeypatch):
    """Hold files as a viewer does, so that they cannot be replaced or deleted. `alone` also bars opening them."""
    monkeypatch.setattr(files, "_PAUSES", (0,), raising=False)

    @contextmanager
    def hold(*paths, alone=False):
        def refusing(function):
            def call(*arguments, **options):
                if hit := [
                    each for each in arguments if isinstance(each, str | Path) and Path(each) in paths
                ]:
                    raise PermissionError(errno.EACCES, "The file is used by another process", str(hit[0]))
                return function(*arguments, **options)

            return call

        with ExitStack() as stack, monkeypatch.context() as patch:
            if os.name == "nt":
                import _winapi

                for path in paths:
                    sharing = 0 if alone else 3  # FILE_SHARE_READ and FILE_SHARE_WRITE
                    access = _winapi.GENERIC_READ, sharing, 0, _winapi.OPEN_EXISTING, 0, 0
                    stack.callback(_winapi.CloseHandle, _winapi.CreateFile(str(path), *access))
            else:
                for name in ("replace", "rename", "unlink"):
                    patch.setattr(os, name, refusing(getattr(os, name)))
                if alone:
                    patch.setattr(Path, "open", refusing(Path.open))
                    patch.setattr("builtins.open", refusing(open))
                    patch.setattr("io.open", refusing(open))
            yield

    return hold


def test_everything_is_saved_and_found_although_every_file_is_held(play, held, caplog, tmp_path):
    own = {"trainer_type": "sac", "hyperparameters": SAC, "judged_episodes": 8, "keep_checkpoints": 1}
    run = play(game(), max_steps=100, **own).folder
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}

    with held(*before):
        result = play(game(), resume=True, max_steps=300, **own)

    assert "Close any program that has it open" in caplog.text and "disk space" not in caplog.text
    assert result.models["A"].read_bytes() == (run / "A/A-304.onnx").read_bytes() != before[run / "A.onnx"]
    assert read_checkpoint(run / "A/checkpoint.pt").step == 304 and "newer" in caplog.messages[-1]
    assert read_checkpoint(run / "best/A/checkpoint.pt").step > 104
    assert sparring.export_onnx(run, tmp_path / "out.onnx")[0].read_bytes() == result.models["A"].read_bytes()
    assert read_runs([run])[0].settings["behaviors", "A", "max_steps"] == "300"

    caplog.set_level("INFO", "sparring")
    play(game(), resume=True, max_steps=320, **own)

    assert "Resuming A from step 304" in caplog.text and "last_replay_buffer.newer1.pt." in caplog.text
    assert not list(run.rglob("*newer*")) and [path.name for path in run.glob("A/A-*.pt")] == ["A-324.pt"]


def test_the_newest_content_is_found_whichever_copies_are_held(held, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"0")

    def save(content):
        with files.saving(path) as file:
            file.write(content)
        assert files.current(path).read_bytes() == content

    with held(path):
        save(b"1")
    with held(files.current(path)):
        save(b"2")
    save(b"3")

    assert list(tmp_path.iterdir()) == [path]


def test_summaries_wait_for_a_held_log_and_a_held_checkpoint_is_not_called_damaged(play, held):
    run = play(game(), max_steps=100).folder

    with held(run / "metrics.jsonl", alone=True):
        play(game(), resume=True, max_steps=200)
    with held(run / "A/checkpoint.pt", alone=True), pytest.raises(CheckpointError, match="has it open"):
        read_checkpoint(run / "A/checkpoint.pt")
    play(game(), resume=True, max_steps=250)

    steps = [json.loads(line)["step"] for line in (run / "metrics.jsonl").read_bytes().splitlines()]
    assert steps == [50, 100, 150, 200, 250] and not list(run.glob("*.rest"))


def test_a_checkpoint_that_cannot_be_written_keeps_no_other_file_from_being_saved(
    play, monkeypatch, tmp_path
):
    opener = Path.open

    def failing(path, *arguments, **options):
        if path == tmp_path / "ppo/A/checkpoint.pt.partial":
            raise OSError(errno.EIO, "Input/output error")
        return opener(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", failing)
    with pytest.raises(CheckpointError, match=r"checkpoint\.pt: Input/output error") as raised:
        play(game(), judged_episodes=8)

    assert all((tmp_path / "ppo" / name).exists() for name in ("A/A-204.pt", "A.onnx", "best/A.onnx"))
    assert "disk space" not in str(raised.value)
