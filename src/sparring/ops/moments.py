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
        """The statistics after also seeing an [N, F] batch."""
        if not len(batch):
            return self
        mean = batch.sum(axis=0, dtype=np.float64) / len(batch)
        distance = batch - mean  # On a few rows, `mean` and `var` cost several times as much as this.
        return self.merged(type(self)(len(batch), mean, np.square(distance, out=distance).sum(axis=0)))

    def merged(self, other: Self) -> Self:
        """The statistics of both sets of samples (Chan's pairwise update)."""
        if not (samples := self.samples + other.samples):
            return self.empty(len(self.mean))
        shift = other.mean - self.mean
        between = shift**2 * (self.samples * other.samples / samples)
        mean = self.mean + shift * (other.samples / samples)
        return type(self)(samples, mean, self.squares + other.squares + between)

    def without(self, part: Self) -> Self:
        """The statistics of the samples that are not among `part`'s."""
        return self.merged(type(self)(-part.samples, part.mean, -part.squares))

    def std(self) -> Array:
        """[F] deviation. One imagined sample at distance 1 makes it 1 at first, and never 0."""
        return np.sqrt((self.squares + 1) / (self.samples + 1))
