import inspect
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test
from pettingzoo.test.parallel_test import sample_action
from pettingzoo.utils import parallel_to_aec

from sparring.engines.wrappers.parallel import UnityParallelEnv
from sparring.errors import ConfigError
from tests.engines.python.games import opened, play
from tests.engines.wrappers.connecting import in_editor
from tests.fake_unity.oddities import Oddities
from tests.fake_unity.scene import Brain, Scripted, Tick
from tests.fake_unity.scenes import Balance, Camera, Choose
from tests.fake_unity.wire import Record, floats

KEY = "Cat?team=0"
A, B, C = (f"Cat_team0_{number}" for number in range(3))
SCENES = [Balance, Camera, Choose, Oddities]


def cats(*messages):
    """Each word is an agent's id, with "." for an ending. All see the message's number, and earn 1."""
    ticks = [
        Tick({KEY: [Record(int(word[0]), floats([at]), 1.0, done="." in word) for word in message.split()]})
        for at, message in enumerate(messages)
    ]
    return Scripted({KEY: Brain(1)}, ticks)


def step(env):
    """Push with every agent. Returns each one's observation, reward and state."""
    seen, rewards, terminations, _, infos = env.step({agent: [1] for agent in env.agents})
    states = {a: "ended" if terminations[a] else "decides" if infos[a]["deciding"] else "waits" for a in seen}
    return {agent: (seen[agent][0], rewards[agent], states[agent]) for agent in seen}


# An episode need not have all the agents that earlier ones had.
@pytest.mark.filterwarnings("error", "ignore:No agents present but not all possible_agents")
@pytest.mark.parametrize("scene", SCENES)
def test_it_passes_pettingzoos_parallel_test(scene):
    if scene in (Choose, Oddities) and "infos" not in inspect.signature(sample_action).parameters:
        pytest.skip("this PettingZoo's test takes actions that the mask in `info` forbids")
    with in_editor(UnityParallelEnv, scene()) as (env, _):
        parallel_api_test(env, num_cycles=100)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Advice on style, such as to avoid unbounded spaces.
@pytest.mark.parametrize("scene", SCENES)
def test_converted_to_turns_it_passes_pettingzoos_api_test(scene):
    with in_editor(UnityParallelEnv, scene()) as (env, _):
        api_test(parallel_to_aec(env), num_cycles=100)


def test_a_built_in_scene_passes_pettingzoos_seed_test():
    parallel_seed_test(lambda: UnityParallelEnv("builtin:3DBall"), num_cycles=50)


def test_an_agent_that_is_not_deciding_repeats_its_observation_and_its_action_is_ignored():
    scene = cats("5 3", "3", "5")
    with in_editor(UnityParallelEnv, scene) as (env, _):
        env.step({A: [0.25], B: [0.5]})

        assert step(env) == {A: (1, 0, "waits"), B: (2, 1, "decides")}
    assert [actions[KEY][0].tolist() for actions in scene.actions] == [[[0.5], [0.25]], [[1]]]


def test_a_finished_agent_idles_unreported_and_causes_no_step_of_its_own():
    scene = cats("0 1", "0. 0", "0", "0 1", "0. 1. 0 1")
    with in_editor(UnityParallelEnv, scene) as (env, _):
        assert step(env) == {A: (1, 1, "ended"), B: (3, 1, "decides")}
        assert step(env) == {B: (4, 1, "ended")}
        assert env.agents == []
        assert list(env.reset()[0]) == [A, B]
    assert [actions[KEY][0][:, 0].tolist() for actions in scene.actions] == [[1, 1], [0], [0], [0, 1]]


def test_newcomers_join_unless_they_end_at_once_or_come_as_the_last_agent_leaves():
    with in_editor(UnityParallelEnv, cats("0", "7 7. 8. 1", "0 0. 2", "1. 2. 3")) as (env, _):
        assert step(env) == {A: (0, 0, "waits"), B: (1, 0, "decides")}
        assert step(env) == {A: (2, 2, "ended"), B: (1, 0, "waits"), C: (2, 0, "decides")}
        assert step(env) == {B: (3, 1, "ended"), C: (3, 1, "ended")}
        assert (env.agents, env.possible_agents) == ([], [A, B, C])


def test_step_returns_even_if_only_finished_agents_ever_decide(monkeypatch):
    monkeypatch.setattr("sparring.engines.wrappers.episode._MOST_EXCHANGES", 3)
    with in_editor(UnityParallelEnv, cats("0 1", "0. 0", *"0" * 9)) as (env, _):
        assert step(env) == {A: (1, 1, "ended"), B: (0, 0, "waits")}
        assert step(env) == {B: (0, 0, "waits")}


def test_a_deciding_agent_without_an_action_is_named():
    with in_editor(UnityParallelEnv, cats("0 1")) as (env, _), pytest.raises(ConfigError, match=B):
        env.step({A: [0]})


def test_teams_groups_group_rewards_and_a_late_behavior_are_reported():
    totals, shares, last = Counter(), Counter(), {}
    with in_editor(UnityParallelEnv, Oddities()) as (env, _):
        _, infos = env.reset()
        while env.agents:
            actions = {a: env.action_space(a).sample(infos[a].get("action_mask")) for a in env.agents}
            _, rewards, _, _, infos = env.step(actions)
            totals.update(rewards)
            shares.update({agent: info["group_reward"] for agent, info in infos.items()})
            last |= infos

    # In the script, x has five records after its first, and then the ending that pays its group.
    assert (totals["Odd_team1_0"], shares["Odd_team1_0"]) == (6.5, 0.5)
    assert (last["Odd_team1_0"]["team"], last["Late_team0_0"]["behavior"]) == (1, "Late")
    blue, blue_too, red = (last[name]["group"] for name in ("Odd_team0_0", "Odd_team0_1", "Odd_team1_0"))
    assert 0 != blue == blue_too != red != 0


def test_sparring_itself_can_play_it_as_a_pettingzoo_game():
    with in_editor(UnityParallelEnv, Camera()) as (unity, game), closing(opened(lambda: unity)) as env:
        report = play(env, 5)[-1]

    assert game.steps == 20
    assert np.count_nonzero(report.steps["Camera_team0"].ending) == 4
