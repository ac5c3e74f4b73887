import json
import math

import numpy as np
import pytest

import sparring
from sparring.cli.main import main
from sparring.tools.estimates import Estimate, Tally
from sparring.tools.standings import Exploit, Tournament
from tests.match_games import Guess, Hands, paper, rock, scissors
from tests.tiny_games import quick_settings

GUESS = "pettingzoo:tests.match_games:Guess"


def test_the_ratings_of_two_are_their_odds_in_elo():
    first, second = Tournament.of({("weak", "strong"): Tally(20, 9, 70)}).ratings.values()

    assert first.mean - second.mean == pytest.approx(400 * math.log10(75 / 25))  # with the one more draw
    assert first.mean + second.mean == pytest.approx(2400)


def test_intervals_hold_the_true_ratings_and_a_clean_sweep_is_finite():
    true, rng, held = {"a": 1000, "b": 1250, "c": 1350}, np.random.default_rng(0), []
    for _ in range(10):
        played = {}
        for pair in ("ab", "ac", "bc"):
            wins = rng.binomial(200, 1 / (1 + 10 ** ((true[pair[1]] - true[pair[0]]) / 400)))
            played[tuple(pair)] = Tally(wins, 0, 200 - wins)
        tournament = Tournament.of(played)
        held += [not rating.differs_from(true[name]) for name, rating in tournament.ratings.items()]
        assert not tournament.cycles and np.ptp(tournament.ratings["b"].interval) < 60

    assert np.mean(held) > 0.8
    assert Tournament.of({("a", "b"): Tally(500, 0, 0)}).ratings["a"].interval[1] < 2500


def test_a_cycle_is_shown():
    tournament = sparring.tournament([rock, paper, scissors], Hands, episodes=10, verbose=False)

    (cycle,) = tournament.cycles
    assert "".join(name[0] for name in cycle) in "rsprs"
    assert (
        tournament.results["paper"]["rock"] == Tally(20, 0, 0) == tournament.results["rock"]["paper"].reversed
    )
    assert all(not rating.differs_from(1200) for rating in tournament.ratings.values())


def test_a_runs_checkpoints_are_rated_and_the_report_draws_them(tmp_path, capsys):
    settings = quick_settings(3000, checkpoint_interval=1000, self_play={"simultaneous_ratio": 1})
    run = sparring.train(Guess, settings, results_dir=tmp_path, run_id="a&b", seed=0, verbose=False)
    command = ["tournament", str(run.folder), "baseline:random", "--env", GUESS, "--seed=0", "--episodes=150"]

    assert main([*command, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert main([*command, "--episodes=5", "-o", str(tmp_path / "small.json")]) == 0
    assert main(["report", str(run.folder), "-o", str(tmp_path / "report.html")]) == 0

    names = list(printed["ratings"])
    assert (len(names), names[0], names[-1]) == (4, str(run.folder), "baseline:random")
    assert list(Tournament.read(run.folder / "tournament.json").ratings) == names
    assert "95% interval" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count('title="') >= 4 * 4 and "a&amp;b at 1,0" in page and "a&b" not in page


def test_exploits_alone_join_the_saved_ratings(tmp_path):
    rated, exploit = (
        Tournament.of({("a", "b"): Tally(3, 0, 1)}),
        Exploit(9, Tally(1, 0, 0), *[Estimate(1, None)] * 2),
    )
    rated.save(path := tmp_path / "tournament.json")

    joined = Tournament({}, {}, [], {"a": exploit}).laid_over(path)

    assert (joined.ratings, joined.exploits) == (rated.ratings, {"a": exploit})


def test_a_damaged_tournament_is_a_problem_in_the_report(tmp_path, caplog):
    run = sparring.train(Guess, quick_settings(10), results_dir=tmp_path, seed=0, verbose=False)
    (run.folder / "tournament.json").write_text('{"version": 1, "ratings": 3}', encoding="utf-8")

    assert main(["report", str(run.folder), "-o", str(tmp_path / "report.html")]) == 0

    assert "is not a tournament" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_best_response_wins_what_can_be_won():
    def lopsided(observation, chance=np.random.default_rng(0)):  # noqa: B008
        return chance.choice(3, p=[0.1, 0.2, 0.7])

    tournament = sparring.tournament(lopsided, Hands, episodes=300, exploit_steps=1500, seed=0, verbose=False)

    exploit = tournament.exploits["lopsided"]
    assert not tournament.ratings
    assert exploit.reward.mean == pytest.approx((Hands.PAYS @ [0.1, 0.2, 0.7]).max(), abs=0.2)
    assert exploit.points.mean == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize(
    ("players", "game", "message"),
    [
        ([rock], Hands, "needs two players or more"),
        ([rock] * 33, Hands, "holds 32"),
        (["baseline:random"] * 2, "builtin:Basic", "needs a game with two teams"),
    ],
)
def test_what_is_no_tournament_is_refused(players, game, message):
    with pytest.raises(sparring.SparringError, match=message):
        sparring.tournament(players, game, episodes=2, verbose=False)
