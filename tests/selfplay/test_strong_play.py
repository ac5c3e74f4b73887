"""The auto preset in games with opponents, and the magnet."""

import logging

import numpy as np
import pytest
import yaml

import sparring
from sparring.config.load import load_settings
from sparring.training import auto
from tests.lives import HYBRID
from tests.match_games import Agree, Guess, Hands
from tests.shaped_game import ShapedGame, Side
from tests.tiny_games import quick_settings


def chosen(behavior, **seen):
    run = load_settings({"preset": "auto", "default_settings": behavior})
    return auto.choose(run, "A", HYBRID, seen=auto.FirstReport(**seen)).settings


def stored(run, name):
    config = yaml.safe_load((run.folder / "configuration.yaml").read_bytes())
    return config["behaviors"].get(name) or config["default_settings"]


def test_several_teams_in_one_behavior_get_self_play_and_groups_poca():
    solo, rivals, teams = chosen({}), chosen({}, teams=2), chosen({}, teams=2, group_size=2)

    assert (solo.trainer_type, rivals.trainer_type, teams.trainer_type) == ("dsac", "ppo", "poca")
    assert solo.self_play is None and rivals.self_play.opponents == ["baseline:random"]
    assert rivals.hyperparameters.magnet and rivals.self_play.simultaneous_ratio


def test_written_keys_of_self_play_keep_their_meaning():
    written = {"save_steps": 7, "team_change": 999, "window": 3, "play_against_latest_model_ratio": 0.1}

    league = chosen({"self_play": written}).self_play

    assert league.model_dump(include=set(written)) == written
    assert not league.opponents and not league.simultaneous_ratio


@pytest.mark.parametrize(("game", "opposed"), [(Guess, True), (Agree, False)])
def test_play_shows_whether_teams_are_opposed(tmp_path, game, opposed):
    settings = {"compute_ms": 0.1, "default_settings": {"max_steps": 3400}}

    run = sparring.train(game, settings, results_dir=tmp_path, seed=0, verbose=False)
    more = {"default_settings": {"max_steps": 3600}}
    sparring.train(game, settings | more, results_dir=tmp_path, resume=True, verbose=False)

    for name in game.possible_agents:
        own = stored(run, name)
        assert (own["trainer_type"], own["self_play"] is not None) == (
            ("ppo", True) if opposed else ("dsac", False)
        )


@pytest.mark.parametrize("magnet", [0, 2])
def test_only_with_a_magnet_is_a_mixed_equilibrium_found(tmp_path, caplog, magnet):
    hyper = {
        "magnet": magnet,
        "beta": 0,
        "learning_rate": 2e-3,
        "batch_size": 256,
        "learning_rate_schedule": "constant",
    }
    settings = quick_settings(20_000, copies=64, hyperparameters=hyper, self_play={"simultaneous_ratio": 1})

    with caplog.at_level(logging.WARNING):
        run = sparring.train(Hands, settings, results_dir=tmp_path, seed=0, verbose=False)

    mixes = [
        sparring.load(run.models[name], Hands.seen, Hands.choices).probabilities(np.ones(1))
        for name in Hands.possible_agents
    ]
    exploitability = np.mean([(Hands.PAYS @ mix).max() for mix in mixes])
    assert exploitability < 0.2 if magnet else exploitability > 0.4
    assert not magnet or "leave Deterministic Inference off" in caplog.text


@pytest.mark.parametrize("trainer", ["poca", "dsac"])
def test_self_play_learns_with_other_algorithms(tmp_path, trainer):
    settings = quick_settings(
        8000, trainer_type=trainer, self_play={"team_change": 1000, "simultaneous_ratio": 0.5}
    )
    if trainer == "dsac":
        settings["default_settings"]["hyperparameters"] = {"steps_per_update": 6, "batch_size": 64}

    run = sparring.train(Guess, settings, results_dir=tmp_path, seed=0, verbose=False)

    assert sparring.duel(run.folder, "baseline:random", Guess, seed=0).points.mean > 0.85


def test_the_export_warns_only_of_a_policy_that_mixes(tmp_path, caplog):
    for beta in (0, 3):
        settings = quick_settings(14_000, self_play={"simultaneous_ratio": 1}, copies=64)
        settings["default_settings"]["hyperparameters"] |= {
            "beta": beta,
            "learning_rate": 0.02,
            "final_beta": beta,
        }
        run = sparring.train(Guess, settings, results_dir=tmp_path, run_id=str(beta), seed=0, verbose=False)
        caplog.clear()

        sparring.export_onnx(run.folder, tmp_path / "out")

        assert ("leave Deterministic Inference off" in caplog.text) == bool(beta)


def test_opposed_groups_that_are_seldom_paid_get_poca_in_a_league_and_pass_it_on(tmp_path):
    def train(steps, **start):
        sides = (Side(name, HYBRID, 2, team, True, 1 - 2 * team) for team, name in enumerate("AB"))
        settings = {
            "compute_ms": 0.02,
            "default_settings": {"max_steps": steps},
            "checkpoint_settings": start,
        }
        return stored(ShapedGame(*sides, length=150).train(tmp_path, settings), "A")

    first, second = train(6700, run_id="first"), train(10, run_id="second", initialize_from="first")

    assert all(each["trainer_type"] == "poca" and each["self_play"] for each in (first, second))
