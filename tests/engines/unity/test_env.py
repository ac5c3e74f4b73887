"""UnityEnv against the fake game, over gRPC on loopback."""

import contextlib
import json
import logging
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from uuid import UUID

import numpy as np
import psutil
import pytest

from sparring.config.parameters import (
    ConstantSampler,
    GaussianSampler,
    MultiRangeUniformSampler,
    UniformSampler,
)
from sparring.config.settings import EngineSettings, EnvSettings
from sparring.engines.base import restart_limit
from sparring.engines.unity import env as env_module
from sparring.engines.unity.env import UnityEnv
from sparring.errors import ConfigError, GameClosed, GameError
from sparring.steps import DECIDING, GAME_SHIFT, TERMINATED, TRUNCATED, Actions, Aggregation, Stat
from tests.fake_unity.client import free_ports, in_thread, playing
from tests.fake_unity.editor import play_and_stop, stopping
from tests.fake_unity.launcher import write_player
from tests.fake_unity.oddities import SCRIPT, Oddities
from tests.fake_unity.scene import Brain, Scripted, Tick
from tests.fake_unity.scenes import Balance, Camera, Choose
from tests.fake_unity.wire import Record, floats, side_message, stat

KEY = "Cat?team=0"
CAT = [Record(0, floats([1]))]


@pytest.fixture
def port(monkeypatch):
    """The first of three free ports, which is also the Editor's."""
    first = free_ports(3)
    monkeypatch.setattr(env_module, "EDITOR_PORT", first)
    return first


@contextlib.contextmanager
def editor(game, side_channels=(), **settings):
    env = UnityEnv(
        EnvSettings(**settings), EngineSettings(), seed=5, log_folder=None, side_channels=side_channels
    )
    with contextlib.closing(env), game as result, contextlib.closing(env):
        yield env, result
    assert not result.faults


@pytest.fixture
def launch(port, tmp_path, monkeypatch):
    def launch(*arguments, **settings):
        arguments = ["--report", tmp_path / "{port}.json", *arguments]
        settings = {"env_path": str(write_player(tmp_path)), "env_args": list(map(str, arguments))} | settings
        engine = EngineSettings(time_scale=7, no_graphics_monitor=True)
        env = UnityEnv(EnvSettings(base_port=port, **settings), engine, seed=5, log_folder=tmp_path / "logs")
        return stack.enter_context(contextlib.closing(env))

    with contextlib.ExitStack() as stack:
        yield launch
    assert not running_players(tmp_path)


def running_players(folder):
    running = []
    for log in folder.glob("logs/*.log"):
        if psutil.pid_exists(int(re.search(r"process (\d+)", log.read_text(encoding="utf-8"))[1])):
            running.append(log.name)
    return running


def read_result(folder, port):
    return json.loads((folder / f"{port}.json").read_text(encoding="utf-8"))


def act(env, report):
    """Allowed choices, and continuous actions that tell which agent they were meant for."""
    actions = {}
    for behavior, steps in report.steps.items():
        spec, deciding = env.behaviors[behavior], steps.take(steps.ending == DECIDING)
        if len(deciding):
            signature = np.float32(deciding.agent & 0xFF)[:, None] / 256
            branches = np.split(deciding.masks, np.cumsum(spec.branches), axis=1)[:-1]
            choices = np.array([branch.argmax(axis=1) for branch in branches], np.int64)
            actions[behavior] = Actions(
                signature.repeat(spec.continuous, 1), choices.reshape(-1, len(deciding)).T
            )
    return actions


def reports(env, report=None):
    """Play for as long as the caller keeps asking, within reason."""
    report, deadline = report or env.reset(), time.monotonic() + 30
    while time.monotonic() < deadline:
        yield report
        report = env.step(act(env, report))
    pytest.fail("what the test waits for did not happen")


def play(env, count):
    return [report for _, report in zip(range(count), reports(env), strict=False)]


def games_in(report):
    return {game for steps in report.steps.values() for game in (steps.agent >> GAME_SHIFT).tolist()}


def test_actions_that_are_sent_ahead_of_the_step_are_sent_once(port):
    with editor(playing(port, Oddities())) as (env, _):
        report = env.reset()
        for line in SCRIPT[1:]:
            env.send(actions := act(env, report))
            report = env.step(actions)
            assert sum(map(len, report.steps.values())) == len(line.split())


def test_every_oddity_arrives_as_scripted(port, caplog):
    caplog.set_level(logging.INFO)
    with editor(playing(port, Oddities()), num_areas=3) as (env, result):
        played = play(env, 2 * len(SCRIPT))

    marks = {DECIDING: "", TERMINATED: ".", TRUNCATED: "!"}
    for report, line in zip(played, 2 * SCRIPT, strict=True):
        endings = [marks[ending] for steps in report.steps.values() for ending in steps.ending]
        assert Counter(endings) == Counter(word[1:] for word in line.split())
        assert ("Late" in report.steps) == ("z" in line)
        for steps in report.steps.values():
            np.testing.assert_array_equal(steps.agent & 0xFFFFFFFF, steps.observations[0][:, 0])
    assert played[0].steps["Odd"].team.tolist() == [0, 0, 1, 1]
    assert played[4].steps["Odd"].ending.tolist() == [TERMINATED, DECIDING, DECIDING]
    assert played[3].stats == [Stat(f"Odd/Aggregation{kind}", 3, Aggregation(kind)) for kind in range(4)]
    assert (result.seed, result.num_areas, result.told_to_quit) == (5, 3, True)
    assert caplog.messages == [
        f"Listening on port {port}. Start training by pressing the Play button in the Unity Editor.",
        "Connected to Unity environment with package version 3.0.0 and communication version 1.5.0",
        *(f"Connected new brain: {key}" for key in ("Odd?team=0", "Odd?team=1", "Late?team=0")),
    ]


def test_merged_teams_get_their_own_actions_back(port):
    red = [
        Record(3, floats([0], "red"), done=True),
        Record(4, floats([0], "red")),
        Record(5, floats([0], "red")),
    ]
    tick = Tick({"Cat?team=1": red, KEY: [Record(9, floats([0], "blue"))]})
    scene = Scripted(dict.fromkeys(tick.records, Brain(1)), [tick])
    with editor(playing(port, scene)) as (env, _):
        play(env, 2)

    got = {key: (256 * continuous).ravel().tolist() for key, (continuous, _) in scene.actions[0].items()}
    assert got == {"Cat?team=1": [4, 5], KEY: [9]}


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (floats([1, 2]), r"'vector' \[2\].*'vector' \[1\]"),
        (floats([1], goal=True), "type for sensor 'vector'"),
    ],
    ids=["shape", "goal"],
)
def test_teams_with_different_sensors_are_refused(port, other, cause):
    tick = Tick({KEY: CAT, "Cat?team=1": [Record(1, other)]})
    game = playing(port, Scripted(dict.fromkeys(tick.records, Brain(1)), [tick]))
    with editor(game) as (env, _), pytest.raises(GameError, match=f"'Cat'.*team=1.*{cause}.*Behavior Name"):
        env.reset()


@pytest.mark.parametrize(
    ("brain", "expected"), [(Brain(2), [[0.25, 0.25], []]), (Brain(0, (2, 3)), [[], [1, 2]])]
)
def test_a_game_of_protocol_1_0_gets_its_actions(port, brain, expected):
    record = Record(64, floats([1]), forbidden=(True, False, True, True, False) if brain.branches else ())
    scene = Scripted({"Old": brain}, [Tick({"Old": [record]})])
    with editor(playing(port, scene, protocol="1.0.0", package="1.0.8")) as (env, _):
        play(env, 2)

    assert [part[0].tolist() for part in scene.actions[0]["Old"]] == expected


def test_a_message_far_above_grpcs_default_limit_arrives(port):
    image = np.random.default_rng(0).random((1, 1500, 1500), np.float32)
    with editor(playing(port, Scripted({KEY: Brain(1)}, [Tick({KEY: [Record(0, floats(image))]})]))) as (
        env,
        _,
    ):
        np.testing.assert_array_equal(env.reset().steps["Cat"].observations[0][0], image)


def test_parameters_reach_the_game_with_the_next_reset_or_step(port):
    with editor(playing(port, Balance())) as (env, result):
        env.set_parameters(
            {"mass": ConstantSampler(value=2), "wind": GaussianSampler(mean=1, st_dev=0.5, seed=3)}
        )
        report = env.reset()
        assert result.parameters == {"mass": 2, "wind": [3, 1, 1, 0.5]}
        env.set_parameters({"mass": UniformSampler(min_value=1, max_value=4, seed=8)})
        env.set_parameters({"wind": MultiRangeUniformSampler(intervals=[(0, 1), (5, 6)], seed=9)})
        env.step(act(env, report))
        assert result.parameters == {"mass": [8, 0, 1, 4], "wind": [9, 2, 0, 1, 5, 6]}


def test_a_users_channel_talks_both_ways_and_unknown_ones_are_skipped(port):
    class Echo:
        uuid, heard = UUID(int=1), ()

        def receive(self, payload):
            self.heard += (payload,)

        def outgoing(self):
            heard, self.heard = self.heard, ()
            return heard

    frames = side_message(UUID(int=2), b"other") + side_message(Echo.uuid, b"hi") + stat("Seen", 1)
    scene = Scripted({KEY: Brain(1)}, [Tick({KEY: []}, side_channel=frames), Tick({KEY: CAT})])
    with editor(playing(port, scene), [Echo()]) as (env, result):
        first, _ = play(env, 2)

    assert first.stats == [Stat("Seen", 1)]
    assert result.other_messages == [[str(Echo.uuid), b"hi".hex()]]


def test_the_wrong_number_of_actions_never_reaches_the_game(port):
    with editor(playing(port, Balance(3))) as (env, _):
        env.reset()
        for shape in (2, 2), (4, 2), (3, 1):
            with pytest.raises(ValueError, match="need"):
                env.step({"Balance": Actions(np.zeros(shape, np.float32), np.zeros((shape[0], 0), np.int64))})


def test_the_fake_game_notices_a_forbidden_action(port):
    game = playing(
        port, Scripted({KEY: Brain(0, (2,))}, [Tick({KEY: [CAT[0]._replace(forbidden=(True, False))]})])
    )
    with pytest.raises(AssertionError, match="forbidden action"), editor(game, timeout_wait=1) as (env, _):
        env.reset()
        with pytest.raises(GameError, match="Editor sent nothing for 1 s"):
            env.step({"Cat": Actions(np.zeros((1, 0), np.float32), np.zeros((1, 1), np.int64))})


def solve_choose(seen):
    return Actions(seen[0][:, 6:], np.stack([seen[0][:, :4].argmax(1), seen[0][:, 4:6].argmax(1)], 1))


def solve_camera(seen):
    choices = [seen[1].sum(axis=(2, 3)).argmax(1), seen[0][:, 0, 0] > 0, seen[2].argmax(1)]
    return Actions(seen[3][:, :0], np.stack(choices, 1))


def solve_balance(seen):
    push = np.clip(2 * seen[0][:, 4:6] + seen[0][:, 6:], -1, 1)
    return Actions(push, np.zeros((len(push), 0), np.int64))


@pytest.mark.parametrize(
    ("scene", "solve", "best"),
    [(Choose, solve_choose, 1), (Camera, solve_camera, 1), (Balance, solve_balance, 100)],
)
def test_the_observations_are_enough_to_earn_each_scenes_best_reward(port, scene, solve, best):
    with editor(playing(port, scene(agents=8))) as (env, result):
        report = env.reset()
        while len(result.episodes) < 8:
            ((behavior, steps),) = report.steps.items()
            report = env.step({behavior: solve(steps.take(steps.ending == DECIDING).observations)})

    assert [total for *_, total in result.episodes] == pytest.approx([best] * len(result.episodes))


def test_stop_and_play_in_the_editor_goes_on_with_the_same_settings(port, caplog):
    caplog.set_level(logging.INFO)
    stops = [3, 0, 2]  # The second Stop comes before any decision.
    with editor(stopping(port, stops, caplog), max_lifetime_restarts=0) as (env, result):
        env.set_parameters({"mass": ConstantSampler(value=2)})
        played = play(env, 8)

    assert [report.restarted for report in played] == [(), (), (), (0,), (), (0,), (), ()]
    assert (result.seed, result.parameters, result.engine["time_scale"]) == (5, {"mass": 2}, 20)
    assert caplog.text.count(f"left Play mode. Waiting 60 s (--timeout-wait) on port {port}") == 3


def test_an_editor_that_stays_stopped_closes_the_game(port):
    game = in_thread(port, lambda client: play_and_stop(client, 2))
    with editor(game) as (env, _), pytest.raises(GameClosed, match="not pressed again within 1 s"):
        report = play(env, 2)[-1]
        env._env = EnvSettings(timeout_wait=1)  # Only now: connecting may take long on a busy machine.
        env.step(act(env, report))


@pytest.mark.parametrize("side", [511, 513])
def test_a_message_above_the_limit_is_refused_with_the_key(port, side):
    image = np.zeros((1, side, side), np.float32)  # A side of 512 makes 1 MiB.
    game = playing(port, Scripted({KEY: Brain(1)}, [Tick({KEY: [Record(0, floats(image))]})]))
    refusal = pytest.raises(GameError, match=r"of 1,05.* limit is 1 MiB.*unity_message_mib .* to 2 ")
    with editor(game, unity_message_mib=1) as (env, _), refusal if side > 512 else contextlib.nullcontext():
        assert env.reset().steps["Cat"].observations[0].shape == (1, *image.shape)


def test_an_editor_that_never_connects_is_told_to_press_play(port):
    env = UnityEnv(EnvSettings(timeout_wait=1), EngineSettings(), seed=0, log_folder=None)
    with (
        contextlib.closing(env),
        pytest.raises(GameError, match=f"did not connect to port {port}.*press Play"),
    ):
        env.reset()


def test_a_game_that_connects_but_never_decides_is_told_what_to_add(port):
    game = playing(port, Scripted({}, [Tick({KEY: []})]))
    with editor(game, timeout_wait=1) as (env, _), pytest.raises(GameError, match="Decision Requester"):
        env.reset()


def test_time_that_the_trainer_takes_does_not_count_against_the_game(port):
    with editor(playing(port, Balance()), timeout_wait=1) as (env, result):
        time.sleep(1.1)
        report = env.reset()
        time.sleep(1.1)
        env.step(act(env, report))
    assert result.exchanges == 1


def test_the_editor_cannot_be_several_games(port):
    with pytest.raises(ConfigError, match="--num-envs"):
        UnityEnv(EnvSettings(num_envs=2), EngineSettings(), seed=0, log_folder=None)


@pytest.mark.parametrize(("host", "family"), [("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)])
def test_a_busy_port_is_reported_without_grpcs_noise_and_nothing_stays_bound(port, host, family, capfd):
    try:
        holder = socket.create_server((host, port), family=family)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    with holder, pytest.raises(GameError, match=f"Port {port} is in use.*--base-port"):
        UnityEnv(EnvSettings(), EngineSettings(), seed=0, log_folder=None)

    assert capfd.readouterr().err == ""
    UnityEnv(EnvSettings(), EngineSettings(), seed=0, log_folder=None).close()


def test_python_exits_even_if_a_game_is_left_waiting(port):
    script = (
        "from sparring.config.settings import *; from sparring.engines.unity import env; import sys\n"
        f"env.EDITOR_PORT = {port}\n"
        "game = env.UnityEnv(EnvSettings(), EngineSettings(), seed=0, log_folder=None)\n"
        "print(*game.reset().steps, 'torch' in sys.modules)"
    )
    with playing(port, Balance()):
        done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)

    assert (done.returncode, done.stdout, done.stderr) == (0, "Balance False\n", "")


def test_a_pool_gives_each_player_its_own_port_seed_flags_and_actions(launch, port, tmp_path):
    env, seen, latest = launch("--scene", "oddities", num_envs=2), Counter(), Counter()
    for report in reports(env):
        seen.update(games_in(report))
        latest.update(stat.aggregation for stat in report.stats)
        if min(seen[0], seen[1]) > 2 * len(SCRIPT):
            break
    env.close()
    env.close()

    results = [read_result(tmp_path, port + game) for game in (0, 1)]
    assert [(r["seed"], "-nographics" in r["arguments"], r["faults"]) for r in results] == [
        (5, False, []),
        (6, True, []),
    ]
    assert all(result["told_to_quit"] and result["steps_per_second"] for result in results)
    assert latest[Aggregation.MOST_RECENT] == -(-seen[0] // 3) < latest[Aggregation.SUM]


def test_a_reset_discards_what_a_busy_player_was_about_to_say(launch):
    env, seen = launch("--delay", 0.02, num_envs=2), set()
    for report in reports(env):
        seen |= games_in(report)
        if len(seen) == 2 and len(games_in(report)) == 1:  # The other is busy.
            break

    fresh = set()
    for report in reports(env):
        steps = report.steps["Balance"]
        for game in games_in(report) - fresh:
            assert not steps.reward[steps.agent >> GAME_SHIFT == game].any()  # Only at the start of episodes.
            fresh.add(game)
        if len(fresh) == 2:
            break


@pytest.mark.parametrize("failure", ["crash", "quit", "hang"])
def test_a_failed_player_is_restarted_alone_with_its_settings(launch, port, tmp_path, failure, caplog):
    failing = "--fail", failure, "--after", 3, "--fail-port", port + 1, "--fail-once", tmp_path / "failed"
    env, restarted, meanwhile = launch(*failing, "--delay", 0.005, num_envs=2), [], 0
    env.set_parameters({"mass": ConstantSampler(value=2)})
    for report in reports(env):
        if failure == "hang" and 1 in games_in(report):  # A short limit would be unfair on a slow start.
            next(game for game in env._games.values() if game.number == 1).timeout = 0.5
        restarted += report.restarted
        if restarted and 1 in games_in(report):
            break
        meanwhile += len(restarted)
    env.close()

    assert restarted == [1] and meanwhile > 1
    assert read_result(tmp_path, port)["resets"] == 0
    second = read_result(tmp_path, port + 1)
    assert (second["parameters"], second["engine"]["time_scale"]) == ({"mass": 2}, 7)
    assert f"failure {failure}" in caplog.text
    assert f"failure {failure}" in (tmp_path / "logs" / "Player-1-prev.log").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("failure", "settings", "error", "cause"),
    [
        ("crash", {}, GameError, "status 3.*restarts-rate-limit-n"),
        ("quit", {"max_lifetime_restarts": 0}, GameClosed, "quit.*max-lifetime-restarts"),
        ("garbage", {}, GameError, "cannot be parsed"),
    ],
)
def test_a_player_that_cannot_be_restarted_ends_the_run(launch, failure, settings, error, cause):
    with pytest.raises(GameError, match=cause) as raised:
        play(launch("--fail", failure, "--after", 2, **settings), 10)
    assert raised.type is error


@pytest.mark.parametrize(
    ("lifetime", "rate", "earlier", "allowed"),
    [
        (2, -1, [98, 99], False),
        (3, -1, [98, 99], True),
        (-1, 1, [39], True),
        (-1, 1, [41], False),
        (-1, 0, [], False),
    ],
)
def test_restart_limits_count_the_run_and_the_last_period(lifetime, rate, earlier, allowed):
    settings = EnvSettings(max_lifetime_restarts=lifetime, restarts_rate_limit_n=rate)

    assert (restart_limit(settings, earlier, now=100) is None) == allowed


@pytest.mark.parametrize(
    ("failure", "timeout", "cause"),
    [
        ("exit", 60, "status 1 before it connected.*--no-graphics.*a library is missing"),
        ("crash", 60, "status 3 before its first decision"),
        ("absent", 1, "did not connect within 1 s.*--timeout-wait"),
        ("hang", 1, "no agent asked for a decision"),
    ],
)
def test_a_player_that_fails_to_start_is_explained_with_its_log(launch, tmp_path, failure, timeout, cause):
    env = launch("--fail", failure, timeout_wait=timeout)
    while not any(log.stat().st_size for log in tmp_path.glob("logs/*.log")):
        time.sleep(0.02)

    with pytest.raises(GameError, match=f"(?s)Player 0.*{cause}.*Player-0.log.*failure {failure}"):
        env.reset()
    assert not running_players(tmp_path)


@pytest.mark.parametrize(("mode", "remedy"), [(0o644, r"chmod \+x"), (0o755, "this operating system")])
def test_a_player_that_cannot_be_run_is_explained(launch, tmp_path, mode, remedy):
    if sys.platform == "win32" and not mode & 0o100:
        pytest.skip("a file on Windows has no permission to execute")
    player = write_player(tmp_path / "broken")
    program = player if player.is_file() else next(player.glob("Contents/MacOS/*"))
    program.write_bytes(b"MZ")
    program.chmod(mode)

    with pytest.raises(GameError, match=f"Cannot run the player.*{remedy}"):
        launch(env_path=str(player))


def test_nobody_waits_for_a_stuck_player_and_closing_kills_it(launch, port, tmp_path, monkeypatch):
    monkeypatch.setattr(env_module, "QUIT_SECONDS", 0.2)
    env, seen = launch("--fail", "hang", "--after", 1, "--fail-port", port, num_envs=2), []
    for report in reports(env):
        seen += games_in(report)
        if 0 in seen[:-50]:
            break
    assert seen.count(0) == 1 and len(running_players(tmp_path)) == 2

    env.close()

    assert not running_players(tmp_path)


def test_closing_before_the_handshake_leaves_no_player(launch, tmp_path):
    env = launch()
    while not any(log.stat().st_size for log in tmp_path.glob("logs/*.log")):
        time.sleep(0.02)
    assert running_players(tmp_path)

    env.close()

    assert not running_players(tmp_path)
