"""Opponents that are not the policy's own past: baselines, functions and models."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

import sparring
from sparring.checkpoints.lineups import random_actions
from sparring.cli.main import main
from sparring.config.behavior import SelfPlaySettings
from sparring.engines.python.codec import Codec
from sparring.health.findings import read_findings
from sparring.health.strength import StrengthCheck
from sparring.selfplay.opponents import FixedScore, phases_of
from sparring.steps import Actions
from tests.lives import HYBRID
from tests.match_games import Guess, Hands, exact, paper, rock
from tests.shaped_game import ShapedGame, Side
from tests.tiny_games import quick_settings

HANDS = "pettingzoo:tests.match_games:Hands"


def last_tags(run):
    return json.loads((run.folder / "metrics.jsonl").read_bytes().splitlines()[-1])["tags"]


def test_random_play_is_even_among_what_is_allowed():
    masks = np.ones((6000, sum(HYBRID.branches)), bool)
    masks[:, 0] = False

    continuous, discrete = random_actions(HYBRID, np.random.default_rng(0), [], masks)

    size = HYBRID.branches[0]
    np.testing.assert_allclose(
        np.bincount(discrete[:, 0]) / 6000, [0] + [1 / (size - 1)] * (size - 1), atol=0.03
    )
    assert abs(continuous).max() <= 1 and continuous.std() == pytest.approx(3**-0.5, abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_a_function_sees_and_acts_in_the_games_own_spaces(seed):
    seen = spaces.Dict(
        board=spaces.Box(0, 2, (4, 5, 2), np.int8),
        picture=spaces.Box(0, 255, (2, 24, 22, 3), np.uint8),
        rest=spaces.Tuple([spaces.Discrete(4, start=-1), spaces.MultiDiscrete([[2, 3], [4, 5]])]),
        seed=seed,
    )
    acts = spaces.Dict(
        aim=spaces.Box(-3, 7, (2, 2)), keys=spaces.MultiDiscrete([3, 4], start=[1, 5]), seed=seed
    )
    codec, observation, action = Codec("A", seen, acts), seen.sample(), acts.sample()

    shown = codec.observer.to_row(
        [each[0] for each in codec.observer.from_rows([observation])], np.ones(7, bool)
    )
    (done,) = codec.controls.to_rows(Actions(*(each[None] for each in codec.controls.from_row(action))))

    assert shown in seen and data_equivalence(shown, observation, exact=True)
    np.testing.assert_allclose(done["aim"], action["aim"], atol=1e-5)
    assert done["keys"].tolist() == action["keys"].tolist()


def test_functions_and_random_play_meet_in_any_game():
    def centre(seen):
        return np.clip(-3 * seen[:2] - seen[2:4], -1, 1)

    def first_free(observation, action_mask):
        assert (
            observation["observation"].shape == (3, 3, 2)
            and (observation["action_mask"] == action_mask).all()
        )
        return action_mask.argmax()

    board = "pettingzoo:pettingzoo.classic.tictactoe_v3"
    assert sparring.duel(paper, rock, Hands, episodes=5).wins == 10
    assert sparring.duel(exact, "baseline:random", Guess, seed=0).points.mean == pytest.approx(
        15 / 16, abs=0.05
    )
    assert sparring.duel(centre, "baseline:random", "builtin:Sumo", seed=0, episodes=30).points.mean > 0.9
    assert (
        sparring.duel(first_free, first_free, board, episodes=2).wins == 2
    )  # Whoever begins gets a diagonal.


@pytest.mark.parametrize(
    ("player", "message"),
    [
        (lambda seen: 9, r"returned 9. Return a member of Discrete\(9\)"),
        (lambda seen: None, "returned None"),
        (lambda seen: 0, "which the action mask .* forbids"),
        (lambda seen: seen["board"], r"failed with KeyError at .*test_fixed_opponents.py, line \d+"),
        ("tests.match_games:np", "is not a function"),
        ("tests.match_games:missing", "Cannot import"),
        ("baseline:perfect", "has no baseline 'perfect'. Name baseline:random."),
    ],
)
def test_a_player_that_does_not_fit_is_named(player, message):
    with pytest.raises(sparring.SparringError, match=message):
        sparring.duel(player, "baseline:random", "pettingzoo:pettingzoo.classic.tictactoe_v3", episodes=2)


def test_a_turn_is_shared_among_the_opponents():
    settings = SelfPlaySettings(opponents=["a:b", "c:d"], opponent_ratio=0.2, simultaneous_ratio=0.75)

    shares, opponents, simultaneous = zip(*phases_of(settings), strict=True)

    assert shares == pytest.approx((0.1, 0.1, 0.2, 0.6))
    assert (opponents, simultaneous) == (("a:b", "c:d", None, None), (False, False, False, True))
    assert (
        len(phases_of(SelfPlaySettings()))
        == len(phases_of(SelfPlaySettings(opponents="a:b", opponent_ratio=1)))
        == 1
    )


def test_each_phase_has_its_share_of_the_steps_and_a_fixed_opponent_gets_no_rating(play):
    calls = []

    def idle(observation, action_mask):
        calls.append(1)
        first = [branch.argmax() for branch in np.split(action_mask, np.cumsum(HYBRID.branches))[:-1]]
        return {"continuous": np.zeros(HYBRID.continuous), "discrete": first}

    game = ShapedGame(*(Side("Duel", HYBRID, 1, team, False, sign) for team, sign in enumerate((1, -1))))
    league = {"opponents": [idle], "opponent_ratio": 0.25, "simultaneous_ratio": 1, "team_change": 400}

    run = play(game, self_play=league, max_steps=800, summary_freq=800)

    tags = last_tags(run)
    assert len(calls) == 2 * 101 and game.resets == 4
    assert game.exchanges + game.resets == pytest.approx(
        2 * (100 + 300 / 2), abs=4
    )  # Both sides' steps count.
    assert tags["Self-play/ELO"] == 1200
    assert 0.5 < next(value for tag, value in tags.items() if "Points against" in tag and "idle" in tag) < 1


def test_against_one_function_its_best_response_is_learned_on_both_sides(tmp_path, monkeypatch, capsys):
    flags = ["--env", HANDS, "--seed=1", f"--results-dir={tmp_path}", "--max-steps=1600", "--compute-ms=0.3"]

    assert main(["train", *flags, "--against", "tests.match_games:rock"]) == 0

    assert "Against tests.match_games:rock: " in capsys.readouterr().out
    assert sparring.duel(tmp_path / "ppo", rock, Hands, seed=0).points.mean > 0.9


def test_a_model_is_an_opponent_and_a_missing_one_leaves_the_run_alone(tmp_path):
    def train(opponent, run_id, **options):
        league = {"opponents": opponent, "opponent_ratio": 1, "team_change": 300}
        settings = quick_settings(2500, self_play=league)
        return sparring.train(
            Hands, settings, results_dir=tmp_path, run_id=run_id, seed=0, verbose=False, **options
        )

    beats_rock = train(rock, "first")
    beats_that = train(beats_rock.folder, "second")
    with pytest.raises(sparring.SparringError, match="does not exist"):
        train(tmp_path / "nobody", "second", force=True)

    assert sparring.duel(beats_that.folder, paper, Hands, seed=0).points.mean > 0.9


def test_a_run_with_phases_resumes_as_if_it_had_never_stopped(tmp_path):
    def train(run_id, steps, **options):
        league = {
            "opponents": "baseline:random",
            "simultaneous_ratio": 0.5,
            "opponent_ratio": 0.5,
            "team_change": 3000,
        }
        hyper = {"learning_rate_schedule": "constant", "magnet": 1}
        settings = quick_settings(steps, copies=1, self_play=league, hyperparameters=hyper)
        run = sparring.train(
            "builtin:Sumo", settings, results_dir=tmp_path, run_id=run_id, seed=0, verbose=False, **options
        )
        return run.models["Sumo"].read_bytes()

    train("stopped", 900)

    assert train("stopped", 4000, resume=True) == train("whole", 4000)


@pytest.mark.parametrize(
    ("points", "found"),
    [((0.3, 0.31), True), ((0.3, 0.5), False), ((0.97, 0.96), False), ((0.85, 0.7), True)],
)
def test_a_rating_that_strength_does_not_follow_is_a_finding(points, found):
    check = StrengthCheck()

    findings = [
        each
        for rating, share in zip((1200, 1500), points, strict=True)
        for each in check.check(rating, {"bot": FixedScore(share, 200, 2)})
    ]

    assert [each.summary for each in findings] == ["Elo rises, strength does not."] * found


@pytest.mark.parametrize("lucky", [True, False])
def test_training_finds_an_opponent_against_whom_nothing_is_gained(tmp_path, lucky):
    class Rigged(Guess):
        by_coin = False

        def rewards(self, left, right):
            by_coin, self.by_coin, toss = self.by_coin, False, self.rng.choice([-1, 1])
            return {"left": toss, "right": -toss} if by_coin else super().rewards(left, right)

    def gambler(observation):
        game.by_coin = lucky
        return game.rng.integers(2, 10)

    game, only_the_first = Rigged(), {"save_steps": 10**6, "play_against_latest_model_ratio": 0}
    league = {"opponents": gambler, "opponent_ratio": 0.3, "team_change": 700, **only_the_first}

    run = sparring.train(
        game,
        quick_settings(4000, copies=1, self_play=league, hyperparameters={"learning_rate": 0.03}),
        results_dir=tmp_path,
        seed=0,
        verbose=False,
    )

    assert ("elo-without-strength" in [each.code for each in read_findings(run.folder)]) == lucky


def test_turns_against_one_opponent_wait_for_long_matches_to_end(play):
    game = ShapedGame(*(Side("Duel", HYBRID, 2, team, False, 1) for team in range(2)), length=40)
    league = {"opponents": "baseline:random", "opponent_ratio": 1, "team_change": 10}

    run = play(game, self_play=league, max_steps=1000, summary_freq=1000)

    assert last_tags(run)["Self-play/Points against baseline:random"] > 0.8 and game.resets > 5


def test_an_opponent_that_has_no_side_or_would_be_lost_is_refused(tmp_path, capsys):
    (config := tmp_path / "short.yaml").write_text("default_settings: {max_steps: 300}", encoding="utf-8")
    train = ["train", str(config), f"--results-dir={tmp_path}", "--seed=0", "--env"]
    assert main([*train, HANDS, "--against=tests.match_games:rock"]) == 0

    for flags, message in [
        ([HANDS, "--resume"], "Name it again"),
        ([HANDS, "--force", f"--against={tmp_path / 'ppo'}"], "in the run that --force replaces"),
        (["builtin:Basic", "--run-id=solo", "--against=baseline:random"], "All agents are on one team"),
    ]:
        assert main([*train, *flags]) == 2 and message in capsys.readouterr().err
