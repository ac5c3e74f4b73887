from contextlib import closing
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from sparring.engines.python.episodes import MOST_INFO_KEYS, InfoStats
from sparring.steps import DECIDING
from tests.engines.python.games import Counter, opened, play
from tests.engines.python.zoo_games import Party, Relay


class Telling(Counter):
    """Every info has the tick, so only the last one's equals the length. Long episodes say more."""

    def _info(self):
        tick = int(self.seen[1])
        told = {"tick": tick, "is_success": np.bool_(tick > 2), "level": "moon", "more": {"half": tick / 2}}
        return super()._info() | told | ({"long": True} if self.length > 2 else {})


class TellingParty(Party):
    def step(self, actions):
        *answer, infos = super().step(actions)
        return *answer, {agent: info | {"tick": self.tick} for agent, info in infos.items()}


class TellingRelay(Relay):
    def step(self, action):
        super().step(action)
        self.infos = {agent: {"seat": int(agent[1]), "turn": self.turn} for agent in self.agents}


def told(env, steps):
    """Each ended episode's agent and statistics, which must be in the report of its ending."""
    episodes = []
    with closing(env):
        for report in play(env, steps):
            stats = {}
            for stat in report.stats:
                stats.setdefault((stat.behavior, stat.agent), {})[stat.key] = stat.value
            for behavior, rows in report.steps.items():
                for agent in rows.agent[rows.ending != DECIDING].tolist():
                    episodes.append((agent, stats.pop((behavior, agent))))
            assert not stats
    return episodes


SHORT = {"Info/tick": 2, "Info/is_success": 0, "Info/more/half": 1}
LONG = {"Info/tick": 3, "Info/is_success": 1, "Info/more/half": 1.5, "Info/long": 1}


@pytest.mark.parametrize("subprocesses", [False, True])
def test_only_the_info_that_ends_an_episode_is_recorded(subprocesses):
    env = opened(partial(Telling, 3), num_envs=2, subprocesses=subprocesses)

    assert told(env, 6) == [(0, LONG), (1 << 48, LONG)] * 2


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_each_sub_environment_has_its_own_final_info_in_any_autoreset_mode(mode):
    env = opened(lambda: SyncVectorEnv([partial(Telling, 2), partial(Telling, 3)], autoreset_mode=mode))

    episodes = told(env, 12)

    assert {agent for agent, _ in episodes} == {0, 1}
    assert all(stats == (LONG if agent else SHORT) for agent, stats in episodes)


def test_each_agent_of_a_parallel_game_has_its_own_final_info():
    env = opened(partial(TellingParty, {"a_0": (0, 1, "dies"), "a_1": (0, 2, "times out")}))

    assert told(env, 2) == [(0, {"Info/tick": 1}), (1, {"Info/tick": 2})]


def test_each_agent_of_a_turn_based_game_has_its_own_final_info():
    episodes = dict(told(opened(TellingRelay), 5))

    assert episodes == {seat: {"Info/seat": seat, "Info/turn": 5} for seat in range(3)}


def test_what_is_no_finite_number_is_ignored():
    kept = {"a": True, "b": np.float16(0.5), "c": np.array(2), "d": Fraction(1, 4), 5: np.uint8(7)}
    ignored = [np.nan, -np.inf, 10**400, 1e300, "3", None, [1], np.ones(1), np.array("x"), 1j, object()]
    info = kept | {f"x{index}": value for index, value in enumerate(ignored)} | {"new\nline": 1}
    info["loop"] = {"loop": (loop := {})}
    loop["loop"] = loop

    stats = InfoStats().read(info, "game", 0)

    assert {stat.key: stat.value for stat in stats} == {
        "Info/a": 1,
        "Info/b": 0.5,
        "Info/c": 2,
        "Info/d": 0.25,
        "Info/5": 7,
    }
    assert InfoStats().read(3, "game", 0) == InfoStats().read(None, "game", 0) == []


def test_a_game_that_makes_up_keys_keeps_its_first_ones_and_is_warned_once(caplog):
    reader = InfoStats()

    reads = [reader.read({"score": 1, f"level{index}": 1}, "game", 0) for index in range(200)]

    assert len({stat.key for stats in reads for stat in stats}) == MOST_INFO_KEYS
    assert all(stats[0].key == "Info/score" for stats in reads) and len(caplog.records) == 1
