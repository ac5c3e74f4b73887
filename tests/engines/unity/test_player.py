from pathlib import Path

import pytest

from sparring.config.settings import EngineSettings
from sparring.engines.unity.game import find_player, player_arguments, prepare_log
from sparring.errors import GameError


@pytest.mark.parametrize(
    ("platform", "given", "files"),  # The first file is the right one.
    [
        ("linux", "Game", ["Game.x86_64", "Game.x86", "Game"]),
        ("linux", " Game.exe ", ["Game.x86", "Game"]),
        ("linux", "v1.2 [old]/Game.v2", ["v1.2 [old]/Game.v2", "v1.2 [old]/Game.x86_64"]),
        ("linux", "my.app.d/Game.x86_64", ["my.app.d/Game.x86_64"]),
        ("darwin", "Game", ["Game.app/Contents/MacOS/Game", "Game.app/Contents/MacOS/A"]),
        ("darwin", "Game.app/", ["Game.app/Contents/MacOS/Product", "Game.app/Contents/MacOS/.DS_Store"]),
        ("win32", "Game", ["Game.exe", "Game/Game.exe"]),
        ("win32", "Build [1]", ["Build [1]/Zoo.exe", "Build [1]/UnityCrashHandler64.exe"]),
        ("win32", ".", ["Game.exe"]),
    ],
)
def test_the_player_is_found_on_each_platform(platform, given, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()

    assert find_player(given, platform).samefile(files[0])


@pytest.mark.parametrize(("platform", "suffix"), [("linux", "x86_64"), ("darwin", "app"), ("win32", "exe")])
def test_a_missing_player_is_reported_with_what_was_looked_for(platform, suffix, tmp_path):
    (tmp_path / "Game").mkdir()

    with pytest.raises(GameError, match=rf"no Unity player.*Game\.{suffix}.*--env"):
        find_player(str(tmp_path / "Game"), platform)


def test_arguments_come_in_unitys_order():
    arguments = player_arguments(0, 7000, EngineSettings(no_graphics=True), Path("a b.log"), ["--x", "$y z"])

    assert arguments == [
        "-nographics",
        "-batchmode",
        "--mlagents-port",
        "7000",
        "-logFile",
        "a b.log",
        "--x",
        "$y z",
    ]


def test_only_the_first_player_renders_as_a_monitor():
    engine = EngineSettings(no_graphics_monitor=True)

    assert ["-nographics" in player_arguments(game, 1, engine, None, []) for game in (0, 1)] == [False, True]


def test_a_log_file_in_the_users_arguments_replaces_ours(tmp_path):
    assert prepare_log(0, tmp_path, ["-LOGFILE", "mine.log"]) is None
