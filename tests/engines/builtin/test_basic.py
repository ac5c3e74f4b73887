import numpy as np
import pytest

from sparring.engines.builtin.engine import open_builtin
from sparring.steps import TERMINATED
from tests.demo_files import read_demo
from tests.engines.builtin.playing import UnityModel, deciding, discrete, mean_reward, play, reset, step


@pytest.mark.parametrize(("move", "reward", "decisions"), [(2, 0.93, 7), (1, 0.07, 3)])
def test_walking_straight_earns_the_goal_less_a_hundredth_a_step(move, reward, decisions):
    episodes = play(open_builtin("Basic", seed=0), lambda steps, fresh: discrete([move]), episodes_each=2)

    assert episodes == [(pytest.approx(reward), decisions, TERMINATED)] * 2


def test_the_recorded_actions_give_the_recorded_observations_and_rewards():
    demo, env = read_demo("ExpertBasic"), open_builtin("Basic", seed=0)
    reset(env)
    for t in range(1, len(demo.steps)):
        steps = step(env, discrete(demo.discrete[t - 1]))

        # In this old recording, an ending already shows the next episode's start.
        np.testing.assert_array_equal(deciding(steps).observations[0][0], demo.steps.observations[0][t])
        assert steps.reward[0] == pytest.approx(demo.steps.reward[t])
        assert steps.ending[0] == demo.steps.ending[t]


def test_unitys_model_earns_the_best_return():
    assert mean_reward(play(open_builtin("Basic", seed=0, copies=50), UnityModel("Basic"))) > 0.92
