"""Running mean and deviation."""

from typing import NamedTuple, Self

import numpy as np

from sparring.steps import Array


class Moments(NamedTuple):
    """Statistics of `F` features, in float64 so that a large mean does not swallow a small variance."""

    samples: int
    mean: Array  # [F]
    squares: Array  # [F] sum of squared distances from the mean

    @classmethod
    def empty(cls, features: int) -> Self:
        return cls(0, np.zeros(features), np.zeros(features))

    def including(self, batch: Array) -> Self:
        """The statistics after also seeing an [N, F] batch (Chan's pairwise update)."""
        added = len(batch)
        if not added:
            return self
        samples = self.samples + added
        shift = batch.mean(axis=0, dtype=np.float64) - self.mean
        within = batch.var(axis=0, dtype=np.float64) * added
        between = shift**2 * (self.samples * added / samples)
        return type(self)(samples, self.mean + shift * (added / samples), self.squares + within + between)

    def std(self) -> Array:
        """[F] deviation. One imagined sample at distance 1 makes it 1 at first, and never 0."""
        return np.sqrt((self.squares + 1) / (self.samples + 1))
