"""Real training runs. What they find is read back from findings.jsonl."""

import functools
from pathlib import Path

import pytest

import sparring
from sparring.engines.builtin.engine import BuiltinEngine
from sparring.health.findings import read_findings
from tests.broken_games import Fetch, Lottery
from tests.health.user_classes import Reinforce
from tests.tiny_games import quick_settings

SAC = {"trainer_type": "sac", "hyperparameters": {"buffer_size": 5000, "steps_per_update": 100}}
RECKLESS = {"learning_rate": 1, "learning_rate_schedule": "constant", "num_epoch": 1, "batch_size": 256}
TRAINERS = {
    "ppo": {},
    "poca": {"trainer_type": "poca", "hyperparameters": {"num_epoch": 1, "batch_size": 256}},
    "sac": SAC,
}


@pytest.fixture
def warned(tmp_path, caplog):
    """Train, and return the codes of the findings that were warnings."""

    def run(game, settings, **options):
        caplog.clear()
        result = sparring.train(game, settings, results_dir=tmp_path, seed=1, verbose=False, **options)
        warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
        found = read_findings(result.folder)
        return sorted(each.code for each in found for message in warnings if each.summary in message)

    return run


def test_a_broken_game_is_named_once_and_stored_once_across_a_resume(warned, tmp_path):
    game = functools.partial(Fetch, "shows millimetres")

    first, second = warned(game, quick_settings(5000)), warned(game, quick_settings(8000), resume=True)

    (stored,) = read_findings(tmp_path / "ppo")
    assert first == second == ["huge-observations"]
    assert (stored.behavior, stored.severity) == ("Fetch", "fault") and 2000 <= stored.step < 3000


def test_an_episode_lost_to_nan_is_stored(warned, tmp_path):
    warned(functools.partial(Fetch, "divides by zero"), quick_settings(300))

    assert [each.code for each in read_findings(tmp_path / "ppo")] == ["not-finite"]


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_reward_that_cannot_rise_is_noticed(warned, trainer):
    assert "no-progress" in warned(Lottery, quick_settings(11_000, copies=32, **TRAINERS[trainer]))


def test_a_users_algorithm_is_judged_by_its_reward_alone_and_advised_in_no_key_that_it_lacks(
    warned, tmp_path
):
    behavior = {"trainer_type": Reinforce, "max_steps": 11_000, "network_settings": {"hidden_units": 8}}

    found = warned(Lottery, {"env_settings": {"num_envs": 32}, "default_settings": behavior})

    assert found == ["no-progress"]
    assert read_findings(tmp_path / "ppo")[-1].fix.endswith("another learning rate.")


def test_a3c_sees_its_workers_observations_and_progress(warned):
    hyper = {"workers": 1, "batch_size": 256, "learning_rate": 0}
    behavior = {"trainer_type": "a3c", "max_steps": 11_000, "hyperparameters": hyper}
    settings = {"env_settings": {"num_envs": 32}, "default_settings": behavior}

    assert {"huge-observations", "no-progress"} <= set(
        warned(functools.partial(Fetch, "shows millimetres"), settings)
    )


def test_a_learning_rate_that_kills_exploration_is_noticed(warned):
    settings = quick_settings(11_000, copies=32, hyperparameters={"learning_rate": 0.5, "beta": 0})

    assert warned(Lottery, settings) == ["entropy-collapse", "idle-critic", "no-progress"]


def test_a_run_that_learns_and_is_then_torn_apart_is_named_a_collapse(warned):
    assert warned(Fetch, quick_settings(5000)) == []

    found = warned(Fetch, quick_settings(12_000, hyperparameters=RECKLESS), resume=True)

    assert "policy-collapse" in found


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_a_critic_that_a_huge_learning_rate_throws_about_is_named(warned, trainer):
    settings = quick_settings(4000, trainer_type=trainer, hyperparameters=RECKLESS)

    assert "runaway-critic" in warned(Fetch, settings)


def test_a_game_that_is_solved_raises_no_alarm_and_neither_does_going_on_with_it(warned):
    solving = functools.partial(quick_settings, hyperparameters={"beta": 0}, copies=32)

    assert warned(Fetch, solving(20_000)) == []
    assert warned(Fetch, solving(32_000), resume=True) == []


def test_a_rise_that_is_small_beside_the_spread_of_the_episodes_is_a_rise(warned):
    """From 0.44 to 0.63, the most there is, with a deviation of 0.5. The first 50 episodes happen to earn 0.53."""
    settings = BuiltinEngine("Drawbridge").default_config()
    settings["behaviors"]["Drawbridge"]["max_steps"] = 22_000

    assert warned("builtin:Drawbridge", settings) == []


def test_self_play_raises_no_alarm_for_a_reward_that_sums_to_zero(warned):
    assert warned("builtin:Sumo", quick_settings(12_000, copies=1, self_play={"save_steps": 2000})) == []


@pytest.mark.parametrize(("threshold", "expected"), [(0.3, False), (1.0, True)])
def test_the_reward_is_compared_with_the_start_only_in_the_first_lesson(warned, threshold, expected):
    ending = {"measure": "progress", "behavior": "3DBall", "threshold": threshold}
    lessons = [{"name": "a", "value": 9.81, "completion_criteria": ending}, {"name": "b", "value": 40.0}]
    settings = quick_settings(11_000, copies=2, hyperparameters={"learning_rate": 0})
    settings["environment_parameters"] = {"gravity": {"curriculum": lessons}}

    assert ("no-progress" in warned("builtin:3DBall", settings)) == expected


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "config"),
    [
        *[(f"builtin:{name}", None) for name in ("3DBall", "Basic", "Maze", "Drawbridge", "Sumo")],
        ("gym:CartPole-v1", None),
        ("gym:CartPole-v1", "cartpole-a3c.yaml"),
        ("gym:Pendulum-v1", "pendulum-sac.yaml"),
    ],
)
def test_a_whole_healthy_run_raises_no_alarm(warned, env, config):
    assert warned(env, config and Path(__file__).parents[2] / "examples" / config) == []
