"""Keeping copies of a game from drawing the same environment parameters."""

from collections.abc import Mapping

import numpy as np

from sparring.config.parameters import Sampler


def own_draws(samplers: Mapping[str, Sampler], *copy: int) -> dict[str, Sampler]:
    """The samplers, with seeds that follow from theirs and from the numbers that tell one copy from the others.

    Parameters have neighbouring seeds, so a sum would give one copy the next parameter's stream of another.
    """
    return {
        name: each.model_copy(
            update={"seed": int(np.random.default_rng([each.seed % 2**32, *copy]).integers(2**31))}
        )
        for name, each in samplers.items()
    }
