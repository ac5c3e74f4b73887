"""The ends of an episode: the seed and parameters that it starts with, and the statistics in its last `info`."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from numbers import Real
from operator import length_hint
from typing import Any

import numpy as np

from sparring.config.parameters import Sampler
from sparring.steps import Stat

_log = logging.getLogger(__name__)

MOST_INFO_KEYS = 64  # A game that makes up new keys would otherwise fill the logs.
_DEEPEST_INFO = 3  # dicts within dicts
_LARGEST_STAT = float(np.finfo(np.float32).max)  # TensorBoard holds no more.


class EpisodeStarter:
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
                setattr(game, name, cast_like(current, value))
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


class InfoStats:
    """Turns the numbers and booleans in the `info` that ends an episode into statistics named `Info/<key>`."""

    def __init__(self) -> None:
        self._keys: set[str] = set()
        self._warned = False

    def read(self, info: Any, behavior: str, agent: int) -> list[Stat]:
        return [
            Stat(key, value, behavior=behavior, agent=agent)
            for key, value in _numbers(info, "Info", _DEEPEST_INFO)
            if key in self._keys or self._admit(key)
        ]

    def _admit(self, key: str) -> bool:
        if len(self._keys) < MOST_INFO_KEYS:
            self._keys.add(key)
            return True
        if not self._warned:
            self._warned = True
            _log.warning(
                "The game's final info has had more than %d numbers with different keys. Those that come "
                "later are not recorded. Use the same few keys in every episode.",
                MOST_INFO_KEYS,
            )
        return False


def info_of_row(info: Any, row: int, depth: int = _DEEPEST_INFO) -> Any:
    """One sub-environment's part of a vector environment's `info`, in which `_key` says which rows have `key`."""
    if not isinstance(info, Mapping):
        return info[row] if isinstance(info, np.ndarray | list | tuple) and length_hint(info) > row else None
    own = {}
    for key, column in info.items() if depth else ():
        is_mask = isinstance(key, str) and key.startswith("_") and key[1:] in info
        present = info_of_row(info.get(f"_{key}"), row)
        if not is_mask and (not isinstance(present, bool | np.bool_) or present):
            own[key] = info_of_row(column, row, depth - 1)
    return own


def _numbers(value: Any, key: str, depth: int) -> Iterator[tuple[str, float]]:
    """The finite numbers in nested dicts, under their keys joined by slashes."""
    if isinstance(value, Mapping):
        for name, child in value.items() if depth else ():
            yield from _numbers(child, f"{key}/{name}", depth - 1)
        return
    is_scalar = (
        isinstance(value, np.ndarray | np.generic) and value.shape == () and value.dtype.kind in "biuf"
    )
    if (is_scalar or isinstance(value, Real)) and depth < _DEEPEST_INFO and key.isprintable():
        with suppress(OverflowError):
            if abs(number := float(value)) <= _LARGEST_STAT:
                yield key, number


def cast_like(current: Any, value: float) -> Any:
    """`value` as an integer where it is whole and replaces one, so that sizes and counts stay usable."""
    return type(current)(value) if isinstance(current, int | np.integer) and value % 1 == 0 else value
