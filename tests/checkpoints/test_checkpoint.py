import os
import sys
from collections import deque, namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch

from sparring import files
from sparring.checkpoints.checkpoint import UnstorableState, load_replay, pack, read_checkpoint, unpack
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


OWN_CLASSES = """
import torch
from sparring.extend import PPO, RewardSignal

Encoder = torch.nn.Identity

class Algorithm(PPO):
    pass

class Signal(RewardSignal):
    def reward(self, batch):
        return torch.ones(len(batch.masks))

class Body(torch.nn.Module):
    def __init__(self, sensors):
        super().__init__()

    def forward(self, observations):
        return observations[0]
"""


@pytest.fixture
def trained_with(train, monkeypatch):
    """Train with classes of the module `own_classes`, and leave it unimported."""

    def run(behavior):
        monkeypatch.syspath_prepend(Path.cwd())
        Path("own_classes.py").write_text(OWN_CLASSES, encoding="utf-8")
        assert train(max_steps=1, **behavior) == 0
        del sys.modules["own_classes"]
        assert read_checkpoint(CHECKPOINT).step == 2 and main(["inspect", "results/ppo"]) == 0

    yield run
    sys.modules.pop("own_classes", None)


@pytest.mark.parametrize(
    "behavior",
    [
        {"network_settings": {"encoders": {"Basic": "own_classes:Encoder"}}},
        {"network_settings": {"body": "own_classes:Body"}},
        {"trainer_type": "own_classes:Algorithm"},
    ],
    ids=["encoder", "body", "algorithm"],
)
def test_a_checkpoint_imports_a_custom_class_only_when_told_to(trained_with, capsys, behavior):
    trained_with(behavior)

    assert main(["export", "results/ppo"]) == 1
    assert "--import-encoders" in capsys.readouterr().err and "own_classes" not in sys.modules
    assert main(["export", "results/ppo", "--import-encoders"]) == 0


def test_a_custom_reward_signal_is_never_imported_for_its_checkpoint(trained_with):
    trained_with({"reward_signals": {"bonus": "own_classes:Signal"}})

    assert main(["export", "results/ppo"]) == 0 and "own_classes" not in sys.modules


@pytest.mark.parametrize(
    "own", [{"trainer_type": "own_classes:Algorithm"}, {"reward_signals": {"bonus": "own_classes:Signal"}}]
)
def test_starting_from_a_checkpoint_imports_none_of_its_classes(trained_with, train, own):
    trained_with(own)

    assert (
        train("--run-id", "next", "--initialize-from", "ppo", max_steps=1)
        == train("--resume", max_steps=5)
        == 0
    )
    assert "own_classes" not in sys.modules


def test_a_state_comes_back_from_a_file_with_its_types(tmp_path):
    records = np.array([(1, 0.5)], [("age", np.int64), ("reward", np.float32)])
    state = {
        ("Sumo", 1): [records, np.zeros((0, 3), bool), np.float32(0.1), torch.arange(3)],
        7: (None, 2**100, b"\xff", {3}, deque([np.int8(1)], 4), torch.Size([2])),
    }
    torch.save(pack(state, "state"), tmp_path / "state.pt")

    assert repr(unpack(torch.load(tmp_path / "state.pt", weights_only=True))) == repr(state)


@pytest.mark.parametrize(
    "value", [Path(), np.array([None]), namedtuple("Pair", "a b")(1, 2), {frozenset(): 1}]
)
def test_what_would_not_come_back_as_it_was_is_refused_by_name(value):
    with pytest.raises(UnstorableState, match=r"state\['part'\]"):
        pack({"part": value}, "state")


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
