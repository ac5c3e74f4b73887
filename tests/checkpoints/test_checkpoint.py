import os
import sys
from pathlib import Path

import pytest
import torch

from sparring import files
from sparring.checkpoints.checkpoint import load_replay, read_checkpoint
from sparring.checkpoints.folder import RunFolder, file_name
from sparring.cli.main import main
from sparring.errors import CheckpointError

CHECKPOINT = Path("results/ppo/Basic/checkpoint.pt")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_a_cut_file_and_one_with_pickled_code_are_refused_and_nothing_runs(train):
    train()
    whole = CHECKPOINT.read_bytes()
    CHECKPOINT.with_name("Basic-201.pt").unlink()  # It would stand in.
    torch.save({"format": "sparring-checkpoint", "version": 1, "policy": Trap()}, "trap.pt")

    for content in (b"", whole[: len(whole) // 2], whole[:-9], Path("trap.pt").read_bytes()):
        CHECKPOINT.write_bytes(content)
        with pytest.raises(CheckpointError, match="damaged"):
            read_checkpoint(CHECKPOINT)
    assert not Path("sprung").exists()


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    torch.save({"format": "sparring-checkpoint", "version": 99}, tmp_path / "later.pt")
    with pytest.raises(CheckpointError, match=r"version 99.*Upgrade"):
        read_checkpoint(tmp_path / "later.pt")


def test_export_writes_the_model_that_training_wrote_from_any_checkpoint(train):
    train(checkpoint_interval=100)
    models = [Path("results/ppo/Basic.onnx"), Path("results/ppo/Basic/Basic-100.onnx")]
    latest, early = (path.read_bytes() for path in models)
    for path in models:
        path.unlink()

    assert main(["export", "results/ppo"]) == main(["export", "results/ppo/Basic/Basic-100.pt"]) == 0
    assert (
        main(["export", str(CHECKPOINT), "-o", "ship/it.onnx"])
        == main(["export", "results/ppo", "-o", "all"])
        == 0
    )

    written = [path.read_bytes() for path in (*models, Path("ship/it.onnx"), Path("all/Basic.onnx"))]
    assert written == [latest, early, latest, latest] and early != latest
    assert main(["export", "results"]) == main(["export", "nothing.pt"]) == 1


def test_a_checkpoint_imports_its_custom_encoder_only_when_told_to(train, capsys):
    Path("own_encoder.py").write_text("from torch.nn import Identity as Net\n", encoding="utf-8")
    assert train(network_settings={"encoders": {"Basic": "own_encoder:Net"}}) == 0
    del sys.modules["own_encoder"]

    assert main(["export", "results/ppo"]) == 1
    assert "--import-encoders" in capsys.readouterr().err and "own_encoder" not in sys.modules
    assert main(["export", "results/ppo", "--import-encoders"]) == 0


def test_a_full_disk_leaves_the_last_checkpoint_whole(train, capsys, monkeypatch):
    train()

    def no_room(_):
        raise OSError(28, "No space left on device")

    calls = iter([os.fsync])  # Only the configuration still fits.
    monkeypatch.setattr(files.os, "fsync", lambda descriptor: next(calls, no_room)(descriptor))
    status = train("--resume", max_steps=400, checkpoint_interval=100)

    assert status == 1 and "No space left" in capsys.readouterr().err
    assert read_checkpoint(CHECKPOINT).step == 201 and not list(Path().rglob("*.partial"))


@pytest.mark.parametrize(
    "name", ["../up", "/etc/x", "a\\b", "..", "C:x", "nul", "run_logs", "", "a.", "%2F", "a\n"]
)
def test_no_behavior_name_leaves_the_run_folder_or_collides(name, tmp_path):
    folder = RunFolder(tmp_path)

    paths = [folder.behavior(name), folder.model(name)]

    assert all(path.resolve().parent == tmp_path.resolve() and path != folder.logs for path in paths)
    assert folder.behavior(name) != folder.behavior(file_name(name))
    assert file_name("My Behavior (ü)") == "My Behavior (ü)"


def test_a_replay_file_of_the_first_release_is_refused_wherever_its_data_is_zeroed(tmp_path):
    whole = (Path(__file__).parents[1] / "released/0.1.0/sac/3DBall/last_replay_buffer.pt").read_bytes()
    path, loaded = tmp_path / "replay.pt", []
    replay = type("Replay", (list,), {"load_state_dict": lambda _, state: loaded.append(state)})()
    path.write_bytes(whole)
    load_replay(replay, path)
    assert loaded.pop()["added"] > 0

    for start in range(4096, len(whole) - 4096, 4096):
        path = tmp_path / f"{start}.pt"
        path.write_bytes(whole[:start] + bytes(4096) + whole[start + 4096 :])
        if path.read_bytes() != whole:
            with pytest.raises(CheckpointError, match="replay buffer"):
                load_replay(replay, path)
