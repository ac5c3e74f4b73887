"""The best model, and stopping on a target, a plateau or the clock."""

import logging

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import sparring
from sparring.algorithms.base import Algorithm
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.cli.main import main
from sparring.export import model
from sparring.metrics.run_logs import Timers
from sparring.selfplay.league import League
from sparring.spec import BehaviorSpec, Sensor
from sparring.training import checkpointer
from sparring.training.trainer import Trainer
from tests.checkpoints.test_exact_resume import RUNS, assert_same
from tests.checkpoints.test_exact_resume import train as train_builtin
from tests.shaped_game import ShapedGame, Side
from tests.tiny_games import quick_settings, unit_box

SPEC = BehaviorSpec((Sensor("eye", (2,)),), 0, (2,))


class Sign(gymnasium.Env):
    """Name the sign of the observation, for 1 in all over an episode. Chance is 0.5."""

    observation_space, action_space = unit_box(1), spaces.Discrete(2)

    def __init__(self, length=1):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.show(), {}

    def step(self, action):
        reward, self.age = (action == self.sign) / self.length, self.age + 1
        return self.show(), reward, self.age == self.length, False, {}

    def show(self):
        self.sign = self.np_random.integers(2)
        return np.float32([2 * self.sign - 1])


class Scripted(ShapedGame):
    """An episode pays `pay(steps so far)`, whatever is done. A round is 16 episodes, or 80 steps."""

    def __init__(self, pay, *others, **options):
        super().__init__(Side("A", SPEC, **options), *others)
        self.pay = pay

    def step(self, actions):
        self.sides = self.sides[0]._replace(last_reward=self.pay(4 * self.exchanges)), *self.sides[1:]
        return super().step(actions)


def hill(step):
    return 3.0 if 300 <= step < 560 else 1.0


def best(folder, name="A"):
    return read_checkpoint(folder / "best" / name / "checkpoint.pt")


def lessons(criteria):
    first = {"name": "easy", "value": 0, "completion_criteria": {"behavior": "A", **criteria}}
    return {"environment_parameters": {"wall": {"curriculum": [first, {"name": "hard", "value": 1}]}}}


@pytest.fixture
def run(play, caplog):
    caplog.set_level(logging.INFO, "sparring")
    return lambda game, **options: play(game, **{"max_steps": 1000, "judged_episodes": 32} | options)


@pytest.mark.parametrize(("length", "copies"), [(1, 16), (6, 128)], ids=["short episodes", "many agents"])
def test_a_run_that_peaks_and_collapses_keeps_the_peak(tmp_path, monkeypatch, length, copies):
    update = Algorithm.train_on

    def collapse_halfway(algorithm, experience, step):
        if step < 4500:
            return update(algorithm, experience, step)
        with torch.no_grad():
            for weights in algorithm.policy.parameters():
                weights.zero_()
        return {}, False

    monkeypatch.setattr(Algorithm, "train_on", collapse_halfway)
    hyper = {"learning_rate": 0.01}
    own = {"checkpoint_interval": 3500, "keep_checkpoints": 1, "reward_signals": {"extrinsic": {"gamma": 0}}}
    settings = quick_settings(7000, hyperparameters=hyper, copies=copies, **own)

    result = sparring.train(lambda: Sign(length), settings, results_dir=tmp_path, seed=1, verbose=False)

    ((name, model),) = result.best_models.items()
    last, *peak = (
        sparring.evaluate(path, Sign, episodes=200, seed=2)[name].mean_reward
        for path in (result.models[name], model, result.folder / "best")
    )
    assert last < 0.6 and min(peak) > 0.95
    assert best(result.folder, name).verdict["reward"] == pytest.approx(peak[0], abs=0.05)
    written = model.read_bytes()
    assert sparring.export_onnx(result.folder / "best") == [model] and model.read_bytes() == written


@pytest.mark.parametrize("fall", range(540, 620, 20))
def test_the_kept_weights_are_from_before_the_fall_wherever_in_a_round_it_comes(run, fall):
    result = run(Scripted(lambda step: step * (step < fall)), max_steps=800, threaded=fall == 600)

    assert fall - 160 <= best(result.folder).step < fall


class Stalls(Scripted):
    """From step 400 on no episode ends, as when an agent has learned to survive."""

    def step(self, actions):
        self.length = 5 if self.exchanges < 100 else 10_000
        return super().step(actions)


def test_weights_that_no_round_has_judged_are_the_best_if_the_reward_has_risen(run):
    result = run(Scripted(lambda step: float(step > 400)), max_steps=950, judged_episodes=160)

    assert best(result.folder).step == result.steps["A"] and best(result.folder).verdict["reward"] == 1


@pytest.mark.parametrize("ending", ["max_steps", "ctrl-c"])
@pytest.mark.parametrize("dip", [False, True])
def test_the_last_weights_are_the_best_once_episodes_outlast_those_that_ended(run, caplog, ending, dip):
    def pay(step):
        if step == 800 and ending == "ctrl-c":
            raise KeyboardInterrupt
        return 1.0 if dip and step > 300 else 2.0

    result = run(Stalls(pay))

    assert best(result.folder).step == result.steps["A"] and "clearly worse" not in caplog.text
    assert result.best_models["A"].read_bytes() == result.models["A"].read_bytes()
    assert read_checkpoint(result.folder / "best/A/judged.pt").verdict["reward"] == 2
    assert ("judged.pt" in caplog.text) == dip and "too long for a mean" in caplog.text


def test_a_recovery_in_the_last_few_episodes_counts(run, caplog):
    result = run(Scripted(lambda step: 9.0 if step > 960 else hill(step)))

    assert best(result.folder).step == result.steps["A"] and "clearly worse" not in caplog.text


def test_a_last_model_that_is_clearly_worse_is_named_and_a_brief_resume_keeps_the_best(run, caplog):
    peak = best(run(Scripted(hill)).folder).step

    assert "The last model of A is clearly worse than its best: mean reward 1.000" in caplog.messages[-1]
    assert best(run(Scripted(hill), resume=True, max_steps=1020).folder).step == peak < 560


def test_a_best_that_owes_its_mean_to_one_windfall_yields_to_steady_last_weights(run, caplog):
    result = run(Scripted(lambda step: 20.0 if step == 296 else 0.0 if step < 500 else 1.0))

    assert read_checkpoint(result.folder / "best/A/judged.pt").verdict["reward"] == 2.5
    assert best(result.folder).step == result.steps["A"] and "clearly worse" not in caplog.text


def test_noise_alone_does_not_make_the_last_model_clearly_worse(run, caplog):
    rng = np.random.default_rng(0)

    result = run(Scripted(lambda step: rng.normal(), agents=1), max_steps=700)

    assert result.best_models and "clearly worse" not in caplog.text


def test_the_judged_best_returns_if_a_resume_shows_the_last_weights_to_be_worse(run):
    folder = run(Stalls(lambda step: 2.0)).folder
    judged = read_checkpoint(folder / "best/A/judged.pt")

    run(Scripted(lambda step: 1.0), resume=True, max_steps=1300)

    assert best(folder).step == judged.step < 400 and not (folder / "best/A/judged.pt").exists()


def test_an_earlier_lessons_best_yields_to_weights_that_have_learned_in_this_one(run):
    result = run(Stalls(hill), top=lessons({"measure": "progress", "threshold": 0.5}))

    assert (best(result.folder).step, best(result.folder).lessons) == (result.steps["A"], {"wall": 1})


def test_a_rating_that_falls_because_another_behavior_learns_does_not_keep_early_weights(run, monkeypatch):
    game = Scripted(float, Side("B", SPEC, team=1))
    monkeypatch.setattr(League, "rating", lambda *_: 1200 - 4 * game.exchanges)

    result = run(game, self_play={"team_change": 400}, max_steps=300)

    assert best(result.folder).step > 300


@pytest.mark.long
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_best_of_a_short_tuned_run_on_3dball_scores_as_well_as_its_last(tmp_path, seed):
    settings = {"default_settings": {"max_steps": 60_000, "network_settings": {"normalize": True}}}

    result = sparring.train("builtin:3DBall", settings | {"preset": "tuned"}, results_dir=tmp_path, seed=seed)

    last, kept = (
        sparring.evaluate(path, "builtin:3DBall", episodes=24, seed=9)["3DBall"].mean_reward
        for path in (result.folder, result.folder / "best")
    )
    assert kept > last - 10


def test_the_end_of_a_run_names_the_best_and_it_is_exported_only_at_saves(run, caplog, monkeypatch):
    export, exports = model.export_policy, []
    monkeypatch.setattr(model, "export_policy", lambda policy: exports.append(1) or export(policy))

    result = run(Scripted(lambda step: min(step, 500)))

    step = best(result.folder).step
    line = f"{result.best_models['A']}, from step {step}: mean reward 500.000 over 32 episodes."
    assert line in caplog.text
    assert step > 850  # The latest of equals.
    assert len(exports) == 3  # The trial at the start, the last model and the best.


def test_the_best_is_written_although_the_weights_have_become_nan(run, monkeypatch, tmp_path):
    def diverge(algorithm, experience, step):
        if step > 700:
            algorithm.trained_weights[0].fill_(torch.nan)
        return {}, False

    monkeypatch.setattr(Algorithm, "train_on", diverge)

    with pytest.raises(sparring.SparringError, match="NaN"):
        run(Scripted(hill))

    assert best(tmp_path / "ppo").verdict["reward"] == 3 and (tmp_path / "ppo/best/A.onnx").exists()


def test_the_best_folder_starts_another_run_whose_own_holds_its_frozen_player(run):
    first = run(Scripted(hill, Side("B", SPEC))).folder
    start = {"run_id": "next", "initialize_from": "ppo/best"}
    top = {"checkpoint_settings": start, "behaviors": {"B": {"frozen": True}}}

    result = run(Scripted(hill, Side("B", SPEC)), top=top, max_steps=300)

    assert set(result.best_models) == {"A", "B"}
    torch.testing.assert_close(best(result.folder, "B").policy, best(first, "B").policy)


def test_too_few_episodes_make_no_best_model(run, caplog):
    result = run(Scripted(hill), judged_episodes=300)

    assert not result.best_models and "A has no best model yet: judging one takes 300 episodes" in caplog.text


def test_group_reward_counts(run):
    saved = best(run(Scripted(hill, grouped=True), trainer_type="poca").folder)

    assert saved.verdict["reward"] == 3 and 300 < saved.step < 560


def test_self_play_is_judged_by_elo(run, monkeypatch, caplog):
    game = Scripted(float, Side("A", SPEC, team=1))
    monkeypatch.setattr(League, "rating", lambda *_: 1300 - abs(4 * (game.exchanges + 1) - 480) / 10)

    saved = best(run(game, self_play={}).folder)

    assert 320 < saved.step <= 480 and saved.verdict["elo"] > 1295 and "Elo 129" in caplog.text


def test_a_later_lessons_best_supersedes_a_higher_one_and_ignores_its_episodes(run):
    # The episodes under way at step 500 still pay 9.
    game = Scripted(lambda step: 9.0 if step < 520 else 1.0)

    saved = best(run(game, top=lessons({"measure": "progress", "threshold": 0.5})).folder)

    assert (saved.verdict["reward"], saved.lessons) == (1, {"wall": 1})


def test_an_earlier_lessons_best_stays_until_another_is_judged(run, caplog):
    result = run(Scripted(hill), top=lessons({"measure": "progress", "threshold": 0.95}))

    assert best(result.folder).lessons == {"wall": 0} and "That was in an earlier lesson" in caplog.text


def test_the_best_survives_a_kill_and_a_worse_resume_and_yields_to_a_better_one(run, monkeypatch, tmp_path):
    def pay(step):
        killed.setattr(checkpointer, "SECONDS_BETWEEN_SAVES", -1 if step == 792 else 1e9)
        return hill(step) if step < 900 else 1 / 0

    with monkeypatch.context() as killed:  # Only the clock saves, as when the process is killed.
        killed.setattr(Trainer, "finish", lambda trainer: None)
        with pytest.raises(sparring.SparringError, match="ZeroDivisionError"):
            run(Scripted(pay))
    peak = best(tmp_path / "ppo")
    (tmp_path / "ppo/best/A.onnx").unlink()

    result = run(Scripted(lambda step: 2.0), max_steps=1300, resume=True)

    assert (peak.verdict["reward"], best(result.folder).step) == (3, peak.step) and result.best_models
    assert best(run(Scripted(lambda step: 4.0), max_steps=1700, resume=True).folder).step > 1300


def test_a_best_under_other_parameters_or_a_damaged_one_is_replaced(run, caplog):
    run(Scripted(hill), top={"environment_parameters": {"wall": 1}})
    harder = {"top": {"environment_parameters": {"wall": 2}}, "resume": True}

    folder = run(Scripted(lambda step: 2.0), max_steps=1300, **harder).folder
    assert best(folder).verdict["reward"] == 2

    (folder / "best/A/checkpoint.pt").write_bytes(b"torn")
    run(Scripted(lambda step: 1.0), max_steps=1600, **harder)
    assert best(folder).verdict["reward"] == 1 and "starts afresh" in caplog.text


def test_each_behavior_stops_at_its_own_target_and_stays_stopped_until_it_is_raised(run):
    def play(target, **options):
        game = Scripted(hill, Side("B", SPEC, last_reward=1))
        return run(game, top={"behaviors": {"A": {"target_reward": target}}}, **options)

    result = play(3)

    stopped = read_checkpoint(result.folder / "A/checkpoint.pt").step
    assert 460 <= stopped <= 560 and result.steps["B"] > 1000 and not result.interrupted
    assert best(result.folder).verdict["reward"] == 3
    play(3, resume=True, max_steps=1100)
    assert read_checkpoint(result.folder / "A/checkpoint.pt").step == stopped
    assert play(4, resume=True, max_steps=1100).steps["A"] > 1100


def test_a_plateau_counts_from_the_last_improvement_across_a_resume(run):
    folder = run(Scripted(lambda step: min(step, 200)), max_steps=600, plateau_steps=500).folder
    improved = best(folder).verdict["improved_at"]

    result = run(Scripted(lambda step: 200), max_steps=5000, plateau_steps=500, resume=True)

    assert 200 < improved < 400 and 500 <= result.steps["A"] - improved <= 580


@pytest.mark.parametrize(
    ("rule", "criteria", "waits"),
    [
        ({"target_reward": 1}, {"measure": "progress", "threshold": 0.5}, True),
        ({"plateau_steps": 100}, {"measure": "progress", "threshold": 0.5}, True),
        ({"plateau_steps": 100}, {"threshold": 99}, False),
    ],
)
def test_before_the_last_lesson_only_a_plateau_in_a_stuck_one_stops_a_run(run, rule, criteria, waits):
    steps = run(Scripted(lambda step: 1.0), top=lessons(criteria), **rule).steps["A"]

    assert 660 < steps < 900 if waits else steps < 300


def test_a_run_that_is_out_of_time_saves_and_resumes_exactly(tmp_path, monkeypatch):
    straight = train_builtin(tmp_path / "straight", *RUNS["ppo"], max_steps=1400, seed=3)
    note, clock = Trainer.record_report, []
    monkeypatch.setattr(Timers, "elapsed", property(lambda timers: len(clock)))  # A second an exchange.
    monkeypatch.setattr(Trainer, "record_report", lambda *arguments: clock.append(1) or note(*arguments))
    config = tmp_path / "straight/ppo/configuration.yaml"

    assert main(["train", str(config), "--results-dir", str(tmp_path), "--max-minutes", "0.5"]) == 0

    assert len(clock) == 30 and (tmp_path / "ppo/3DBall.onnx").exists()
    assert_same(train_builtin(tmp_path, *RUNS["ppo"], max_steps=1400, resume=True), straight)


def test_a3c_stops_at_its_target_and_keeps_a_best_that_earns_it(tmp_path):
    behavior = {"trainer_type": "a3c", "max_steps": 100_000, "target_reward": 0.97}
    behavior |= {
        "hyperparameters": {"learning_rate": 0.01, "workers": 1},
        "network_settings": {"hidden_units": 8},
    }
    settings = {"default_settings": behavior, "env_settings": {"num_envs": 8}}

    result = sparring.train(Sign, settings, results_dir=tmp_path, seed=1, verbose=False)

    ((name, model),) = result.best_models.items()
    assert result.steps[name] < 50_000 and sparring.evaluate(model, Sign, seed=2)[name].mean_reward > 0.9


def test_the_flags_reach_every_behavior_and_are_checked(tmp_path, capsys):
    (config := tmp_path / "a.yaml").write_text("default_settings: {}\nbehaviors: {A: {target_reward: 9}}")

    assert main(["check", str(config), "--target-reward=-1.5", "--plateau-steps", "1e5", "--max", "3"]) == 0
    text = capsys.readouterr().out
    assert text.count("target_reward: -1.5") == text.count("plateau_steps: 100000") == 2
    assert "max_lifetime_restarts: 3" in text  # What that prefix has always meant.

    for flag in ("--target-reward=high", "--plateau-steps=0", "--max-minutes=-1"):
        assert main(["check", str(config), flag]) == 2
        assert f"{flag.partition('=')[0]}: " in capsys.readouterr().err
