"""Each broken game gets its own cause and no other fault. No healthy game gets any."""

import sys
from pathlib import Path

import pytest

from sparring.config.load import load_settings
from sparring.config.starcraft import MINI_GAMES
from sparring.engines.builtin.engine import SCENES, TEAM_GAMES
from tests.broken_games import FetchScene
from tests.fake_unity.client import free_ports, playing
from tests.reference_data import reference

FETCH, LOTTERY = "gym:tests.broken_games:Fetch-v0", "gym:tests.broken_games:Lottery-v0"


def config(copies=24, behavior=None, **kwargs):
    return {"env_settings": {"num_envs": copies, "env_kwargs": kwargs}, "default_settings": behavior or {}}


@pytest.fixture
def in_editor(doctor, monkeypatch):
    monkeypatch.setattr("sparring.tools.doctor.play._LONGEST_SEARCH", 5000)  # for a reward that never varies

    def run(flaw, **options):
        monkeypatch.setattr("sparring.engines.unity.env.EDITOR_PORT", port := free_ports())
        with playing(port, FetchScene(flaw, **options)):
            return doctor(None)

    return run


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("shows zeros", "constant-observations"),
        ("shows millimetres", "huge-observations"),
        ("pays NaN", "not-finite"),
        ("pays nothing", "no-reward"),
        ("pays millions", "huge-reward"),
        ("pays millionths", "tiny-reward"),
        ("has no way out", "endless-episodes"),
        ("masks everything", "masked-branch"),
        ("ends at once", "instant-episodes"),
        ("ignores actions", "actions-ignored"),
        ("charges for living", "dying-pays"),
        ("charges for moving", "standing-pays"),
        ("pays for living", "standing-pays"),
    ],
)
def test_a_broken_python_game_gets_its_cause(doctor, flaw, cause):
    visit = doctor(FETCH, config=config(1 if cause == "endless-episodes" else 24, flaw=flaw))

    assert (visit.status, visit.codes("fault")) == (1, {cause})


@pytest.mark.parametrize(
    ("flaw", "cause", "evidence"),
    [
        ("renders nothing", "blank-camera", "'camera' were black"),
        ("divides by zero", "not-finite", "inf at index 2"),
        ("masks the moves", "masked-branch", "No branch allowed more than one"),
        ("ignores actions", "actions-ignored", "no observation, reward or ending"),
    ],
)
def test_a_broken_unity_game_gets_its_cause(in_editor, flaw, cause, evidence):
    visit = in_editor(flaw)

    assert (visit.status, visit.codes("fault")) == (1, {cause})
    assert evidence in visit.finding(cause)["evidence"]


def test_group_rewards_are_only_mentioned_since_the_auto_preset_turns_to_poca(in_editor):
    visit = in_editor("pays the group")

    assert (visit.status, visit.codes("fault")) == (0, set())
    assert "who earned them" in visit.finding("groups-without-poca")["evidence"]


@pytest.mark.parametrize(("flaw", "idles"), [("pays after the end", False), ("praises too late", True)])
def test_a_reward_that_comes_after_its_episode_is_mentioned(in_editor, flaw, idles):
    assert "first-decision-reward" in in_editor(flaw, idles=idles).codes("note")


def test_the_pay_for_the_zero_action_that_unity_takes_after_a_reset_is_no_finding(in_editor):
    assert in_editor(None, idles=True).result["findings"] == []


@pytest.mark.parametrize(
    ("flaw", "notes"),
    [
        (None, set()),
        ("shows one thing twice", {"duplicate-inputs"}),
        ("leaves an input unused", {"unused-inputs"}),
    ],
)
def test_what_does_no_harm_is_a_note(doctor, flaw, notes):
    visit = doctor(FETCH, config=config(flaw=flaw))

    assert (visit.status, visit.codes("fault"), visit.codes("note")) == (0, set(), notes)


@pytest.mark.parametrize(
    ("game", "behavior", "faults", "notes"),
    [
        ("Sumo", {}, {"teams-without-self-play"}, set()),
        ("Drawbridge", {}, {"groups-without-poca"}, set()),
        ("Maze", {}, {"no-reward"}, set()),
        ("3DBall", {"reward_signals": {"extrinsic": {"gamma": 0.3}}}, {"gamma-too-low"}, set()),
        ("3DBall", {"reward_signals": {"extrinsic": {"strength": 1e4}}}, {"huge-reward"}, set()),
        ("3DBall", {"max_steps": 5000, "hyperparameters": {}}, {"no-updates"}, set()),
        ("3DBall", {"time_horizon": 2}, set(), {"short-horizon"}),
        ("3DBall", {"hyperparameters": {"buffer_size": 8, "batch_size": 8}}, set(), {"small-buffer"}),
    ],
)
def test_settings_at_odds_with_the_game_are_named_and_mended(doctor, game, behavior, faults, notes):
    before = doctor(f"builtin:{game}", config={"default_settings": behavior})
    after = doctor(None, before.result["config"])

    assert before.codes("fault") == faults and notes <= before.codes("note")
    assert after.status == 0 and not notes & after.codes("note")


@pytest.mark.parametrize(
    ("kwargs", "severity"),
    [({}, "fault"), ({"skill": True}, None), ({"skill": True, "repeatable": False}, "note")],
)
def test_a_replay_tells_luck_from_a_game_of_memory(doctor, kwargs, severity):
    visit = doctor(LOTTERY, config=config(**kwargs))

    found = [each["severity"] for each in visit.result["findings"] if each["code"] == "actions-ignored"]
    assert found == [severity] * bool(severity)


def test_without_a_config_a_board_game_is_given_self_play_and_no_fault(doctor):
    visit = doctor("pettingzoo:pettingzoo.classic.tictactoe_v3")

    assert visit.status == 0 and "teams-without-self-play" in visit.codes("note")
    assert load_settings(Path(visit.result["config"])).behaviors["player"].self_play is not None


def healthy_games():
    for env in [*(f"builtin:{name}" for name in [*SCENES, *TEAM_GAMES, *MINI_GAMES]), "gym:CartPole-v1"]:
        # The other games of StarCraft have the same screens and actions as CollectMineralShards, and take longer.
        slow = env in ("builtin:MoveToBeacon", "builtin:DefeatRoaches")
        for seed in range(1, 6):
            yield pytest.param(env, seed, marks=[pytest.mark.long] * (slow or seed > 1))


@pytest.mark.parametrize(("env", "seed"), list(healthy_games()))
def test_a_healthy_game_has_no_fault_and_its_config_loads(doctor, env, seed):
    visit = doctor(env, seed=seed)

    assert (visit.status, visit.codes("fault")) == (0, set())
    assert load_settings(Path(visit.result["config"])).behaviors.keys() == visit.result["random"].keys()


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is a Linux player")
@pytest.mark.parametrize("scene", ["ball", "crowd", "wide", "recall", "grid"])
def test_the_stand_ins_scenes_have_no_fault(doctor, monkeypatch, scene):
    player = reference("../standin/game.x86_64")
    monkeypatch.setenv("STANDIN_SCENE", scene)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")

    visit = doctor(str(player), "--base-port", str(free_ports()))

    assert (visit.status, visit.codes("fault")) == (0, set())
