"""The client, against the stand-in. Nothing here runs StarCraft II."""

import os
import subprocess
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest

import sparring
from sparring.config.starcraft import MINI_GAMES, SCREEN_LAYERS, StarCraftSettings
from sparring.engines.starcraft import connection
from sparring.engines.starcraft import games as g
from sparring.engines.starcraft.connection import find_install
from sparring.engines.starcraft.real import RealGames
from sparring.engines.starcraft.simulation import SimulatedGames
from sparring.errors import GameError
from sparring.steps import DECIDING, TERMINATED, TRUNCATED

ONLY = np.array([0])


def launch(name, timeout=120, **settings):
    return closing(RealGames(name, StarCraftSettings(**settings), 1, seed=7, timeout=timeout))


def command(*row):
    return g.Commands(*np.array(row)[:, None])


def assert_nothing_is_left(root):
    for line in (root / "launches").read_text().splitlines():
        process, folder = line.split(" ", 1)
        assert not psutil.pid_exists(int(process))
        assert not Path(folder).exists()


def test_the_client_sees_what_the_simulation_behind_the_socket_shows(install, monkeypatch):
    root = install("loading", "old_move", "already_ended")
    monkeypatch.setenv("http_proxy", "not a proxy")
    settings = {"screen": [34, 21], "step_mul": 24, "layers": list(SCREEN_LAYERS)}
    twin = SimulatedGames("DefeatRoaches", StarCraftSettings(**settings), 1, np.random.default_rng(7))
    rng, endings, functions = np.random.default_rng(0), set(), set()
    with launch("DefeatRoaches", **settings) as games:
        seen, expected = games.restart(ONLY), twin.restart(ONLY)
        for turn in range(200):
            np.testing.assert_equal(tuple(seen), tuple(expected))
            if seen.ending[0]:
                endings.add(seen.ending[0])
                seen, expected = games.restart(ONLY), twin.restart(ONLY)
                continue
            function = rng.choice(np.flatnonzero(seen.available)) if turn < 110 else g.NO_OP
            y, x = divmod(rng.choice(np.flatnonzero(seen.own | (function != g.SELECT_POINT))), 34)
            functions.add(function)
            seen, expected = (each.step(ONLY, command(function, turn % 4, x, y)) for each in (games, twin))

    assert (endings, len(functions)) == ({TERMINATED, TRUNCATED}, g.FUNCTIONS)
    assert_nothing_is_left(root)


def test_a_stub_a_hard_reset_and_a_refusal_are_lived_through(install):
    install("stub", "hard_reset")
    with launch("MoveToBeacon", step_mul=960) as games:
        first = games.restart(ONLY)
        refused = games.step(ONLY, command(g.MOVE, 0, 1, 1))
        last = games.step(ONLY, command(g.SELECT_ARMY, 0, 0, 0))
        again = games.restart(ONLY)
        with pytest.raises(GameError, match=r"\(32, 0\) is off the 32 x 32 screen"):
            games.step(ONLY, command(g.MOVE, 0, 32, 0))

    assert (refused.refused, refused.ending[0]) == (1, DECIDING)
    assert (last.refused, last.ending[0], last.reward[0]) == (0, TRUNCATED, 0)
    assert np.array_equal(last.screen, refused.screen)
    assert again.own.any()
    assert not np.array_equal(again.screen, first.screen)


def test_two_processes_are_played_through_the_env_flag(install):
    root = install()
    settings = {"env_settings": {"num_envs": 2, "timeout_wait": 120}}

    scores = sparring.evaluate("baseline:scripted", "sc2:MoveToBeacon", settings, episodes=2, seed=0)

    assert scores["Master"] == scores["Sub"]
    assert (scores["Master"].mean_length, scores["Master"].min_reward > 18) == (120, True)
    assert len((root / "launches").read_text().splitlines()) == 2
    assert_nothing_is_left(root)


@pytest.mark.parametrize(
    ("name", "quirk", "message"),
    [
        ("MoveToBeacon", "crash", r"(?s)StarCraft II (exited with status 3|closed).*out of video memory"),
        ("Damaged", "none", "refused create_game: InvalidMapData not a map"),
        pytest.param("MoveToBeacon", "silent", "did not answer within 20 s", marks=pytest.mark.long),
    ],
)
def test_a_failing_game_is_explained_and_cleared_away(install, name, quirk, message):
    root = install(quirk)
    settings = {"env_settings": {"timeout_wait": 20 if quirk == "silent" else 120}}

    with pytest.raises(GameError, match=message):
        sparring.evaluate("baseline:random", f"sc2:{name}", settings)

    assert_nothing_is_left(root)


def test_a_missing_game_or_map_says_where_to_get_it(install):
    with pytest.raises(GameError, match=r"Set SC2PATH.*github\.com/Blizzard"):
        launch("MoveToBeacon")
    install()
    with pytest.raises(GameError, match=r"Did you mean 'MoveToBeacon'.*pysc2#get-the-maps"):
        launch("MoveToBacon")
    with pytest.raises(GameError, match="There is no map"):
        launch("../mini_games/MoveToBeacon")


@pytest.mark.parametrize(
    ("platform", "program"),
    [("linux", "SC2_x64"), ("darwin", "SC2.app/Contents/MacOS/SC2"), ("win32", "SC2_x64.exe")],
)
def test_the_highest_numbered_version_is_started_as_its_platform_needs(
    tmp_path, monkeypatch, platform, program
):
    for version in ("Base99999", "Base100000", "BaseOld"):
        (tmp_path / "Versions" / version / program).parent.mkdir(parents=True)
        (tmp_path / "Versions" / version / program).touch()
    monkeypatch.setenv("SC2PATH", str(tmp_path))

    found = find_install(platform)

    assert found.program == tmp_path / "Versions" / "Base100000" / program
    assert found.working_folder == (tmp_path / "Support64" if platform == "win32" else None)
    assert (str(tmp_path / "Libs") in found.environment.get("LD_LIBRARY_PATH", "")) == (platform == "linux")


@pytest.mark.parametrize("platform", ["win32", "darwin", "linux"])
def test_the_game_opens_in_a_window_where_it_has_graphics(tmp_path, monkeypatch, platform):
    for program in ("SC2_x64", "SC2_x64.exe", "SC2.app/Contents/MacOS/SC2"):
        (path := tmp_path / "Versions/Base1" / program).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    monkeypatch.setenv("SC2PATH", str(tmp_path))
    monkeypatch.setattr(connection, "ChildProgram", player := mock.Mock())

    connection.Connection(find_install(platform), 1, 1).close()

    assert ("-displayMode 0" in " ".join(player.call_args.args[1])) == (platform != "linux")


@pytest.mark.pysc2
@pytest.mark.parametrize("name", MINI_GAMES)
def test_pysc2_sees_the_same_frames_and_scores(install, tmp_path, name):
    if not (python := os.environ.get("SPARRING_PYSC2_PYTHON")):
        pytest.skip("set SPARRING_PYSC2_PYTHON to a Python that has pysc2-evolved")
    install()
    player = Path(__file__).parents[2] / "fake_starcraft" / "pysc2_player.py"
    subprocess.run([python, "-I", player, name, "34", "26", "7", "2", tmp_path / "seen.npz"], check=True)
    theirs = np.load(tmp_path / "seen.npz")

    with launch(name, screen=[34, 26], layers=theirs["layers"].tolist()) as games:
        ours = [games.restart(ONLY)]
        for row in theirs["commands"]:
            if ours[-1].ending[0]:
                ours.append(games.restart(ONLY))
            ours.append(games.step(ONLY, command(*row)))

    screens, _, available, rewards, endings = (
        np.concatenate(each) for each in list(zip(*ours, strict=True))[:5]
    )
    assert theirs["layers"].tolist() == list(SCREEN_LAYERS)
    np.testing.assert_array_equal(screens, theirs["screens"])
    np.testing.assert_array_equal(available, theirs["available"])
    np.testing.assert_array_equal(rewards, theirs["rewards"])
    np.testing.assert_array_equal(endings != DECIDING, theirs["last"])
    assert rewards.any()
    assert rewards.sum() == theirs["scores"][theirs["last"]].sum()
