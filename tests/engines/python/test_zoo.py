import numpy as np
import pytest

from sparring.config.parameters import ConstantSampler
from sparring.errors import ConfigError, GameError
from sparring.steps import DECIDING, TERMINATED, TRUNCATED, Actions
from tests.engines.python.games import lives, opened, play
from tests.engines.python.zoo_games import Party, Relay


def brief(rows):
    return [(seen[0], reward, ending) for seen, reward, ending, _ in rows]


def cast(names, agents=None, odd=(), num_envs=1):
    """Each behavior's teams and groups in the first report."""
    game = {"stays": dict.fromkeys(names, (0, 3, "dies")), "odd": odd}
    report = opened(lambda: Party(**game), agents=agents, num_envs=num_envs).reset()
    return {name: (steps.team.tolist(), steps.group.tolist()) for name, steps in report.steps.items()}


@pytest.mark.parametrize("listed", [True, False])
def test_agents_join_and_leave_and_each_gets_its_ending(listed):
    stays = {"g0": (0, 1, "dies"), "g1": (0, 2, "vanishes"), "g2": (1, 3, "times out")}

    first, second, third = lives(play(opened(lambda: Party(stays, listed)), 3)).values()

    assert brief(first) == [(0, 0, DECIDING), (1, 1, TERMINATED), (0, 0, DECIDING)]
    assert brief(second) == [(0, 0, DECIDING), (1, 1, DECIDING), (1, 0, TERMINATED), (0, 0, DECIDING)]
    assert brief(third) == [(1, 1, DECIDING), (2, 2, DECIDING), (3, 3, TRUNCATED)]
    assert third[0][3] == [False, True]


def test_each_action_reaches_its_own_agent_in_its_own_copy():
    stays = dict.fromkeys(["a_0", "b_0", "a_1"], (0, 9, "dies"))
    env = opened(lambda: Party(stays, odd=list(stays)), num_envs=2)
    first = env.reset()
    chosen = {"a": [4, 3, 2, 1], "b": [0, 2]}

    report = env.step({b: Actions(np.zeros((len(c), 0)), np.array(c)[:, None]) for b, c in chosen.items()})

    assert {b: steps.observations[0][:, 1].tolist() for b, steps in report.steps.items()} == chosen
    assert report.steps["a"].agent.tolist() == first.steps["a"].agent.tolist()
    assert len(set(report.steps["a"].agent)) == 4


def test_rewards_between_turns_are_summed_and_every_player_gets_its_ending():
    reports = play(opened(Relay), 5)
    first, second, third = map(brief, lives(reports).values())

    assert first == [(0, 0, DECIDING), (3, 1 + 2 + 3, DECIDING), (5, 4 + 5, TRUNCATED), (0, 0, DECIDING)]
    assert second == [(1, 1, DECIDING), (4, 2 + 3 + 4, DECIDING), (5, 5, TRUNCATED)]
    assert third == [(2, 1 + 2, DECIDING), (5, 3 + 4 + 5, TRUNCATED)]
    assert [report.steps["p"].team[-1] for report in reports] == [0, 1, 2, 0, 1, 0]
    assert not any(report.steps["p"].group.any() for report in reports)


def test_a_parameter_reaches_a_pettingzoo_game():
    env = opened(Relay)
    env.set_parameters({"turns": ConstantSampler(value=1)})

    assert play(env, 1)[1].steps["p"].ending.tolist() == [TRUNCATED] * 3 + [DECIDING]


def test_a_game_that_never_retires_its_players_is_told_how_to():
    with pytest.raises(GameError, match=r"keeps giving the turn to 'p2'.*_was_dead_step"):
        play(opened(lambda: Relay(retires=False)), 5)


def test_names_that_differ_by_a_number_share_a_behavior_a_team_and_in_each_copy_a_group():
    found = cast(["wolf_0", "sheep", "wolf_12"], num_envs=2)
    teams, groups = found["wolf"]

    assert found["sheep"] == ([1, 1], [0, 0])
    assert teams == [0] * 4
    assert 0 != groups[0] == groups[1] != groups[2] == groups[3] != 0


def test_namesakes_with_unequal_spaces_are_named_after_their_first_members():
    found = cast(["bot_0", "bot_1", "bot_2", 7], odd=["bot_1"])

    assert {name: len(teams) for name, (teams, _) in found.items()} == {"bot_0": 2, "bot_1": 1, "agent": 1}


def test_patterns_set_behavior_and_team_separately():
    agents = {"red_*": {"team": 5}, "*": {"behavior": "kicker", "team": 0}}

    ((name, (teams, groups)),) = cast(["red_0", "red_1", "blue_0"], agents).items()

    assert (name, teams) == ("kicker", [5, 5, 0])
    assert groups[0] == groups[1] != groups[2] == 0


def test_a_pattern_that_matches_nobody_is_refused():
    with pytest.raises(ConfigError, match=r"'rde_\*' .* red_0, red_1"):
        cast(["red_0", "red_1"], {"rde_*": {"team": 1}})


def test_a_pattern_that_joins_unequal_spaces_is_refused():
    with pytest.raises(ConfigError, match=r"'a' and 'b' .* 'both'.*Discrete\(2\).*Discrete\(5\)"):
        cast(["a", "b"], {"*": {"behavior": "both"}}, odd=["b"])
