import dataclasses

import numpy as np
import pytest

from sparring.config.parameters import ConstantSampler, UniformSampler
from sparring.engines.builtin.engine import open_builtin
from sparring.engines.builtin.gridworld import COLOURS, CROSS, EMPTY, MOVES, PLUS
from sparring.engines.builtin.scene import Ledger
from sparring.errors import ConfigError
from sparring.steps import TERMINATED, TRUNCATED
from tests.demo_files import read_demo
from tests.engines.builtin.playing import UnityModel, discrete, mean_reward, play, reset, step


def colour_masks(picture):
    """[3, 64, 84] where the plus, the cross and the agent are."""
    return np.abs(picture.astype(int) - COLOURS[:, :, None, None]).max(axis=1) < 30


def read_cells(picture, size=5):
    """The (x, z) cells of the pluses, the crosses and the agent, from pixels alone."""
    found = [np.argwhere(mask) for mask in colour_masks(picture)]
    return [
        {(int((c - 9.5) * size / 64), size - 1 - int((r + 0.5) * size / 64)) for r, c in pixels}
        for pixels in found
    ]


def shortest_way(steps, fresh):
    """Step towards the target, by the picture, and round the other object."""
    choices = []
    for picture, goal, allowed in zip(*steps.observations, steps.masks, strict=True):
        (plus,), (cross,), (own,) = read_cells(picture)
        target, other = (plus, cross) if goal[0] else (cross, plus)
        distance = {target: 0}
        queue = [target]
        for cell in queue:
            for near in map(tuple, cell + MOVES):
                if near not in distance and near != other and min(near) >= 0 and max(near) < 5:
                    distance[near] = distance[cell] + 1
                    queue.append(near)
        choices.append(np.where(allowed, [distance.get(tuple(own + m), 99) for m in MOVES], 99).argmin())
    return discrete(choices)


def test_a_player_that_reads_the_picture_and_the_goal_earns_1_less_a_hundredth_for_each_earlier_step():
    episodes = play(open_builtin("GridWorld", seed=0), shortest_way, episodes_each=5)

    for reward, decisions, ending in episodes:
        assert (reward, ending) == (pytest.approx(1 - 0.01 * (decisions - 1)), TERMINATED)
        assert decisions <= 8


def test_entering_the_other_object_sets_the_reward_to_minus_1():
    def contrary(steps, fresh):
        picture, goal = steps.observations
        return shortest_way(dataclasses.replace(steps, observations=[picture, 1 - goal]), fresh)

    for reward, decisions, _ in play(open_builtin("GridWorld", seed=0), contrary):
        assert reward == pytest.approx(-1 - 0.01 * (decisions - 1))


def test_standing_still_is_interrupted_after_100_steps():
    episodes = play(open_builtin("GridWorld", seed=0), lambda steps, fresh: discrete([0] * 9), 2)

    assert episodes == [(pytest.approx(-1), 100, TRUNCATED)] * 18


def test_moves_off_the_grid_are_masked_and_go_nowhere():
    env = open_builtin("GridWorld", seed=0)
    env.set_parameters({"numPlusGoals": ConstantSampler(value=0), "numExGoals": ConstantSampler(value=0)})
    reset(env)
    for moves, corner, allowed in [((1, 4), (4, 4), [1, 0, 1, 1, 0]), ((2, 3), (0, 0), [1, 1, 0, 0, 1])]:
        for move in moves * 6:
            steps = step(env, discrete([move] * 9))

        assert (steps.masks == allowed).all()
        assert read_cells(steps.observations[0][0])[2] == {corner}


def test_the_recordings_pictures_are_reproduced_and_its_actions_move_the_same_way():
    demo, scene = read_demo("ExpertGridWorld"), open_builtin("GridWorld", seed=0).scene
    recorded = (demo.steps.observations[0] * 255).round().astype(np.uint8)
    scene.begin(np.array([0]))
    drawn = []
    for t, picture in enumerate(recorded):
        (plus,), (cross,), (own,) = read_cells(picture)
        if t and not demo.steps.ending[t - 1 : t + 1].any():  # An ending's record may have lost its action.
            assert own == tuple(scene.position[0] + MOVES[demo.discrete[t, 0]])
        scene.cells[0], scene.position[0] = EMPTY, own
        scene.cells[0][plus], scene.cells[0][cross] = PLUS, CROSS
        drawn.append(scene.observe(np.array([0]), Ledger(9))[0][0])

    ours, theirs = (np.array([colour_masks(picture) for picture in each]) for each in (drawn, recorded))
    shared = (ours & theirs).sum(axis=(0, 2, 3)) / (ours | theirs).sum(axis=(0, 2, 3))
    assert (shared > 0.75).all()
    assert np.abs(np.array(drawn, int) - recorded).mean() < 3  # of 255


def test_unitys_model_which_has_no_goal_signal_finds_the_plus():
    env = open_builtin("GridWorld", seed=0, copies=10)
    model = UnityModel("GridWorldColab")

    def seek_plus(steps, fresh):
        env.scene.target[:] = PLUS
        return model(
            dataclasses.replace(steps, observations=[steps.observations[0] / np.float32(255)]), fresh
        )

    assert mean_reward(play(env, seek_plus)) > 0.8


def test_each_episode_draws_its_size_and_places_the_objects_on_distinct_cells():
    env = open_builtin("GridWorld", seed=0, copies=10)
    sizes = UniformSampler(min_value=3, max_value=16, seed=0)
    env.set_parameters(
        {"gridSize": sizes, "numPlusGoals": ConstantSampler(value=3), "numExGoals": ConstantSampler(value=5)}
    )

    pictures, goals = reset(env).observations

    assert set(env.scene.size) == set(range(3, 16))
    assert 0.35 < goals[:, 0].mean() < 0.65
    for picture, size in zip(pictures, env.scene.size, strict=True):
        cells = read_cells(picture, size)
        assert [len(kind) for kind in cells] == [3, 5, 1]
        assert len(set.union(*cells)) == 9


def test_more_objects_than_cells_are_refused():
    env = open_builtin("GridWorld", seed=0)
    env.set_parameters({"gridSize": ConstantSampler(value=2), "numExGoals": ConstantSampler(value=3)})

    with pytest.raises(ConfigError, match="numExGoals 3 into the 4 cells of gridSize 2"):
        env.reset()
