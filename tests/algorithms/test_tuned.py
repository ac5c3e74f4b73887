"""The tuned preset, and the three options that it switches on."""

import gymnasium
import numpy as np
import pytest

import sparring
from sparring.algorithms.advantages import Rollout, TargetScaler
from sparring.algorithms.ppo import PPOHyperparameters, UpdateSchedule
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.cli.main import main
from sparring.config.behavior import BehaviorSettings
from sparring.engines.catalog import as_engine
from sparring.experience.table import Experience
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import DECIDING, TERMINATED, TRUNCATED, Steps
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner
from tests.tiny_games import Patience, quick_settings


def tuned(settings, spec):
    return settings.with_hyperparameters(**settings.algorithm.tuned(settings, spec).values)


def rollout_with(returns, values):
    returns, values = (np.float32(column)[:, None] for column in (returns, values))
    return Rollout(None, None, np.ones(len(returns), np.float32), None, returns, values, None)


def test_the_critics_targets_come_in_standard_units_and_its_estimates_go_back():
    scales, rows = TargetScaler(1, normalize_values=True), np.arange(2)

    seen = scales.update(rollout_with([60, 140], [100, 150]), rows)

    unit = np.hypot(40, 0.3 * 100)
    assert (seen.returns[:, 0], seen.values[:, 0]) == (
        pytest.approx([-40 / unit, 40 / unit]),
        pytest.approx([100, 150]),  # What the critic put out, before there were any units.
    )
    assert scales.denormalize(seen.returns)[:, 0] == pytest.approx([60, 140])


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_a_critic_in_standard_units_does_not_invent_the_value_at_a_time_limit(trainer):
    """Every step costs 1, and all that shows is a clock. So no state is better than another."""
    spec, agents = BehaviorSpec((Sensor("clock", (1,)),), branches=(2,)), np.arange(16)
    hyper = {"normalize_values": True, "learning_rate": 3e-3, "batch_size": 32, "num_epoch": 4}
    algorithm, collector = make_learner(spec, trainer_type=trainer, hyperparameters=hyper)

    def play():
        for age in range(9):
            clock, cost = np.full((16, 1), age / 4 - 1, np.float32), np.full(16, -1, np.float32)
            ending = np.full(16, TRUNCATED if age == 8 else DECIDING, np.int8)
            collector.act(Steps.solo(agents, [clock], cost, ending, np.ones((16, 2), bool)))
        return collector.drain()

    estimates = [algorithm.learn(play(), 0)["Policy/Extrinsic Value Estimate"] for _ in range(40)]

    # The truth is -100. A critic that puts off the costs to the last observation stalls far above it.
    assert estimates[-1] < -60


@pytest.mark.parametrize("autograd", [False, True])
@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_before_a_step_the_value_clip_holds_back_no_row_although_the_units_have_moved(trainer, autograd):
    def gradient(clip):
        hyper = {"normalize_values": True, "clip_value_loss": clip, "num_epoch": 1, "learning_rate": 0}
        algorithm, collector = make_learner(
            HYBRID, trainer_type=trainer, hyperparameters=hyper, autograd=autograd
        )
        table = collect(collector, RandomLives(HYBRID, 0, groups=2), 30)
        table.reward[:] += 10
        terms = algorithm.learn(table, 0)
        errors = [terms[tag] for tag in ("Losses/Value Loss", "Losses/Baseline Loss") if tag in terms]
        return np.append(algorithm.optimizer.gradients.numpy(), errors)

    np.testing.assert_allclose(gradient(clip=True), gradient(clip=False), atol=1e-5)


@pytest.mark.parametrize("autograd", [False, True])
@pytest.mark.parametrize(
    ("normalize", "clip", "clipped"), [(True, False, False), (True, True, True), (False, False, True)]
)
def test_in_standard_units_pocas_baseline_follows_clip_value_loss(normalize, clip, clipped, autograd):
    def loss(epsilon):
        hyper = {"normalize_values": normalize, "clip_value_loss": clip, "epsilon": epsilon}
        hyper |= {"learning_rate": 0.01, "epsilon_schedule": "constant"}
        algorithm, collector = make_learner(
            HYBRID, trainer_type="poca", hyperparameters=hyper, autograd=autograd
        )
        table = collect(collector, RandomLives(HYBRID, 0, groups=2), 30)
        return algorithm.learn(table, 0)["Losses/Baseline Loss"]

    assert (loss(1e-4) != pytest.approx(loss(100), rel=1e-6)) == clipped


def test_what_lies_past_a_time_limit_does_not_widen_the_units():
    scales = TargetScaler(1, normalize_values=True)

    seen = scales.update(rollout_with([60, 140], [0, 0]), np.arange(2), unseen=0.75)

    assert seen.returns[1, 0] == pytest.approx(40 / np.hypot(40, 0.3 * 25))


def test_advantages_shrink_with_the_td_errors_and_recover_by_three_percent_an_update():
    scales, rows = TargetScaler(1, steady_advantages=True), np.arange(2)

    sizes = [scales.update(rollout_with([-x, x], [0, 0]), rows).advantages[0] for x in (10, 1, 1, 20)]

    assert sizes == pytest.approx([1, 0.1 / 0.97, 0.1 / 0.97**2, 1])


def test_returns_that_are_not_finite_leave_the_scales_alone():
    scales = TargetScaler(1, normalize_values=True)

    scales.update(rollout_with([np.inf, 1], [0, 0]), np.arange(2))

    assert scales.denormalize(np.float32([[2]])) == 2


@pytest.mark.parametrize(
    ("updates", "step", "factor"),
    [
        ([(TERMINATED, 8)], 10**6, 1),
        ([(TERMINATED, 2)], 10**6, 4),
        ([(TERMINATED, 2)], 16 * 100, 2),  # An update is at most an eighth of the run so far.
        ([(TERMINATED, 50), (TRUNCATED, 1)], 10**6, 8),
        ([(TRUNCATED, 1), (TRUNCATED, 1)], 10**6, 1),  # Nothing ever ends.
    ],
)
def test_updates_grow_to_hold_eight_true_endings(updates, step, factor):
    pace = UpdateSchedule(PPOHyperparameters(growing_updates=True, buffer_size=100, batch_size=10), 1)
    for ending, count in updates:
        table = Experience.blank(HYBRID, 0, 100)
        table.successor[:], table.ending[:count] = 99, ending
        pace.grow(table, step)

    assert pace.batch_size == 10 * factor


def test_with_many_agents_an_update_waits_for_several_steps_of_each():
    algorithm, collector = make_learner(HYBRID, hyperparameters={"growing_updates": True, "buffer_size": 64})
    game = RandomLives(HYBRID, 0, agents=100, death=0)
    algorithm.learn(collect(collector, game, 20), 0)

    while not algorithm.ready(collector.table):
        collector.act(game.next_steps())

    assert 512 <= collector.table.transitions < 612


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
@pytest.mark.parametrize("normalize", [False, True])
def test_only_a_normalised_critic_soon_learns_rewards_in_the_thousands(tmp_path, trainer, normalize):
    def rich():
        return gymnasium.wrappers.TransformReward(Patience(), lambda reward: 10_000 * reward)

    own = {"trainer_type": trainer, "reward_signals": {"extrinsic": {"gamma": 0.9}}}
    hyper = {"normalize_values": normalize, "learning_rate": 1e-3}

    result = sparring.train(
        rich,
        quick_settings(12_000, hyperparameters=hyper, **own),
        results_dir=tmp_path,
        seed=1,
        verbose=False,
    )

    (reward,) = result.rewards.values()  # 4,000 for staying, which only a critic that sees ahead prefers
    assert (reward < 6000) == normalize


@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac"])
def test_the_preset_changes_only_how_it_learns(trainer):
    own = BehaviorSettings.model_validate(
        {"trainer_type": trainer, "network_settings": {"hidden_units": 512}}
    )

    changed = tuned(own, EVERYTHING)

    assert changed.model_copy(update={"hyperparameters": own.hyperparameters}) == own
    assert changed.hyperparameters.learning_rate == pytest.approx(0.064 / 512)
    assert tuned(changed, EVERYTHING) == changed
    assert BehaviorSettings.model_validate(changed.model_dump()).model_dump() == changed.model_dump()


@pytest.mark.parametrize(
    "own", [{"trainer_type": "a3c"}, {"self_play": {}}, {"hyperparameters": {"buffer_size": 256}}]
)
def test_it_leaves_alone_what_it_has_not_been_shown_to_improve(own):
    assert tuned(settings := BehaviorSettings.model_validate(own), EVERYTHING) == settings


def test_it_solves_the_ball_in_steps_that_are_far_too_few_for_unitys_settings(tmp_path):
    def reward(preset):
        settings = as_engine("builtin:3DBall").default_config() | {"preset": preset}
        settings["behaviors"]["3DBall"]["max_steps"] = 45_000
        run = sparring.train(
            "builtin:3DBall", settings, results_dir=tmp_path, run_id=preset, seed=1, verbose=False
        )
        return sparring.evaluate(run.folder, "builtin:3DBall", episodes=12, seed=2)["3DBall"].mean_reward

    assert reward("default") < 10 and reward("tuned") > 60


def test_a_resume_keeps_the_runs_preset_unless_another_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def saved(*flags):
        assert main(["train", "--env", "builtin:3DBall", "--max-minutes", "0.002", *flags]) == 0
        return read_checkpoint(tmp_path / "results/ppo/3DBall/checkpoint.pt")

    assert (
        saved("--preset", "tuned").settings.hyperparameters.num_epoch
        == saved("--resume").settings.hyperparameters.num_epoch
        == 8
    )
    assert "The tuned preset gives 3DBall: batch_size 128" in capsys.readouterr().out
    plain = saved("--resume", "--preset", "default")
    assert plain.settings.hyperparameters.num_epoch == 3 and "scales" not in plain.learner
    assert "start afresh" in capsys.readouterr().out  # The critic's outputs were in other units.
    assert saved("--resume").settings == plain.settings
