"""Telling from random play whether a game needs memory."""

from contextlib import closing

import numpy as np
import pytest

from sparring.config.load import load_settings
from sparring.engines.catalog import as_engine, open_env
from sparring.experience.table import Decisions, Experience
from sparring.play.collector import Collector
from sparring.play.player import Player
from sparring.tools.doctor.play import RANDOM
from sparring.training.history import dependence_on_history
from tests.memory_games import Cue, Drift, Errand, Tightrope


def played_at_random(game, steps=1000):
    engine, rng = as_engine(game), np.random.default_rng(0)
    settings = load_settings(engine.default_config(), {"env_settings": {"env_path": engine.env_path}})
    with closing(open_env(settings, 1, None, engine)) as env:
        report = env.reset()
        (spec,) = env.behaviors.values()

        def actor(_, masks, memory):
            actions = RANDOM.act(spec, masks, rng)
            return Decisions(actions, actions.continuous, np.zeros((len(masks), spec.components)), memory)

        collector = Collector(spec, actor, 0, record=True)
        player = Player(lambda *_: collector)
        while collector.table.transitions < steps:
            report = env.step(player.answer(report)[0])
    return collector.drain(), spec


@pytest.mark.parametrize(
    ("game", "source"),
    [
        (lambda: Cue(shown=[0], length=12, decoys=True), "the episode's first observation"),
        (lambda: Cue(shown=[5], decoys=True), "the observation 3 back"),
        (lambda: Cue(shown=[2], length=14), "the sum of earlier observations"),
        (lambda: Drift(shows_speed=False), "the one before"),
    ],
)
def test_what_a_game_hides_is_found_where_it_was_shown(game, source):
    assert dependence_on_history(*played_at_random(game)).source == source


@pytest.mark.parametrize(
    "game",
    [
        lambda: Cue(shown=range(9)),  # The past predicts the reward, and so does the present.
        lambda: Cue(shown=[]),  # Nothing does.
        lambda: Drift(shows_speed=True),
        lambda: Tightrope(says_truncated=True),  # The past foretells the last reward, but only by its length.
        lambda: Tightrope(says_truncated=False),
        Errand,  # Likewise where a quicker episode pays more.
        "gym:Pendulum-v1",  # Its last change predicts the next far better than a linear model of the present does.
        "builtin:3DBall",
    ],
)
def test_no_memory_is_asked_for_where_it_would_not_help(game):
    assert dependence_on_history(*played_at_random(game)) is None


def test_too_few_steps_are_no_evidence():
    played, spec = played_at_random(lambda: Cue(shown=[0]), steps=80)

    assert dependence_on_history(played, spec) is None
    assert dependence_on_history(Experience.blank(spec, 0, 0), spec) is None


@pytest.mark.long
@pytest.mark.parametrize("name", ["RepeatFirstEasy", "RepeatPreviousEasy", "PositionOnlyCartPoleEasy"])
def test_popgyms_tasks_need_memory(name):
    pytest.importorskip("popgym")

    assert dependence_on_history(*played_at_random(f"gym:popgym:popgym-{name}-v0"))
