import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sparring.engines.builtin.ball import X, Z, move_balls, turn

G, TICK = 9.81, 0.02


def roll(cube, position, ticks, velocity=(0, 0, 0), radius=0.5):
    """The position, velocity and spin of a ball after some ticks on a still cube."""
    state = np.array([[position], [velocity], [(0, 0, 0)]], float)
    for _ in range(ticks):
        move_balls(cube.as_quat()[None], *state, np.array([radius]), G)
    return state[:, 0]


def test_turning_composes_about_the_cubes_own_axes():
    rng = np.random.default_rng(0)
    rotation, expected = np.array([0.0, 0, 0, 1]), Rotation.identity()
    for axis, degrees in zip(rng.choice([X, Z], 20), rng.uniform(-40, 40, 20), strict=True):
        turn(rotation, axis, degrees)
        expected = expected * Rotation.from_euler("xyz"[axis], degrees, degrees=True)

    np.testing.assert_allclose(rotation, expected.as_quat(), atol=1e-12)


@pytest.mark.parametrize("radius", [0.2, 0.5, 1.5])
def test_a_ball_rolls_down_a_slope_at_five_sevenths_of_a_sliding_one(radius):
    cube = Rotation.from_euler("z", 10, degrees=True)

    _, velocity, spin = roll(cube, cube.apply([0, 2.5 + radius, 0]), 50, radius=radius)

    speed = 5 / 7 * G * np.sin(np.radians(10))
    np.testing.assert_allclose(velocity, cube.apply([-speed, 0, 0]), atol=0.005)
    np.testing.assert_allclose(spin, [0, 0, speed / radius], atol=0.02)


def test_a_thrown_ball_skids_under_friction_until_it_rolls_at_five_sevenths_of_its_speed():
    skidding, rolling = (roll(Rotation.identity(), (-2, 3, 0), n, velocity=(3, 0, 0))[1] for n in (5, 15))

    assert skidding[0] == pytest.approx(3 - 0.6 * G * 5 * TICK)
    assert rolling[0] == pytest.approx(3 * 5 / 7, abs=0.005)


@pytest.mark.parametrize("height", [4.0, 2.9, 2.3])
def test_a_ball_dropped_on_or_sunk_into_the_cube_comes_to_rest_on_it_without_being_thrown(height):
    states = np.array([roll(Rotation.identity(), (1, height, 0), ticks) for ticks in range(40)])

    assert states[:, 1, 1].max() <= 0
    np.testing.assert_allclose(states[-1, :2], [[1, 3, 0], [0, 0, 0]], atol=1e-6)


def test_a_ball_rolls_round_the_edge_and_falls():
    path = np.array([roll(Rotation.identity(), (2.4, 3, 0), n, velocity=(0.5, 0, 0))[0] for n in range(70)])

    from_edge = np.hypot(path[:, 0] - 2.5, path[:, 1] - 2.5)
    np.testing.assert_allclose(from_edge[(path[:, 0] > 2.5) & (path[:, 1] > 2.85)], 0.5, atol=0.01)
    assert path[-1, 0] > 3
    assert path[-1, 1] < 2
