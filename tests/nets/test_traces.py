"""Traces against a slow loop over an episode."""

import numpy as np
import pytest
import torch

from sparring.nets.traces import Traces, recalled_blocks


def expected(block, seen):
    """A block of what is recalled at the last of the [steps, F] observations."""
    *earlier, now = seen
    if block == "now":
        return now
    if not earlier:
        return 0 * now
    if block == "change":
        return now - earlier[-1]
    if block == "first":
        return earlier[0]
    if block == "total":
        return sum(0.998**age * each for age, each in enumerate(reversed(earlier)))
    if block == "peak":
        peak = earlier[0]
        for each in earlier[1:]:
            peak = np.where(each > peak, each, 0.995 * peak + 0.005 * each)
        return peak
    lag = int(block.split()[0])
    return earlier[-lag] if lag <= len(earlier) else 0 * now


@pytest.mark.parametrize(("size", "blocks"), [(2, 3), (9, 4), (12, 5), (18, 7), (1000, 12)])
def test_each_block_holds_what_it_is_named_for(size, blocks):
    seen = np.random.default_rng(size).uniform(-0.3, 0.3, (12, 3)).astype(np.float32)
    traces, names = Traces(3, size), recalled_blocks(3, size)
    memory = torch.zeros(1, traces.size)

    for step in range(len(seen)):
        recalled, memory = traces.step(torch.from_numpy(seen[step : step + 1]), memory)

        wanted = np.concatenate([expected(name, seen[: step + 1]) for name in names])
        np.testing.assert_allclose(recalled[0], wanted, atol=1e-6)
    assert len(names) == blocks


def test_windows_give_what_single_steps_give():
    torch.manual_seed(0)
    traces, values = Traces(2, 12), torch.randn(5, 2)
    filled = torch.tensor([[True, True, True], [True, True, False]])

    along = traces.over_windows(values, torch.zeros(2, traces.size), filled)

    for rows in range(3), range(3, 5):
        memory = torch.zeros(1, traces.size)
        for row in rows:
            recalled, memory = traces.step(values[row : row + 1], memory)
            torch.testing.assert_close(along[row], recalled[0])
