import numpy as np
import pytest
from gymnasium import spaces

from sparring.engines.python.actions import ActionWriter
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
    return np.array(
        ActionWriter("Game", box).to_rows(Actions(continuous, np.zeros((len(values), 0), np.int64)))
    )


def test_a_nested_action_is_put_together_from_both_kinds_of_head():
    controls = ActionWriter("Game", HYBRID)

    (action,) = controls.to_rows(Actions(np.array([[-1, 0.5, 1]], np.float32), np.array([[0, 1, 0, 1, 2]])))

    assert (controls.continuous, controls.branches) == (3, (3, 2, 2, 2, 3))
    np.testing.assert_equal(action, {"a": -1, "b": ([[2, 5]], [1, 0]), "c": [11, 22], "d": 0.3})


def test_random_actions_lie_in_the_space():
    controls, rng = ActionWriter("Game", HYBRID), np.random.default_rng(0)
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

    masks = ActionWriter("Game", HYBRID).masks([nested, flat, np.array(flat, np.float32), None])

    assert masks.tolist() == [flat, flat, flat, [True] * 12]


@pytest.mark.parametrize("mask", [np.ones(4), np.ones(1), 1, {"move": [1, 1, 1]}])
def test_a_mask_of_another_size_is_refused(mask):
    with pytest.raises(GameError, match=r"mask of 'Game' .* Give 3 values"):
        ActionWriter("Game", spaces.Discrete(3)).masks([mask])


def test_an_unsupported_action_is_refused_by_name():
    with pytest.raises(GameError, match=r"Action 'say' of 'Game' is a Text .*TransformAction"):
        ActionWriter("Game", spaces.Dict(say=spaces.Text(3)))


def test_true_leaves_a_bit_free_and_false_keeps_it_off():
    mask = [True, False, True, True]
    wanted = [1, 1, 1, 0, 1, 1, 1, 1]

    assert ActionWriter("Game", spaces.MultiBinary(4)).masks([mask, np.array(mask)]).tolist() == [wanted] * 2
    nested = ActionWriter("Game", spaces.Dict(keys=spaces.MultiBinary((2, 2))))
    assert nested.masks([{"keys": np.reshape(mask, (2, 2))}]).tolist() == [wanted]


def test_a_one_forces_a_bit_on_once_a_two_has_shown_the_form():
    masks = ActionWriter("Game", spaces.MultiBinary(2)).masks([np.int8([2, 0]), np.int8([1, 0])])

    assert masks.tolist() == [[1, 1, 1, 0], [0, 1, 1, 0]]


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.MultiBinary(4), np.int8([1, 0, 1, 1]), "allow its bit or force it on"),
        (spaces.MultiBinary(4), [1.0, 0.0, 1.0, 1.0], "allow its bit or force it on"),
        (spaces.MultiBinary(3), np.ones((2, 3), bool), r"lengths \[3, 3\]"),
        (spaces.MultiBinary(4), np.ones((2, 4), bool), r"lengths \[4, 4\]"),
        (spaces.MultiDiscrete([2, 3]), ([1, 1, 0], [0, 1]), r"lengths \[3, 2\].*\[2, 3\]"),
        (spaces.Discrete(3), np.array([0, -np.inf, 0]), "negative"),
        (spaces.Discrete(3), np.array([1, np.nan, 0]), "NaN"),
        (spaces.Discrete(3), [0, 1, 2], "list of the allowed choices"),
        (spaces.Discrete(2), {0: True, 1: False}, "Give 2 values"),
        (spaces.Discrete(2), {0, 1}, "Give 2 values"),
        (spaces.Discrete(2), ["0", "1"], "Give 2 values"),
        (spaces.Discrete(2), [None, 1], "Give 2 values"),
    ],
)
def test_a_mask_that_could_be_misread_is_refused(space, mask, message):
    with pytest.raises(GameError, match=rf"(?s)mask of 'Game'.*{message}"):
        ActionWriter("Game", space).masks([mask])


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.Discrete(4), np.int8([[1, 0], [0, 1]])),
        (spaces.MultiDiscrete([2, 2]), np.int8([[1, 0], [0, 1]])),
        (spaces.MultiDiscrete([2, 2]), np.int8([[1, 0, 0, 1]])),
        (spaces.MultiDiscrete([2, 2]), np.array([1, 0, 0, 1], object)),
        (spaces.Discrete(4), [0.5, 0, 0, 3]),
        (spaces.Discrete(4), [np.array(each) for each in (1, 0, 0, 1)]),
    ],
)
def test_a_mask_with_only_one_reading_may_have_any_shape(space, mask):
    assert ActionWriter("Game", space).masks([mask]).tolist() == [[1, 0, 0, 1]]


def test_a_row_of_a_mask_may_hold_several_branches_or_a_part_of_one():
    by_unit, board = np.int8([[1, 0, 1, 1, 0], [0, 1, 0, 0, 1]]), np.eye(3, dtype=bool)

    assert (ActionWriter("Game", spaces.MultiDiscrete([2, 3] * 2)).masks([by_unit]) == by_unit.ravel()).all()
    (mask,) = ActionWriter("Game", spaces.MultiDiscrete([9, 2])).masks([(board, [0, 1])])
    assert mask.tolist() == [*board.ravel(), 0, 1]


def test_later_masks_may_count_up_by_chance_but_not_be_negative():
    controls = ActionWriter("Game", spaces.Discrete(3))

    assert controls.masks([[3, 4, 5], [0, 1, 2], np.int8([0, 1, 2])]).tolist() == [
        [1, 1, 1],
        *[[0, 1, 1]] * 2,
    ]
    with pytest.raises(GameError, match="negative"):
        controls.masks([np.int8([1, -1, 1])])
