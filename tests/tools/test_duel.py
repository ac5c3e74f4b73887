import json

import numpy as np
import pytest
from pettingzoo import ParallelEnv

import sparring
from sparring.checkpoints.lineups import Lineup
from sparring.checkpoints.models import Model
from sparring.cli.main import main
from sparring.config.load import load_settings
from sparring.engines.catalog import as_engine, open_env
from sparring.play.collector import ScriptedActor
from sparring.steps import Actions
from sparring.tools.duel import duel
from sparring.tools.estimates import Tally
from sparring.tools.evaluate import Evaluator
from tests.engines.python.zoo_games import Spaces
from tests.fake_unity.client import free_ports
from tests.fake_unity.launcher import write_player
from tests.tiny_games import quick_settings


def scripted(behaviors, script):
    """Models for all behaviors. `script(observations, masks)` gives their [D, size] actions."""

    def act(observations, masks):
        chosen, nothing = script(observations[0], masks), np.empty((len(masks), 0), np.float32)
        return Actions(nothing, chosen) if masks.size else Actions(chosen, nothing.astype(int))

    return Lineup([Model(name, spec, ScriptedActor(act), 0) for name, spec in behaviors.items()])


def play(game, ours, theirs, episodes, **env_settings):
    engine = as_engine(game)
    settings = load_settings({"env_settings": {"env_path": engine.env_path, "seed": 0, **env_settings}})
    behaviors = open_env(settings, 0, None, engine).behaviors
    evaluator = Evaluator(settings, engine=engine)
    return duel(evaluator, scripted(behaviors, ours), scripted(behaviors, theirs), episodes)


def always(choice):
    return lambda seen, masks: np.full((len(seen), 1), choice)


class Tug(Spaces, ParallelEnv):
    """One pull. The side whose first member chose more wins; if they chose the same, the strikers do."""

    def __init__(self, strikers=1):
        self.possible_agents = [*(f"striker_{number}" for number in range(strikers)), "goalie_0"]
        self.odd = ["goalie_0"]

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        return dict.fromkeys(self.agents, np.zeros(2, np.float32)), {}

    def step(self, actions):
        won = 1 if actions["striker_0"] >= actions["goalie_0"] else -1
        self.agents = []
        rewards = {agent: -won if agent in self.odd else won for agent in actions}
        return {}, rewards, dict.fromkeys(actions, True), {}, {}


def test_each_model_plays_both_of_two_unlike_behaviors():
    result = play(Tug, always(1), always(0), 10)

    assert (result.at_home, result.away) == (Tally(10, 0, 0), Tally(10, 0, 0))
    assert [(*side.seat, side.model.mean_reward, side.opponent.mean_reward) for side in result.sides] == [
        ("striker", 0, 1, -1),
        ("goalie", 1, 1, -1),
    ]
    assert result.overall.points.interval == pytest.approx((0.025 ** (1 / 20), 1))


def test_equal_models_come_out_even_in_an_unfair_game_and_a_group_wins_once():
    result = play(lambda: Tug(strikers=3), always(1), always(1), 30, num_envs=4)

    assert (result.at_home, result.away) == (Tally(10, 0, 0), Tally(0, 0, 10))
    assert result.overall.points.mean == 0.5


def test_teams_of_one_behavior_get_their_own_models_actions():
    def centre(seen, masks):
        return np.clip(-3 * seen[:, :2] - seen[:, 2:4], -1, 1)

    def flee(seen, masks):
        return np.sign(seen[:, :2])

    assert play("builtin:Sumo", centre, flee, 20).overall == Tally(40, 0, 0)
    assert play("builtin:Sumo", flee, centre, 20).overall == Tally(0, 0, 40)


def test_a_board_game_is_played_from_both_seats():
    def prefer(*cells):
        order = np.array([*cells, *(cell for cell in range(9) if cell not in cells)])
        return lambda seen, masks: order[masks[:, order].argmax(axis=1)][:, None]

    # Each fills a line of its own, so whoever begins wins.
    race = play("pettingzoo:pettingzoo.classic.tictactoe_v3", prefer(0, 1, 2), prefer(6, 7, 8), 6, num_envs=4)
    # The opponent's first three cells are no line.
    rout = play("pettingzoo:pettingzoo.classic.tictactoe_v3", prefer(0, 1, 2), prefer(8, 7, 3), 6, num_envs=4)

    assert (race.at_home, race.away) == (Tally(6, 0, 0), Tally(0, 0, 6))
    assert rout.overall == Tally(12, 0, 0)


def test_a_game_of_one_team_is_refused():
    with pytest.raises(sparring.SparringError, match="needs a game with two teams"):
        play("builtin:Basic", always(1), always(2), 2)


@pytest.mark.parametrize(
    ("game", "has_sides"),
    [("builtin:Sumo", True), ("pettingzoo:pettingzoo.classic.rps_v2", True), ("builtin:Drawbridge", False)],
)
def test_models_that_are_compared_in_a_game_with_sides_are_said_to_have_played_themselves(
    tmp_path, capsys, game, has_sides
):
    run = sparring.train(game, quick_settings(1, copies=1), results_dir=tmp_path, seed=0, verbose=False)

    assert main(["eval", str(run.folder), str(run.folder), "--env", game, "--seed=1", "--episodes=8"]) == 0

    printed = capsys.readouterr().out
    assert ("played itself" in printed and "--against" in printed) == has_sides
    assert ("no clear difference" in printed) != has_sides


def test_the_command_plays_a_run_against_its_own_export(tmp_path, capsys):
    run = sparring.train(
        "builtin:Sumo", quick_settings(1, copies=1), results_dir=tmp_path, seed=0, verbose=False
    )
    command = [
        "eval",
        str(run.folder),
        "--against",
        str(run.models["Sumo"]),
        "--env=builtin:Sumo",
        "--seed=1",
    ]

    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["wins"] + result["draws"] + result["losses"] == 200
    assert result["points"]["interval"][0] < 0.5 < result["points"]["interval"][1]
    assert [(side["behavior"], side["team"]) for side in result["sides"]] == [("Sumo", 0), ("Sumo", 1)]

    assert main([*command, "--min-reward=0.5"]) == 3
    assert f"{result['wins']} won, 0 drawn, {result['losses']} lost" in capsys.readouterr().out


def test_over_the_unity_protocol_a_trained_model_beats_a_guessing_one_as_either_team(tmp_path, capsys):
    player = write_player(tmp_path, "--scene=quiz")

    def train(name, steps):
        settings = quick_settings(steps) | {"env_settings": {"base_port": free_ports()}}
        return sparring.train(player, settings, run_id=name, results_dir=tmp_path, seed=1, verbose=False)

    trained, guessing = train("trained", 6000).models["Quiz"], train("guessing", 1).folder
    game = [f"--env={player}", f"--base-port={free_ports()}", "--seed=1"]

    assert main(["eval", str(trained), "--against", str(guessing), "--episodes=200", "--json", *game]) == 0

    # The guesser is right half of the time, which makes a draw.
    result = json.loads(capsys.readouterr().out)
    for tally in result["at_home"], result["away"]:
        assert sum(tally.values()) == 200
        assert tally["wins"] == pytest.approx(100, abs=25) and tally["losses"] < 10
    assert [(side["behavior"], side["team"]) for side in result["sides"]] == [("Quiz", 0), ("Quiz", 1)]
