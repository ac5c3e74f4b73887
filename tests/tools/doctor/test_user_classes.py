"""The doctor on a user's engine, algorithm and reward signal."""

from pathlib import Path

import pytest

from sparring.config.load import load_settings

MODULE = "tests.health.user_classes"
REINFORCE = {"trainer_type": f"{MODULE}:Reinforce", "hyperparameters": {"step_size": 0.5}}


def test_a_users_engine_is_played_and_advised_on_in_its_own_words(doctor):
    visit = doctor(f"{MODULE}:Dungeon")

    assert "Check Dungeon.pay." in visit.finding("no-reward")["fix"]
    assert load_settings(Path(visit.result["config"])).env_settings.env_path == f"{MODULE}:Dungeon"


def test_a_users_algorithm_gets_no_advice_on_keys_that_may_mean_nothing_to_it(doctor):
    behavior = {"time_horizon": 2, "max_steps": 5000}

    built_in = doctor("builtin:3DBall", config={"default_settings": behavior})
    own = doctor("builtin:3DBall", config={"default_settings": behavior | REINFORCE})

    assert (built_in.codes("fault"), own.codes("fault")) == ({"no-updates"}, set())
    assert built_in.codes("note") - own.codes("note") == {"short-horizon"}


@pytest.mark.parametrize(("game", "fault"), [("Drawbridge", "groups-without-poca"), ("Maze", "no-reward")])
def test_the_starting_config_keeps_a_users_algorithm_as_it_is(doctor, game, fault):
    visit = doctor(f"builtin:{game}", config={"default_settings": REINFORCE})

    written = load_settings(Path(visit.result["config"])).behaviors[game]
    assert visit.codes("fault") == {fault}
    assert (written.trainer_type, written.hyperparameters.step_size) == (REINFORCE["trainer_type"], 0.5)
    assert list(written.reward_signals) == ["extrinsic"]


def test_incentives_are_not_judged_where_a_users_reward_signal_may_outweigh_them(doctor):
    signals = {"extrinsic": {}, "alive": {"module": f"{MODULE}:StayAlive"}}
    game = {"num_envs": 24, "env_kwargs": {"flaw": "charges for living"}}

    visit = doctor(
        "gym:tests.broken_games:Fetch-v0",
        config={"env_settings": game, "default_settings": {"reward_signals": signals}},
    )

    written = load_settings(Path(visit.result["config"])).behaviors["Fetch-v0"]
    assert visit.status == 0 and written.reward_signals["alive"].module == f"{MODULE}:StayAlive"
