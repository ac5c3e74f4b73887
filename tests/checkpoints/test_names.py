"""Every behavior name can be saved, or is refused before training."""

import shutil
import unicodedata
from contextlib import suppress

import pytest

from sparring.checkpoints.checkpoint import find_checkpoints, read_checkpoint
from sparring.checkpoints.folder import RunFolder
from sparring.errors import SparringError
from sparring.spec import BehaviorSpec, Sensor
from tests.shaped_game import ShapedGame, Side

SPEC = BehaviorSpec((Sensor("eye", (2,)),), 0, (2,))


def game(*names):
    return ShapedGame(*(Side(name, SPEC) for name in names))


def saved(folder):
    return {each.behavior: each.step for each in map(read_checkpoint, find_checkpoints(folder))}


def test_long_names_and_names_of_other_files_are_saved_and_resumed(play):
    names = ["球" * 90, "球" * 91, "A", "A.onnx", "A.onnx.partial", "A.newer1", "best"]

    play(game(*names), max_steps=80, judged_episodes=2)
    result = play(game(*names), max_steps=84, resume=True)

    assert saved(result.folder) == dict.fromkeys(names, 88)
    assert saved(result.folder / "best").keys() == set(names)
    assert len({path.read_bytes() for path in result.models.values()}) == len(names)


@pytest.mark.parametrize("name", ["best", "B.onnx"])
def test_a_folder_that_holds_such_a_name_unescaped_is_still_found(play, name):
    run = play(game(name), max_steps=20).folder
    written = RunFolder(run).behavior(name)
    shutil.move(written, run / name)

    play(game(name), max_steps=24, resume=True)

    assert read_checkpoint(run / name / "checkpoint.pt").step == 28 and (run / f"{name}.onnx").is_file()


@pytest.mark.parametrize("names", [("ball", "Ball"), ("é", unicodedata.normalize("NFD", "é"))])
def test_names_that_the_file_system_confuses_are_refused_before_training(play, tmp_path, names):
    first, second = (tmp_path / "ppo" / name for name in names)
    play(game(names[0]), max_steps=4)
    with suppress(OSError):
        second.symlink_to(first)  # as on a file system that does confuse them
    if not second.exists():
        pytest.skip("this system tells the names apart, and allows no links")
    both = game(*names)

    with pytest.raises(SparringError, match="overwrite each other"):
        play(both, resume=True)

    assert both.exchanges == 0


def test_a_path_that_is_too_long_for_the_system_is_refused_before_training(monkeypatch, tmp_path):
    results, name = tmp_path, "n" * 100
    try:  # Go as deep as still leaves room for the run's own files.
        while len(str(results)) < 5000:
            (results / ("d" * 20) / ("p" * 60)).mkdir(parents=True)
            results /= "d" * 20
        pytest.skip("this system has no such limit")
    except OSError:
        pass
    deep = game(name)

    with pytest.raises(SparringError, match="too long"):
        deep.train(results, {"default_settings": {"max_steps": 8}})

    assert deep.exchanges == 0
