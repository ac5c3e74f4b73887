import numpy as np
import pytest
from gymnasium import spaces

from sparring.envs.python.actions import Controls
from sparring.errors import GameError
from sparring.steps import Actions

HYBRID = spaces.Dict(
    a=spaces.Discrete(3, start=-1),
    b=spaces.Tuple([spaces.Box(2, 6, (1, 2)), spaces.MultiBinary(2)]),
    c=spaces.MultiDiscrete([2, 3], start=[10, 20], dtype=np.int32),
    d=spaces.Box(-0.1, 0.3, (), np.float64),
)


def stretched(box, values):
    continuous = np.array(values, np.float32).reshape(len(values), -1)
    return np.array(Controls("Game", box).to_rows(Actions(continuous, np.zeros((len(values), 0), np.int64))))


def test_a_nested_action_is_put_together_from_both_kinds_of_head():
    controls = Controls("Game", HYBRID)

    (action,) = controls.to_rows(Actions(np.array([[-1, 0.5, 1]], np.float32), np.array([[0, 1, 0, 1, 2]])))

    assert (controls.continuous, controls.branches) == (3, (3, 2, 2, 2, 3))
    np.testing.assert_equal(action, {"a": -1, "b": ([[2, 5]], [1, 0]), "c": [11, 22], "d": 0.3})


def test_random_actions_lie_in_the_space():
    controls, rng = Controls("Game", HYBRID), np.random.default_rng(0)
    continuous = rng.normal(size=(100, 3)).clip(-1, 1).astype(np.float32)

    rows = controls.to_rows(Actions(continuous, rng.integers(controls.branches, size=(100, 5))))

    assert len(rows) == 100
    assert all(row in HYBRID for row in rows)


def test_an_unbounded_side_lies_two_from_the_other_and_is_warned_of(caplog):
    huge = np.finfo(np.float32).max
    box = spaces.Box(np.float32([-np.inf, 3, -np.inf, -huge, 0]), np.float32([np.inf, np.inf, 3, huge, 8]))

    assert stretched(box, [[-1] * 5, [1] * 5]).tolist() == [[-1, 3, 1, -1, 0], [1, 5, 3, 1, 8]]
    assert "'action' of 'Game' is unbounded" in caplog.text


def test_the_integers_of_a_box_get_equal_shares():
    values = stretched(spaces.Box(1, 4, (1,), np.int64), np.linspace(-1, 1, 400))

    assert np.bincount(values[:, 0]).tolist() == [0, 100, 100, 100, 100]


def test_flat_masks_and_those_that_sample_takes_mean_the_same():
    nested = {"a": np.int8([1, 0, 1]), "b": (None, np.int8([1, 2])), "c": (np.int8([0, 1]), [1, 1, 0])}
    flat = [1, 0, 1, 0, 1, 1, 1, 0, 1, 1, 1, 0]

    masks = Controls("Game", HYBRID).masks([nested, flat, np.array(flat, np.float32), None])

    assert masks.tolist() == [flat, flat, flat, [True] * 12]


@pytest.mark.parametrize("mask", [np.ones(4), np.ones(1), 1, {"move": [1, 1, 1]}])
def test_a_mask_of_another_size_is_refused(mask):
    with pytest.raises(GameError, match=r"mask of 'Game' .* Give 3 values"):
        Controls("Game", spaces.Discrete(3)).masks([mask])


def test_an_unsupported_action_is_refused_by_name():
    with pytest.raises(GameError, match=r"Action 'say' of 'Game' is a Text .*TransformAction"):
        Controls("Game", spaces.Dict(say=spaces.Text(3)))
