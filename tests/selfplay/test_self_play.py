import json
import logging

import numpy as np
import pytest
import torch

from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.config.behavior import SelfPlaySettings
from sparring.selfplay.league import League
from sparring.selfplay.opponents import SnapshotPool, elo_change
from sparring.steps import TRUNCATED
from tests.lives import EVERYTHING, HYBRID, make_learner
from tests.shaped_game import ShapedGame, Side

SELF_PLAY = {"save_steps": 40, "swap_steps": 10, "team_change": 120, "window": 3}
ONLY_THE_FIRST = {"save_steps": 10**6, "play_against_latest_model_ratio": 0}


def duel(last_reward=1, spec=HYBRID, grouped=False, **game):
    """Team 0 always gets `last_reward`, and team 1 its negative."""
    sides = [Side("Duel", spec, 2, team, grouped, last_reward * sign) for team, sign in enumerate((1, -1))]
    return ShapedGame(*sides, **game)


def saved(result, name="Duel"):
    return read_checkpoint(result.folder / name / "checkpoint.pt")


def test_elo_follows_the_logistic_curve_with_a_k_of_1():
    assert elo_change(1200, 1200, 1) == 0.5
    assert elo_change(1600, 1200, 0.5) == pytest.approx(0.5 - 10 / 11)


@pytest.mark.parametrize(("reward", "result"), [(3, 1), (0, 0.5), (-0.1, 0)])
@pytest.mark.parametrize("grouped", [False, True])
def test_the_rating_moves_once_for_each_learning_agent_by_the_sign_of_its_last_reward(
    play, reward, result, grouped
):
    game = duel(reward, grouped=grouped)

    pool = saved(play(game, self_play=ONLY_THE_FIRST)).self_play["opponents"]["pool"]

    own, games = 1200.0, 2 * (game.exchanges // 5)
    for _ in range(games):
        own += elo_change(own, 2400 - own, result)
    (first,) = pool["past"]
    assert (pool["current"]["rating"], first["rating"]) == pytest.approx((own, 2400 - own))
    assert first[{1: "wins", 0.5: "draws", 0: "losses"}[result]] == games == 40


@pytest.mark.parametrize(
    ("game", "self_play"),
    [({"ending": TRUNCATED}, ONLY_THE_FIRST), ({}, ONLY_THE_FIRST | {"play_against_latest_model_ratio": 1})],
)
def test_interrupted_matches_and_those_against_oneself_leave_the_rating_alone(play, game, self_play):
    pool = saved(play(duel(**game), self_play=self_play)).self_play["opponents"]["pool"]

    assert pool["current"]["rating"] == pytest.approx(1200)


@pytest.mark.parametrize("trainer", ["ppo", "sac", "poca"])
def test_teams_take_turns_and_only_the_learners_steps_count(play, trainer):
    game = duel(spec=EVERYTHING, grouped=True)
    network = {"hidden_units": 8, "memory": {"sequence_length": 4, "memory_size": 4}}
    hyperparameters = {"batch_size": 16, "buffer_size": 64} | (
        {"steps_per_update": 40} if trainer == "sac" else {}
    )

    result = play(
        game,
        trainer_type=trainer,
        hyperparameters=hyperparameters,
        network_settings=network,
        self_play=SELF_PLAY,
    )

    assert result.steps == {"Duel": 202} == {"Duel": 2 * (game.exchanges + game.resets)}
    assert game.resets == 2 and result.models["Duel"].exists()
    lines = [json.loads(line)["tags"] for line in (result.folder / "metrics.jsonl").read_bytes().splitlines()]
    assert [lines[index]["Environment/Group Cumulative Reward"] for index in (0, -1)] == [1, -1]
    assert "Self-play/ELO" in lines[0]
    status = json.loads((result.folder / "run_logs/training_status.json").read_bytes())["Duel"]
    assert [line["step"] for line in status["snapshots"]] == [84, 126, 168]


def test_an_opponent_acts_with_its_snapshot_while_the_learner_moves_on(play, monkeypatch):
    leagues, record = set(), League.record
    monkeypatch.setattr(League, "record", lambda league, *rest: leagues.add(league) or record(league, *rest))

    checkpoint = saved(play(duel(), self_play=ONLY_THE_FIRST))

    opponent = leagues.pop().opponents("Duel")[1].policy.state_dict()
    (first,) = checkpoint.self_play["opponents"]["pool"]["past"]
    torch.testing.assert_close(dict(opponent), first["weights"])
    assert not torch.equal(opponent["heads.output.weight"], checkpoint.policy["heads.output.weight"])


def test_each_teams_actions_reach_its_own_agents_however_the_records_are_mixed(play):
    class Mixed(ShapedGame):
        """`ShapedGame` checks every action against its own row's mask."""

        def _report(self, endings, stats):
            steps = super()._report(endings, stats).steps["Duel"]
            order = np.lexsort((self.rng.random(len(steps)), -steps.ending))
            self.report.steps["Duel"] = steps.take(order)
            return self.report

    game = Mixed(*(Side("Duel", HYBRID, 2, team) for team in range(3)))

    assert play(game, max_steps=400, self_play=SELF_PLAY).steps == {"Duel": 402} and game.resets == 4


def test_asymmetric_teams_both_learn_to_the_end_with_trainers_of_their_own(play):
    game = ShapedGame(Side("Striker", HYBRID, 2, 0, True, 1), Side("Goalie", EVERYTHING, 1, 1, False, -1))
    goalie = {"trainer_type": "sac", "max_steps": 130, "hyperparameters": {"steps_per_update": 40}}

    result = play(game, {"behaviors": {"Goalie": goalie}}, trainer_type="poca", self_play=SELF_PLAY)

    assert result.steps == {"Striker": 202, "Goalie": 131} and len(result.models) == 2
    striker, goalie = (saved(result, name).self_play["opponents"]["pool"]["current"] for name in result.steps)
    assert striker["rating"] > 1200 > goalie["rating"]


def test_a_resume_after_a_team_change_restores_the_learning_team_opponents_and_ratings(play, caplog):
    settings = SELF_PLAY | {"swap_steps": 10**6, "play_against_latest_model_ratio": 0, "window": 10}
    before = saved(play(duel(), max_steps=150, self_play=settings)).self_play
    caplog.set_level(logging.INFO, "sparring")
    caplog.clear()

    after = saved(play(duel(length=100), resume=True, max_steps=160, self_play=settings)).self_play

    assert before["league"]["learning_team"] == 1 and after["league"] == before["league"]
    assert after["opponents"]["fielded"] == before["opponents"]["fielded"]
    torch.testing.assert_close(after["opponents"]["pool"], before["opponents"]["pool"])
    assert before["opponents"]["pool"]["current"]["rating"] != 1200
    assert "Results against the snapshots of Duel" in caplog.text


@pytest.mark.parametrize(("favor", "share"), [(False, 0.5), (True, 0.98)])
def test_hard_opponents_are_favoured_only_when_asked(favor, share):
    settings = SelfPlaySettings(play_against_latest_model_ratio=0.25, favor_hard_opponents=favor)
    pool, rng = SnapshotPool(make_learner(HYBRID)[0].policy, settings, 0), np.random.default_rng(0)
    pool.take(1)
    for _ in range(20):
        pool.past[0].record(1)
        pool.past[1].record(0)

    drawn = [pool.draw(rng) for _ in range(2000)]

    shares = [drawn.count(each) / 2000 for each in (pool.current, pool.past[1])]
    assert shares == pytest.approx([0.25, 0.75 * share], abs=0.04)
    assert [line["win_rate"] for line in pool.win_rates()] == [1, 0]


def test_a_resume_without_self_play_keeps_the_snapshots_for_later(play):
    before = saved(play(duel(), self_play=SELF_PLAY))

    after = saved(play(duel(), resume=True, max_steps=220))

    assert after.step > before.step
    torch.testing.assert_close(after.self_play["opponents"]["pool"], before.self_play["opponents"]["pool"])
