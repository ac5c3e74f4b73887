"""What a user is told to do is in the terms of their own game."""

import functools
import re

import numpy as np
import pytest
from gymnasium import spaces

import sparring
from sparring.config.load import load_settings
from sparring.engines.catalog import as_engine
from sparring.tools.doctor.examine import examine
from tests.broken_games import Fetch
from tests.tiny_games import quick_settings

UNITY_WORDS = re.compile(
    r"AddReward|AddObservation|EndEpisode|OnEpisodeBegin|OnActionReceived|CollectObservations|ActionMask|Rigidbody"
    r"|Behavior Parameters|Max Step|Decision (Period|Requester)|Team Id|MultiAgentGroup|Camera Sensor|Editor"
    r"|time.scale|training area|no-graphics|destroyed object|Unity"
)
FLAWS = {
    "shows zeros": "step()",
    "shows millimetres": "step()",
    "shows one thing twice": "step()",
    "leaves an input unused": "observation_space",
    "divides by zero": "step()",
    "pays nothing": "step()",
    "pays millions": "strength",
    "masks everything": "action_mask",
    "ends at once": "reset()",
    "ignores actions": "step()",
    "charges for living": "penalty",
}


@pytest.fixture(autouse=True)
def brief_visits(monkeypatch):
    monkeypatch.setattr("sparring.tools.doctor.play._enough_at_random", lambda trial: trial.decisions > 1500)


def advice_for(env, factory=None, copies=8, **behavior):
    settings = {
        "env_settings": {"env_path": env, "num_envs": copies, "seed": 1},
        "default_settings": behavior,
    }
    findings = examine(
        load_settings(settings), 45, keep_settings=True, engine=factory and as_engine(factory)
    ).findings
    return " ".join(finding.describe() for finding in findings)


@pytest.mark.parametrize(("flaw", "word"), FLAWS.items())
def test_the_doctor_speaks_of_a_gymnasium_game_in_its_terms(flaw, word):
    advice = advice_for("gym:<factory>", functools.partial(Fetch, flaw), copies=24)

    assert word in advice and not UNITY_WORDS.search(advice)


@pytest.mark.parametrize(
    ("env", "behavior", "word"),
    [
        ("pettingzoo:pettingzoo.classic.tictactoe_v3", {"trainer_type": "poca"}, "ParallelEnv"),
        ("builtin:3DBall", {"reward_signals": {"extrinsic": {"gamma": 0.3}}, "self_play": {}}, "Sumo"),
    ],
)
def test_the_doctor_speaks_of_other_games_in_theirs(env, behavior, word):
    advice = advice_for(env, copies=1 if "Ball" in env else 4, **behavior)

    assert word in advice and not UNITY_WORDS.search(advice)


@pytest.mark.parametrize("flaw", ["shows millimetres", "divides by zero"])
def test_training_speaks_of_a_gymnasium_game_in_its_terms(flaw, tmp_path, caplog):
    game, settings = functools.partial(Fetch, flaw), quick_settings(2600)

    result = sparring.train(game, settings, results_dir=tmp_path, seed=1, verbose=False)

    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    stored = (result.folder / "findings.jsonl").read_text(encoding="utf-8")
    assert warnings and "step()" in stored and not UNITY_WORDS.search(" ".join([*warnings, stored]))


def test_a_gymnasium_game_that_observes_nothing_is_refused_in_its_terms(tmp_path):
    class Blind(Fetch):
        observation_space = spaces.Box(0, 1, (0,), np.float32)

        def _observe(self):
            return np.zeros(0, np.float32)

    with pytest.raises(sparring.SparringError, match="observation space") as refusal:
        sparring.train(Blind, quick_settings(10), results_dir=tmp_path, verbose=False)

    assert not UNITY_WORDS.search(str(refusal.value))
