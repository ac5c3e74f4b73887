import json
from uuid import UUID

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from sparring.engines.wrappers.gym import UnityGymEnv
from sparring.errors import ConfigError, GameClosed, GameError
from tests.engines.wrappers.connecting import in_editor, player
from tests.fake_unity.client import free_ports
from tests.fake_unity.scene import Brain, Scripted, Tick
from tests.fake_unity.scenes import Camera, Choose
from tests.fake_unity.wire import Record, floats, side_message, stat

pytestmark = pytest.mark.filterwarnings("ignore:.*(infinity|alternative render modes)")

KEY = "Cat?team=0"


def cat(*messages, brain=None):
    return Scripted({KEY: brain or Brain(1)}, [Tick({KEY: records}) for records in messages])


def sees(value, reward=0.0, agent=0, **fields):
    return Record(agent, floats([value]), reward, **fields)


def test_a_player_passes_gymnasiums_checker(tmp_path):
    with UnityGymEnv(player(tmp_path), env_args=["--agents", "1"]) as env:
        check_env(env)


def test_a_built_in_scene_passes_gymnasiums_checker():
    with UnityGymEnv("builtin:Basic") as env:
        check_env(env)


def test_the_editor_passes_the_checker_if_its_game_repeats_itself_and_says_that_seeds_do_nothing(caplog):
    with in_editor(UnityGymEnv, cat([sees(1)], [sees(2)], brain=Brain(1, (2, 3))), seed=9) as (env, game):
        check_env(env)

    assert game.seed == 9
    assert caplog.text.count("cannot reseed the Unity Editor") == 1


def test_a_seed_relaunches_the_player_with_its_settings_and_parameters(tmp_path):
    port = free_ports()
    arguments = ["--agents", "1", "--report", str(tmp_path / "{port}.json")]
    with UnityGymEnv(player(tmp_path), port=port, no_graphics=True, time_scale=3, env_args=arguments) as env:
        unseeded, _ = env.reset()
        wind = {"sampler_type": "uniform", "sampler_parameters": {"min_value": 1, "max_value": 4}}
        env.set_parameters({"mass": 2, "wind": wind})
        seeded, _ = env.reset(seed=2**31 + 7)
    game = json.loads((tmp_path / f"{port}.json").read_text(encoding="utf-8"))

    assert not np.array_equal(unseeded, seeded)
    assert (game["seed"], game["engine"]["time_scale"], game["told_to_quit"]) == (7, 3, True)
    assert game["parameters"] == {"mass": 2, "wind": [8, 0, 1, 4]}
    assert "-nographics" in game["arguments"]


def test_a_crash_truncates_the_episode_and_the_next_is_played_by_a_new_player(tmp_path):
    arguments = ["--agents", "1", "--fail", "crash", "--after", "2", "--fail-once", str(tmp_path / "failed")]
    with UnityGymEnv(player(tmp_path), env_args=arguments) as env:
        before, *_ = env.step([0, 0])
        last, *outcome, _ = env.step([0, 0])
        env.reset()

        assert env.step([0, 0])[1:4] == (pytest.approx(0.1), False, False)
    assert (last.tolist(), outcome) == (before.tolist(), [0, False, True])


@pytest.mark.parametrize("interrupted", [False, True])
@pytest.mark.parametrize("next_id", [0, 1])
def test_an_ending_has_the_last_observation_and_nothing_of_the_next_episode(interrupted, next_id):
    ending = sees(2, 0.5, done=True, interrupted=interrupted, group=1, group_reward=2)
    with in_editor(UnityGymEnv, cat([sees(1)], [ending, sees(3, 100, next_id)])) as (env, _):
        env.reset()
        observation, *outcome, _ = env.step([0])
        with pytest.raises(ResetNeeded):
            env.step([0])

        assert (observation.tolist(), outcome) == ([2], [2.5, not interrupted, interrupted])
        assert env.reset()[0].tolist() == [1]


def test_the_best_hybrid_actions_earn_full_marks_and_masks_suit_sample():
    with in_editor(UnityGymEnv, Choose(agents=1)) as (env, _):
        for _ in range(10):
            (seen, info), total, over = env.reset(), 0, False
            while not over:
                doors = {env.action_space.sample(info["action_mask"])["discrete"][0] for _ in range(80)}
                assert doors == set(np.flatnonzero(env.action_masks()[:4])) != {0, 1, 2, 3}
                best = {"continuous": seen[6:], "discrete": [seen[:4].argmax(), seen[4:6].argmax()]}
                seen, reward, over, _, info = env.step(best)
                total += reward
            assert total == pytest.approx(1)


def test_several_sensors_are_a_dict_by_name_with_images_as_bytes():
    with in_editor(UnityGymEnv, Camera(agents=1)) as (env, _):
        seen, _ = env.reset()
        colour = seen["camera"].sum(axis=(1, 2)).argmax()

        assert env.step([colour, seen["buffer"][0, 0] > 0, seen["goal"].argmax()])[1] == 1
    assert seen in env.observation_space
    assert env.observation_space["camera"] == spaces.Box(0, 255, Camera.IMAGE, np.uint8)


def test_sensors_that_share_a_name_are_both_kept():
    with in_editor(UnityGymEnv, cat([Record(0, floats([1], "eye") + floats([2], "eye"))])) as (env, _):
        np.testing.assert_equal(env.reset()[0], {"eye#0": [1], "eye#1": [2]})


def test_a_wrong_action_is_refused_without_harm_and_a_large_one_is_clipped():
    scene = cat([sees(1)], brain=Brain(1, (3,)))
    wrong = [([np.nan], 0), ([0, 0], 0), ([0], 3), ([0], -1), ([0], 0.5), ([0], None)]
    with in_editor(UnityGymEnv, scene) as (env, _):
        for action in [1, None, *({"continuous": push, "discrete": pick} for push, pick in wrong)]:
            with pytest.raises(ConfigError, match=r"'Cat_team0_0' .* member of Dict"):
                env.step(action)
        env.step({"continuous": [-7], "discrete": 2})

    np.testing.assert_equal(scene.actions, [{KEY: ([[-1]], [[2]])}])


def test_statistics_parameters_and_a_users_channel_are_reachable():
    class Chat:
        uuid = UUID(int=5)

        def __init__(self):
            self.heard, self.waiting = [], []

        def receive(self, payload):
            self.heard.append(payload)

        def outgoing(self):
            waiting, self.waiting = self.waiting, []
            return waiting

    chat, scene = Chat(), cat([sees(1)], [sees(2)])
    scene.ticks[1] = scene.ticks[1]._replace(side_channel=stat("Mice", 3) + side_message(chat.uuid, b"purr"))
    with in_editor(UnityGymEnv, scene, side_channels=[chat]) as (env, game):
        env.set_parameters({"mass": 1.5})
        chat.waiting.append(b"\x01")
        env.step([0])

        assert (env.take_stats(), env.take_stats()) == ([("Mice", 3, 0)], [])
        assert (chat.heard, game.other_messages) == ([b"purr"], [[str(chat.uuid), "01"]])
        assert game.parameters == {"mass": 1.5}


@pytest.mark.parametrize("first", [[sees(1), sees(1, agent=1)], [sees(1)]], ids=["at once", "later"])
def test_a_second_agent_is_refused_with_the_class_that_takes_it(first):
    refusal = pytest.raises(GameError, match=r"has 2 \(of 'Cat'\).*UnityParallelEnv")
    with refusal, in_editor(UnityGymEnv, cat(first, [sees(1, agent=1)])) as (env, _):
        env.step([0])


@pytest.mark.parametrize(
    ("game", "arguments", "message"),
    [
        ("builtin:Basic", {"port": 6000}, "for a built player"),
        ("builtin:Basic", {"side_channels": [object()]}, "side_channels are for Unity"),
        ("builtin:Basic", {"time_scale": -1}, "`time_scale` cannot be -1"),
        ("builtin:Basik", {}, "Did you mean"),
        ("Game", {"port": 0}, "`port` cannot be 0"),
        ("Game", {"env_args": "--fast"}, "`env_args` cannot be '--fast'.*list"),
        ("", {}, "`game` cannot be ''"),
    ],
)
def test_a_wrong_argument_is_named(game, arguments, message):
    with pytest.raises(ConfigError, match=message):
        UnityGymEnv(game, **arguments)


def test_a_wrong_parameter_and_use_after_closing_are_explained():
    with UnityGymEnv("builtin:Basic") as env, pytest.raises(ConfigError, match="'mass' is 'heavy'"):
        env.set_parameters({"mass": "heavy"})
    env.close()

    with pytest.raises(GameClosed, match="has been closed"):
        env.reset(seed=1)


def test_the_message_limit_reaches_the_settings():
    with pytest.raises(ConfigError, match="`unity_message_mib` cannot be 2048"):
        UnityGymEnv("builtin:Basic", unity_message_mib=2048)
