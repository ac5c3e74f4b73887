import numpy as np
import pytest

from sparring.experience.windows import cut_windows, settled_steps, shuffled_minibatches
from sparring.steps import TERMINATED
from tests.lives import HYBRID, RandomLives, collect, make_learner, random_steps


@pytest.mark.parametrize("length", [1, 3, 64])
def test_windows_hold_each_transition_once_as_consecutive_steps_of_one_episode(length):
    rows = collect(make_learner(HYBRID)[1], RandomLives(HYBRID, length), 200)

    windows = cut_windows(rows.successor, length)

    assert sorted(windows[windows >= 0]) == rows.transitions().tolist()
    for window in windows:
        real = window[: (window >= 0).sum()]
        assert rows.successor[real[:-1]].tolist() == real[1:].tolist()
        assert len(real) == length or rows.successor[rows.successor[real[-1]]] < 0


def test_only_full_or_ended_windows_are_settled():
    collector, rng = make_learner(HYBRID)[1], np.random.default_rng(0)
    for _ in range(7):
        collector.act(random_steps(HYBRID, rng, [0, 1]))
    assert settled_steps(collector.table.view(), 4) == 4 + 4

    collector.act(random_steps(HYBRID, rng, [0], [TERMINATED]))

    assert settled_steps(collector.table.view(), 4) == 7 + 4


@pytest.mark.parametrize(
    ("count", "length", "batch_size", "shape"),
    [(65, 1, 64, (3, 64, 1)), (10, 1, 4096, (3, 10, 1)), (10, 8, 20, (15, 2, 8)), (10, 64, 16, (30, 1, 64))],
)
def test_any_batch_size_goes_with_any_window_length(count, length, batch_size, shape):
    windows = np.arange(count * length).reshape(count, length)

    minibatches = shuffled_minibatches(windows, batch_size, 3, np.random.default_rng(0))

    assert minibatches.shape == shape
    passes = minibatches.reshape(3, -1)
    assert all(len(set(rows)) == len(rows) for rows in passes.tolist())
    assert (passes[0] != passes[1]).any()
