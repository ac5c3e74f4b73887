import itertools

import numpy as np
import pytest

from sparring.engines.builtin.engine import open_builtin
from sparring.engines.builtin.hallway import (
    CUE,
    FORWARD,
    GOALS,
    HEADING,
    IDLE,
    LEFT,
    MISS,
    O_CUE,
    O_GOAL,
    RIGHT,
    SPEED_X,
    SPEED_Z,
    TAG,
    X_CUE,
    X,
    Z,
    look,
)
from sparring.steps import TERMINATED, TRUNCATED, Aggregation
from tests.demo_files import read_demo
from tests.engines.builtin.hallway_replay import clear_episodes, distances, replay, tags
from tests.engines.builtin.playing import (
    UnityModel,
    deciding,
    discrete,
    mean_reward,
    play,
    random_player,
    reset,
    step,
)


def navigator(scene, correct):
    """Knows the room. Walks up the side of it on which the matching goal is, or the other goal."""

    def player(steps, fresh):
        bodies, rooms = scene.bodies, scene.rooms
        wants_o = (rooms[:, CUE, TAG] == O_CUE) == correct
        goal_x = np.where(wants_o == (rooms[:, GOALS, TAG] == O_GOAL), 1, -1) * rooms[:, GOALS, X]
        bearing = np.arctan2(goal_x - bodies[:, X], 6)
        off = (bearing - bodies[:, HEADING] + np.pi) % (2 * np.pi) - np.pi
        return discrete(np.where(np.abs(off) < 0.3, FORWARD, np.where(off > 0, RIGHT, LEFT)))

    return player


@pytest.mark.parametrize(("correct", "prize"), [(True, 1), (False, -0.1)])
def test_a_goal_sets_the_last_reward_and_each_earlier_decision_costs_six_ticks(correct, prize):
    env = open_builtin("Hallway", seed=0)

    episodes = play(env, navigator(env.scene, correct), episodes_each=4)

    for reward, decisions, ending in episodes:
        assert (reward, ending) == (pytest.approx(prize - 6 / 3000 * (decisions - 1)), TERMINATED)
    assert mean_reward(episodes) > prize - 0.08


def test_goals_are_counted_in_summed_statistics():
    env = open_builtin("Hallway", seed=0)
    player = navigator(env.scene, correct=np.arange(16) < 12)
    reset(env)

    reports = [env.step({"Hallway": player(None, None)}) for _ in range(100)]

    stats = [stat for report in reports for stat in report.stats]
    ended = np.concatenate([report.steps["Hallway"].agent[:-16] for report in reports])
    assert {stat.aggregation for stat in stats} == {Aggregation.SUM}
    assert sum(stat.value for stat in stats if stat.key == "Goal/Correct") == (ended < 12).sum() > 0
    assert sum(stat.value for stat in stats if stat.key == "Goal/Wrong") == (ended >= 12).sum() > 0


def test_standing_still_is_interrupted_after_500_decisions_with_a_return_of_minus_1():
    episodes = play(open_builtin("Hallway", seed=0), lambda steps, fresh: discrete([IDLE] * 16))

    assert episodes == [(pytest.approx(-1), 500, TRUNCATED)] * 16


def test_frames_stack_oldest_first_as_in_the_recording():
    env, demo = open_builtin("Hallway", seed=0), read_demo("ExpertHallway")
    reports = [reset(env), *(step(env, discrete([RIGHT] * 16)) for _ in range(3))]
    ours = np.array([steps.observations[0][0] for steps in reports])

    for stacks in (ours.reshape(4, 3, 35), demo.steps.observations[0][:4].reshape(4, 3, 35)):
        assert not stacks[0, :2].any()
        np.testing.assert_array_equal(stacks[1:, :2], stacks[:-1, 1:])
    np.testing.assert_allclose(reports[3].observations[1][0] * 3000, [7, 13, 19], rtol=1e-6)


@pytest.mark.parametrize(("nearest_z", "widest_heading"), [(6.1, np.radians(20)), (18.1, np.pi)])
def test_the_cue_is_unseen_by_an_agent_that_has_passed_it_and_faces_the_goals_or_is_near_them(
    nearest_z, widest_heading
):
    env, rng = open_builtin("Hallway", seed=0, copies=200), np.random.default_rng(0)
    reset(env)
    scene = env.scene

    def sightings(low_z, high_z):
        bounds = [-9, low_z, -widest_heading], [9, high_z, widest_heading]
        scene.bodies[:, [X, Z, HEADING]] = rng.uniform(*bounds, (scene.count, 3))
        casts = np.zeros((scene.count, 5, 7), np.float32)
        look(np.arange(scene.count), scene.bodies, scene.rooms, casts)
        return casts[..., [O_CUE, X_CUE]].sum()

    assert sightings(nearest_z, 24) == 0
    assert sightings(-15, -6) > 100


def test_agents_that_ram_the_walls_stay_inside_the_room_and_outside_the_cue():
    env, rng = open_builtin("Hallway", seed=0, copies=4), np.random.default_rng(0)
    steps, scene = reset(env), env.scene
    turner = random_player(env.behaviors["Hallway"], seed=0)
    for _ in range(600):
        choices = np.where(rng.random(scene.count) < 0.7, FORWARD, turner(steps).discrete[:, 0])
        steps = deciding(step(env, discrete(choices)))

        place = scene.bodies[:, [X, Z]]
        assert (np.abs(place) < [9.1, 24.1]).all()
        assert (np.abs(place - scene.rooms[:, CUE, [X, Z]]) > [2.2, 0.7]).any(axis=1).all()
        assert np.hypot(scene.bodies[:, SPEED_X], scene.bodies[:, SPEED_Z]).max() < 30


def test_recorded_episodes_replay_from_their_start_to_the_same_goal_on_the_same_decision():
    errors, agreement = [], []
    for episode in itertools.islice(clear_episodes(), 8):
        start, casts, reward = replay(episode)

        assert (len(casts), reward) == (len(episode.casts), pytest.approx(episode.reward, abs=0.002))
        if episode.casts[..., X_CUE].any():
            assert start[3] == pytest.approx(0, abs=0.1)
        errors.extend(np.abs(distances(casts - episode.casts))[tags(episode.casts) != MISS])
        agreement.extend((tags(casts) == tags(episode.casts)).ravel())

    assert np.median(errors) < 0.06
    assert np.percentile(errors, 90) < 0.25
    assert np.mean(agreement) > 0.98


@pytest.mark.parametrize("name", ["Hallway", "release21/Hallway"])
def test_unitys_trained_models_beat_unitys_benchmark_reward(name):
    assert mean_reward(play(open_builtin("Hallway", seed=0, copies=4), UnityModel(name), 2)) > 0.7
