import tracemalloc

import numpy as np
import pytest

from sparring.metrics.summary import BUCKET_LIMITS, Accumulator
from sparring.steps import Aggregation


@pytest.mark.parametrize("seed", range(5))
def test_values_added_in_any_pieces_give_the_figures_of_the_whole(seed):
    rng = np.random.default_rng(seed)
    pieces = [rng.normal(rng.normal(), 10, size).astype(np.float32) for size in rng.integers(0, 900, 12)]
    tally = Accumulator(Aggregation.HISTOGRAM)
    for piece in pieces[:6]:
        tally.extend(piece)
    for value in np.concatenate(pieces[6:]).tolist():
        tally.add(value)

    figure, whole = tally.aggregate(), np.concatenate(pieces).astype(float)

    assert (figure.value, figure.statistics.std) == pytest.approx((whole.mean(), whole.std()))
    assert (figure.statistics.low, figure.statistics.high) == (whole.min(), whole.max())
    assert figure.histogram.counts.cumsum().tolist() == [(whole <= limit).sum() for limit in BUCKET_LIMITS]


def test_a_large_mean_does_not_drown_a_small_spread():
    tally = Accumulator(Aggregation.AVERAGE)
    for _ in range(1000):
        tally.extend(np.array([1e9 - 0.5, 1e9 + 0.5]))

    assert tally.aggregate().statistics.std == pytest.approx(0.5)


@pytest.mark.filterwarnings("error")
def test_non_finite_values_show_in_the_mean_and_stay_out_of_the_histogram():
    tally = Accumulator(Aggregation.HISTOGRAM)
    tally.extend(np.array([1.0, np.inf, -np.inf, np.nan, 1e30]))

    figure = tally.aggregate()

    assert np.isnan(figure.value)
    assert figure.histogram.counts.sum() == figure.histogram.statistics.count == 2


def test_memory_does_not_grow_with_the_number_of_values():
    tally, values = Accumulator(Aggregation.HISTOGRAM), np.arange(100.0)
    tracemalloc.start()
    for _ in range(2000):
        tally.extend(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert tally.aggregate().statistics.count == 200_000
    assert peak < 200_000  # Under a byte a value.
