import numpy as np
import pytest
from gymnasium import spaces

from sparring.errors import GameError
from sparring.spec import Sensor, SensorKind
from tests.engines.python.games import VECTOR, Fixed, only, opened, play


def read(space, observation=None):
    """The sensors, what the game observed, and the one row that was reported."""
    game = Fixed(space, observation=observation)
    env = opened(lambda: game)
    columns = only(env.reset()).observations
    sensors = env.behaviors["Fixed"].sensors
    assert [(c.shape[1:], c.dtype.name) for c in columns] == [(s.shape, s.dtype) for s in sensors]
    return sensors, game.observation, [column[0] for column in columns]


@pytest.mark.parametrize(
    ("shape", "planes"),
    [
        ((24, 30, 3), lambda x: [x[:, :, c] for c in range(3)]),
        ((3, 24, 30), list),
        ((24, 30), lambda x: [x]),
        ((4, 24, 30), list),
        ((2, 24, 30, 3), lambda x: [frame[:, :, c] for frame in x for c in range(3)]),
        ((2, 3, 24, 30), lambda x: [plane for frame in x for plane in frame]),
    ],
)
def test_byte_images_of_every_layout_become_channel_planes(shape, planes):
    (sensor,), pixels, (row,) = read(spaces.Box(0, 255, shape, np.uint8))

    assert (sensor.kind, sensor.dtype) == (SensorKind.IMAGE, "uint8")
    np.testing.assert_array_equal(row, planes(pixels))


@pytest.mark.parametrize("white", [1, 255])
def test_a_large_float_picture_is_an_image_from_zero_to_one(white):
    _, pixels, (row,) = read(spaces.Box(0, white, (24, 30, 3)))

    np.testing.assert_allclose(row, pixels.transpose(2, 0, 1) / white, rtol=1e-6)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1, 1, ()),
        spaces.Box(-1, 1, (5,), np.float64),
        spaces.Box(0, 255, (128,), np.uint8),
        spaces.Box(-np.inf, np.inf, (32, 27)),
        spaces.Box(0, 1, (6, 7, 2), np.int8),
        spaces.Box(0, 1, (8, 8, 2), np.uint8),
        spaces.Box(0, 1, (10, 10, 4), bool),
        spaces.Box(0, 255, (2, 2, 2, 2, 2), np.uint8),
        spaces.MultiBinary([2, 3]),
    ],
    ids=str,
)
def test_any_other_box_is_a_flat_vector_with_its_values_unchanged(space):
    _, values, (row,) = read(space)

    np.testing.assert_array_equal(row, np.ravel(values).astype(np.float32))


def test_choices_are_one_hot_from_their_start():
    space = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2], [3]], start=[[0], [5]])])

    _, _, rows = read(space, (1, np.array([[0], [6]])))

    assert [row.tolist() for row in rows] == [[0, 0, 1], [1, 0, 0, 1, 0]]


def test_each_leaf_is_a_sensor_named_by_its_path_and_the_mask_is_none():
    arm = spaces.Tuple([VECTOR, spaces.Dict(grip=spaces.Discrete(4))])
    sensors, _, _ = read(spaces.Dict({"arm": arm, "action_mask": spaces.MultiBinary(2)}))

    assert sensors == (Sensor("arm.0", (2,)), Sensor("arm.1.grip", (4,)))


@pytest.mark.parametrize("space", [spaces.Text(5), spaces.Sequence(VECTOR), spaces.OneOf([VECTOR])])
def test_an_unsupported_space_is_refused_with_its_sensor_and_the_remedy(space):
    with pytest.raises(GameError, match=rf"Sensor 'mission' .* {type(space).__name__} .*FilterObservation"):
        read(spaces.Dict(mission=space, place=VECTOR))


def test_a_one_hot_too_large_for_a_network_is_refused():
    with pytest.raises(GameError, match=r"'observation' .* 1,000,000,000 choices.*Box"):
        read(spaces.Discrete(10**9))


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"near": np.zeros(3), "kind": 0}, r"'near' .* shape \[3\], .* shape \[2\].* pad"),
        ({"near": np.zeros(1), "kind": 0}, r"'near' .* shape \[1\], .* shape \[2\]"),
        ({"near": None, "kind": 0}, r"'near' .* sent None"),
        ({"near": [1, [2, 3]], "kind": 0}, r"'near' .* unusable value"),
        ({"near": np.zeros(2), "kind": -1}, r"'kind' .*-1 is not one of its choices"),
        ({"kind": 0}, r"'near' .* is missing"),
    ],
)
def test_an_observation_that_leaves_its_space_in_one_copy_names_the_sensor(later, message):
    games = [Fixed(spaces.Dict(near=VECTOR, kind=spaces.Discrete(2))) for _ in range(2)]
    env = opened(iter(games).__next__, num_envs=2)
    play(env, 1)
    games[1].observation = later

    with pytest.raises(GameError, match=message):
        play(env, 1)


def test_a_bare_number_does_for_a_box_of_one():
    assert read(spaces.Box(0, 9, (1,)), 3.0)[2][0].tolist() == [3]
