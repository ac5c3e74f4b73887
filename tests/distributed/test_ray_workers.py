"""Whole runs with real workers, whose calls are made in this process. `test_on_ray.py` has the real Ray."""

import json
import math
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

import sparring
from sparring import run as training
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.errors import ConfigError, GameError
from sparring.play import quarantine
from sparring.steps import Aggregation, Stat
from tests.lives import EVERYTHING, HYBRID
from tests.shaped_game import ShapedGame, Side
from tests.tiny_games import Aim, Recall, quick_settings

pytest.importorskip("ray", reason="the ray extra is not installed")
from sparring.distributed import ray_workers
from tests.distributed.pretend_ray import PretendRay


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    """The pretended Ray, with `train` for any game, and `play` for a function whose games are kept in `games`."""
    pretend = PretendRay()
    monkeypatch.setattr(ray_workers, "ray", pretend)
    monkeypatch.setattr(training, "connected", lambda settings: nullcontext())
    monkeypatch.setattr(ray_workers, "send_logs", lambda *_: None)
    monkeypatch.setattr(ray_workers, "_ROLLOUT_SECONDS", math.inf)  # No clock decides what is tested.
    pretend.games = []

    def train(game, settings, workers=3, **options):
        settings = settings | {"cluster_settings": {"workers": workers}}
        return sparring.train(game, settings, results_dir=tmp_path, seed=1, verbose=False, **options)

    def play(make, settings, workers=3, **options):
        return train(lambda: pretend.games.append(make()) or pretend.games[-1], settings, workers, **options)

    pretend.train, pretend.play = train, play
    return pretend


def small(max_steps=600, **behavior):
    hyper = {"batch_size": 16, "buffer_size": 96}
    return quick_settings(max_steps, hyperparameters=hyper, copies=1, summary_freq=100, **behavior)


def summaries(result, tag):
    lines = map(json.loads, (result.folder / "metrics.jsonl").read_bytes().splitlines())
    return [line["tags"][tag] for line in lines if tag in line["tags"]]


def saved(result):
    return read_checkpoint(next(result.folder.glob("*/checkpoint.pt")))


def test_memory_is_learned_although_every_episode_spans_several_rollouts(cluster):
    network = {"memory": {"sequence_length": 8, "memory_size": 16}}

    result = cluster.train(Recall, quick_settings(16_000, network=network, copies=8, summary_freq=2000))

    assert result.rewards["Recall"] > 0.9
    assert all(0 < lag <= 1 for lag in summaries(result, ray_workers.LAG))
    assert all(0.5 < weight < 1 for weight in summaries(result, "Policy/V-trace Weight")[:3])
    assert cluster.longest_queue <= ray_workers.REQUESTS_AHEAD + 1  # and the call to close


@pytest.mark.parametrize("threaded", [False, True])
def test_sac_learns_with_normalisers_that_only_the_learner_updates(cluster, threaded):
    hyper = {"buffer_size": 5000, "steps_per_update": 2, "init_entcoef": 0.05}
    settings = quick_settings(
        4000,
        hyperparameters=hyper,
        network={"normalize": True},
        copies=4,
        trainer_type="sac",
        threaded=threaded,
    )

    result = cluster.train(Aim, settings, workers=2)

    assert result.rewards["Aim"] > 0.75  # Unnormalised, a worker's policy is blind, and earns 0.5.


def test_poca_learns_to_cooperate_and_resumes_with_fewer_workers_and_with_none(cluster):
    def settings(max_steps):
        hyper = {"batch_size": 256, "buffer_size": 1536, "learning_rate": 0.002}
        signals = {"extrinsic": {"gamma": 0.95}}
        own = {"trainer_type": "poca", "reward_signals": signals, "summary_freq": 3000}
        return quick_settings(max_steps, hyperparameters=hyper, copies=1, **own)

    steps = [0]
    for workers, max_steps in ((3, 15_000), (1, 18_000), (0, 21_000)):
        result = cluster.train("builtin:Drawbridge", settings(max_steps), workers, resume=workers < 3)
        steps.append(result.steps["Drawbridge"])

    rewards = summaries(result, "Environment/Group Cumulative Reward")
    assert rewards[0] < 0.55 and min(rewards[-3:]) > 0.6 and len(rewards) == 7
    assert steps == sorted(steps) and steps[-1] < 21_100


def test_steps_of_a_stalled_worker_are_counted_but_not_learned_from(cluster):
    cluster.each_round = lambda number: setattr(cluster, "stalled", {0} if 5 < number < 60 else set())

    result = cluster.play(lambda: ShapedGame(Side("Lone", HYBRID)), small(2500))

    assert (
        0 < max(summaries(result, ray_workers.DISCARDED)) < 1
        and max(summaries(result, ray_workers.LAG)) <= ray_workers.MAX_LAG
    )
    assert result.steps["Lone"] == pytest.approx(
        4 * sum(game.exchanges + 1 for game in cluster.games), abs=50
    )


def test_a_dead_worker_is_replaced_by_one_with_the_same_ports_and_a_new_seed(cluster, caplog):
    cluster.each_round = lambda number: setattr(cluster.actors[1], "dead", number > 8)

    result = cluster.play(
        lambda: ShapedGame(Side("Team", EVERYTHING, grouped=True)), small(trainer_type="poca")
    )

    jobs = [actor.worker.job for actor in cluster.actors]
    assert [job.settings.env_settings.base_port for job in jobs] == [5005, 5006, 5007, 5006]
    assert len({job.seed for job in jobs}) == 4 and cluster.games[3].exchanges > 10
    assert result.steps["Team"] > 600 and "Worker 1 has failed" in caplog.text


def test_a_game_that_never_starts_ends_the_run_at_once_and_one_that_stops_starting_ends_it_saved(
    cluster, tmp_path
):
    def failing(after):
        def make():
            if len(cluster.games) >= after:
                raise GameError("There is no such player.")
            return ShapedGame(Side("Lone", HYBRID))

        return make

    with pytest.raises(GameError, match=r"no such player\.\nEvery node needs"):
        cluster.play(failing(after=0), small())
    assert len(cluster.actors) == 3

    cluster.actors.clear()
    cluster.each_round = lambda number: setattr(cluster.actors[0], "dead", number > 20)
    with pytest.raises(GameError, match="It was the last"):
        cluster.play(failing(after=1), small(10**6), 1, force=True)
    assert len(cluster.actors) == 3 and read_checkpoint(tmp_path / "ppo/Lone/checkpoint.pt").step > 100


def test_a_lesson_reaches_every_worker_and_is_judged_only_on_episodes_played_in_it(cluster):
    class Paying(ShapedGame):
        """Pays 1 in the first lesson, and then nothing."""

        def set_parameters(self, parameters):
            super().set_parameters(parameters)
            self.sides = [Side("Lone", HYBRID, last_reward=float(parameters["level"].value == 0))]

    criteria = {"measure": "reward", "behavior": "Lone", "threshold": 0.5, "signal_smoothing": False}
    criteria |= {"min_lesson_length": 4, "require_reset": True}
    lessons = [{"name": str(level), "value": level, "completion_criteria": criteria} for level in range(3)]
    settings = small() | {"environment_parameters": {"level": {"curriculum": lessons}}}

    result = cluster.play(lambda: Paying(Side("Lone", HYBRID), length=2), settings)

    assert saved(result).lessons == {"level": 1}
    for game in cluster.games:
        assert [each["level"].value for _, each in game.parameters] == [0, 1] and game.resets == 2
    assert len({game.parameters[0][1]["level"].seed for game in cluster.games}) == 3


def test_one_league_rates_the_games_of_all_workers_and_chooses_their_opponents(cluster):
    def duel():
        return ShapedGame(*(Side("Duel", HYBRID, 2, team, last_reward=1 - 2 * team) for team in (0, 1)))

    self_play = {
        "save_steps": 10**6,
        "swap_steps": 50,
        "team_change": 400,
        "play_against_latest_model_ratio": 0,
    }

    checkpoint = saved(cluster.play(duel, small(700, self_play=self_play)))

    league, (first,) = checkpoint.self_play["league"], checkpoint.self_play["opponents"]["pool"]["past"]
    assert (league["learning_team"], league["changes"]) == (1, 1) and all(
        game.resets == 2 for game in cluster.games
    )
    assert first["wins"] == pytest.approx(400 / 5, abs=12) and first["losses"] == pytest.approx(
        300 / 5, abs=16
    )
    for actor in cluster.actors:
        own, opponent = (actor.worker.behaviors["Duel"].collector(team).policy for team in (None, 0))
        torch.testing.assert_close(opponent.state_dict(), first["weights"])
        assert not torch.equal(next(own.parameters()), next(opponent.parameters()))


def test_statistics_of_all_workers_add_up(cluster):
    stats = [Stat("Goals", 1.0, Aggregation.SUM)]

    result = cluster.play(lambda: ShapedGame(Side("Lone", HYBRID), stats=stats), small())

    assert sum(summaries(result, "Goals")) == pytest.approx(600 / 4 / 5, abs=3)


def lone():
    return ShapedGame(Side("Lone", HYBRID))


def at_most(rounds):
    def check(number):
        assert number < rounds, "The run does not end."

    return check


def test_a_game_that_sends_mostly_nan_ends_the_run_as_it_does_without_workers(cluster, monkeypatch):
    monkeypatch.setattr(quarantine, "_MEMORY", 50)
    monkeypatch.setattr(ray_workers, "_ROLLOUT_SECONDS", -1)  # No table will fill.
    cluster.each_round = at_most(200)

    with pytest.raises(GameError, match="Most of what 'Lone' sends is lost"):
        cluster.play(lambda: ShapedGame(Side("Lone", HYBRID, last_reward=math.nan), length=1), small(), 1)


def test_a_worker_that_hangs_is_replaced(cluster, monkeypatch, caplog):
    monkeypatch.setattr(ray_workers, "time", SimpleNamespace(monotonic=lambda: 20.0 * cluster.rounds))

    def each_round(number):
        at_most(200)(number)
        cluster.stalled = {0} if number > 5 else set()

    cluster.each_round = each_round

    result = cluster.play(lone, small(), 1)

    assert result.steps["Lone"] > 600 and len(cluster.actors) == 2
    assert "Worker 0 has failed: It has not answered for 300 s" in caplog.text


def test_callbacks_see_record_and_stop_and_a_slow_one_is_not_taken_for_a_workers_silence(
    cluster, monkeypatch, caplog
):
    def slow(summary):
        policies.append(summary.policy)
        summary.record("Mine", len(policies))
        cluster.stalled = {0}  # Its answer has yet to be fetched from its node.
        cluster.each_round = lambda number, last=cluster.rounds + 1: number > last and cluster.stalled.clear()
        if len(policies) == 4:
            summary.stop()

    policies = []
    monkeypatch.setattr(ray_workers, "time", SimpleNamespace(monotonic=lambda: 3600.0 * len(policies)))

    result = cluster.play(lone, small(10**6), 2, callbacks=[slow])

    assert summaries(result, "Mine") == [1, 2, 3, 4] and saved(result).step == result.steps["Lone"] < 500
    assert not torch.equal(policies[0].heads.output.weight, policies[3].heads.output.weight)
    assert len(cluster.actors) == 2 and "has failed" not in caplog.text


def test_a_game_that_hangs_from_the_start_ends_the_run(cluster, monkeypatch):
    monkeypatch.setattr(ray_workers, "time", SimpleNamespace(monotonic=lambda: 20.0 * cluster.rounds))

    def each_round(number):
        at_most(200)(number)
        cluster.stalled = {0} if number > 1 else set()

    cluster.each_round = each_round

    with pytest.raises(GameError, match="has not answered"):
        cluster.play(lone, small(), 1)
    assert not cluster.games


def test_a_node_that_lacks_the_games_module_does_not_end_a_run_under_way(cluster, caplog):
    def make():
        if len(cluster.games) == 2:
            raise ConfigError("No module named 'maze'.")
        return lone()

    cluster.each_round = lambda number: setattr(cluster.actors[1], "dead", number > 5)

    assert cluster.play(make, small(), 2).steps["Lone"] > 600
    assert "No module named 'maze'.\nAfter 3 failures in a row" in caplog.text


@pytest.mark.parametrize("trainer", ["poca", pytest.param("sac", marks=pytest.mark.long)])
def test_unequal_teams_take_turns_beside_a_frozen_and_a_late_behavior(cluster, trainer):
    class Growing(ShapedGame):
        def _report(self, endings, stats):
            report = super()._report(endings, stats)
            if self.exchanges < 40:
                del report.steps["Late"]
            return report

    sides = [
        Side("Strikers", HYBRID, 2, 0, grouped=True, last_reward=1),
        Side("Goalie", HYBRID, 1, 1, last_reward=-1),
        Side("Late", HYBRID, 2),
        Side("Still", HYBRID, 1),
    ]
    settings = small(300, trainer_type=trainer, threaded=True)
    league = {"self_play": {"save_steps": 60, "swap_steps": 50, "team_change": 100}}
    earlier = cluster.play(lone, small(10, trainer_type=trainer), 1, run_id="first")
    still = {"frozen": True, "init_path": str(earlier.folder / "Lone/checkpoint.pt")}
    settings["behaviors"] = {"Strikers": league, "Goalie": league, "Still": still}

    result = cluster.play(lambda: Growing(*sides), settings, 2)

    assert all(result.steps[name] > 300 for name in ("Strikers", "Goalie", "Late"))
    assert set(result.models) == {side.behavior for side in sides}
