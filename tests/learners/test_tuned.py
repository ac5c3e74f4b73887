"""The tuned preset, and the three options that it switches on."""

import gymnasium
import numpy as np
import pytest

import sparring
from sparring.cli.main import main
from sparring.config.behavior import BehaviorSettings
from sparring.config.hyperparameters import PPOHyperparameters
from sparring.config.preset import tuned
from sparring.envs.catalog import default_config
from sparring.experience.samples import Samples
from sparring.experience.table import Experience
from sparring.learners.pace import Pace
from sparring.learners.scales import Scales
from sparring.run.checkpoint import read_checkpoint
from sparring.steps import TERMINATED, TRUNCATED
from tests.lives import EVERYTHING, HYBRID, RandomLives, collect, make_learner
from tests.tiny_games import Patience, quick_settings


def samples_with(returns, values):
    returns, values = (np.float32(column)[:, None] for column in (returns, values))
    return Samples(None, None, np.ones(len(returns), np.float32), None, returns, values, None)


def test_the_critics_targets_come_in_standard_units_and_its_estimates_go_back():
    scales, rows = Scales(PPOHyperparameters(normalize_values=True), 1), np.arange(2)

    seen = scales.applied(samples_with([60, 140], [100, 150]), rows)

    unit = np.hypot(40, 0.3 * 100)
    assert (seen.returns[:, 0], seen.values[:, 0]) == (
        pytest.approx([-40 / unit, 40 / unit]),
        pytest.approx([0, 1]),
    )
    assert scales.as_returns(seen.returns)[:, 0] == pytest.approx([60, 140])


def test_advantages_shrink_with_the_surprises_and_recover_by_three_percent_an_update():
    scales, rows = Scales(PPOHyperparameters(steady_advantages=True), 1), np.arange(2)

    sizes = [scales.applied(samples_with([-x, x], [0, 0]), rows).advantage[0] for x in (10, 1, 1, 20)]

    assert sizes == pytest.approx([1, 0.1 / 0.97, 0.1 / 0.97**2, 1])


def test_returns_that_are_not_finite_leave_the_scales_alone():
    scales = Scales(PPOHyperparameters(normalize_values=True), 1)

    scales.applied(samples_with([np.inf, 1], [0, 0]), np.arange(2))

    assert scales.as_returns(np.float32([[2]])) == 2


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
    pace = Pace(PPOHyperparameters(growing_updates=True, buffer_size=100, batch_size=10), 1)
    for ending, count in updates:
        table = Experience.blank(HYBRID, 0, 100)
        table.successor[:], table.ending[:count] = 99, ending
        pace.grow(table, step)

    assert pace.batch_size == 10 * factor


def test_with_many_agents_an_update_waits_for_several_steps_of_each():
    learner, collector = make_learner(HYBRID, hyperparameters={"growing_updates": True, "buffer_size": 64})
    game = RandomLives(HYBRID, 0, agents=100, death=0)
    learner.learn(collect(collector, game, 20), 0)

    while not learner.ready(collector.table):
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
    assert BehaviorSettings.model_validate(changed.model_dump()).model_dump() == changed.model_dump()


@pytest.mark.parametrize(
    "own", [{"trainer_type": "a3c"}, {"self_play": {}}, {"hyperparameters": {"buffer_size": 256}}]
)
def test_it_leaves_alone_what_it_has_not_been_shown_to_improve(own):
    assert tuned(settings := BehaviorSettings.model_validate(own), EVERYTHING) == settings


def test_it_solves_the_ball_in_steps_that_are_far_too_few_for_unitys_settings(tmp_path):
    def reward(preset):
        settings = default_config("builtin:3DBall") | {"preset": preset}
        settings["behaviors"]["3DBall"]["max_steps"] = 45_000
        run = sparring.train(
            "builtin:3DBall", settings, results_dir=tmp_path, run_id=preset, seed=1, verbose=False
        )
        return sparring.evaluate(run.folder, "builtin:3DBall", episodes=12, seed=2)["3DBall"].mean_reward

    assert reward("default") < 10 and reward("tuned") > 60


def test_it_is_the_default_without_a_config_and_a_resume_keeps_the_runs_preset(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def saved(*flags):
        assert main(["train", "--env", "builtin:3DBall", "--max-minutes", "0.002", *flags]) == 0
        return read_checkpoint(tmp_path / "results/ppo/3DBall/checkpoint.pt")

    assert (
        saved().settings.hyperparameters.num_epoch
        == saved("--resume").settings.hyperparameters.num_epoch
        == 8
    )
    assert "The tuned preset gives 3DBall: batch_size 128" in capsys.readouterr().out
    plain = saved("--resume", "--preset", "default")
    assert plain.settings.hyperparameters.num_epoch == 3 and "scales" not in plain.learner
    assert "start afresh" in capsys.readouterr().out  # The critic's outputs were in other units.
    assert saved("--resume").settings == plain.settings
