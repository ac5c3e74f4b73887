import copy
import dataclasses

import numpy as np
import pytest

from sparring.config.parameters import ConstantSampler
from sparring.engines.builtin.engine import SCENES, open_builtin
from sparring.steps import DECIDING
from tests.engines.builtin.playing import deciding, random_player, reset, step


def random_reports(name, seed, count):
    env = open_builtin(name, seed=seed)
    player = random_player(env.behaviors[name], seed=0)
    steps = reset(env)
    for _ in range(count):
        yield steps
        steps = step(env, player(deciding(steps)))


def columns(reports):
    return [dataclasses.asdict(steps) for steps in reports]


@pytest.mark.parametrize("name", SCENES)
def test_a_report_holds_endings_and_then_every_agents_decision_as_the_spec_says(name):
    spec = open_builtin(name, seed=0).behaviors[name]
    everyone = reset(open_builtin(name, seed=0)).agent
    endings = 0
    for steps in random_reports(name, 0, 510):
        ended = len(steps) - len(everyone)
        endings += ended
        assert steps.ending[:ended].all()
        assert (steps.ending[ended:] == DECIDING).all()
        assert (steps.agent[ended:] == everyone).all()
        for sensor, values in zip(spec.sensors, steps.observations, strict=True):
            assert (values.shape, values.dtype) == ((len(steps), *sensor.shape), sensor.dtype)
        assert (steps.masks.shape, steps.masks.dtype) == ((len(steps), sum(spec.branches)), bool)
        assert (steps.agent.dtype, steps.reward.dtype, steps.ending.dtype) == ("int64", "float32", "int8")
    assert endings > 0


@pytest.mark.parametrize("name", SCENES)
def test_a_seed_gives_the_same_reports_and_none_is_written_to_later(name):
    as_sent = [copy.deepcopy(steps) for steps in random_reports(name, 7, 60)]

    np.testing.assert_equal(columns(list(random_reports(name, 7, 60))), columns(as_sent))


@pytest.mark.parametrize("name", sorted(set(SCENES) - {"Basic", "Maze"}))
def test_another_seed_gives_another_start(name):
    first, second = (reset(open_builtin(name, seed=seed)).observations[0] for seed in (1, -1))

    assert (first != second).any()


def test_the_callers_actions_are_left_alone_when_episodes_end():
    env = open_builtin("3DBall", seed=0)
    actions = random_player(env.behaviors["3DBall"], seed=0)(reset(env))

    assert any(step(env, actions).ending.any() for _ in range(40))
    assert actions.continuous.all()


def test_an_unknown_parameter_is_warned_about_once_with_the_known_ones(caplog):
    env = open_builtin("3DBall", seed=0)
    for value in (1, 2):
        env.set_parameters({"sclae": ConstantSampler(value=value), "mass": ConstantSampler(value=value)})

    assert caplog.messages == [
        "builtin:3DBall ignores the environment parameter 'sclae'. Its parameters: mass, scale, gravity."
    ]
