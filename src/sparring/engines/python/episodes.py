"""What one copy of a game is given when an episode starts: its seed and the environment parameters."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparring.config.parameters import Sampler

_log = logging.getLogger(__name__)


class Starter:
    """All of its randomness follows from the seeds and the copy's number, whichever process runs the copy."""

    def __init__(self, run_seed: int, copy: int) -> None:
        self._copy = copy
        # Not `run_seed + copy`, which would let runs with neighbouring seeds share most of their games.
        self._seed: int | None = int(np.random.default_rng([run_seed % 2**64, copy]).integers(2**30))
        self._sources: dict[str, tuple[Sampler, np.random.Generator]] = {}
        self._announced: set[str] = set()

    def follow(self, parameters: Mapping[str, Sampler]) -> None:
        for name, sampler in parameters.items():
            if name not in self._sources or self._sources[name][0] != sampler:
                rng = np.random.default_rng([sampler.seed % 2**32, self._copy, *name.encode()])
                self._sources[name] = sampler, rng

    def take_seed(self) -> int | None:
        """A seed the first time only: later episodes go on with the game's own generator."""
        seed, self._seed = self._seed, None
        return seed

    def draw(self) -> dict[str, float]:
        return {name: sampler.draw(rng) for name, (sampler, rng) in self._sources.items()}

    def reset(self, env: Any) -> Any:
        """Hand `env` fresh parameter values, and return what its `reset` returns."""
        options = {}
        for name, value in self.draw().items():
            game = env.unwrapped
            if hasattr(game, name) and not callable(current := getattr(game, name)):
                setattr(game, name, like(current, value))
            else:
                options[name] = value
                self._announce(name, game)
        return env.reset(seed=self.take_seed(), options=options or None)

    def _announce(self, name: str, game: object) -> None:
        """Say where a parameter went, since a misspelt one goes there too."""
        if self._copy == 0 and name not in self._announced:
            self._announced.add(name)
            _log.info(
                "%s has no attribute %r, so that environment parameter is passed in reset(options=...).",
                type(game).__name__,
                name,
            )


def like(current: Any, value: float) -> Any:
    """`value` as an integer where it is whole and replaces one, so that sizes and counts stay usable."""
    return type(current)(value) if isinstance(current, int | np.integer) and value % 1 == 0 else value
