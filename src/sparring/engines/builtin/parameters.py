"""A number in a scene that a config's `environment_parameters` can set."""

import logging
from collections.abc import Mapping

import numpy as np

from sparring.config.parameters import Sampler
from sparring.errors import ConfigError

_log = logging.getLogger(__name__)


class Parameter:
    """`value` is the default until a sampler is given, then the latest draw."""

    def __init__(self, name: str, default: float, *, lowest: float, highest: float) -> None:
        self.name = name
        self.value = default
        self._lowest, self._highest = lowest, highest
        self._source: tuple[Sampler, np.random.Generator] | None = None

    def follow(self, sampler: Sampler) -> None:
        """Take values from `sampler`, starting now. It has a random stream of its own, as in Unity."""
        self._source = sampler, np.random.default_rng(sampler.seed % 2**32)
        self.draw()

    def draw(self) -> float:
        if self._source is None:
            return self.value
        sampler, rng = self._source
        value = float(sampler.draw(rng))
        if not self._lowest <= value <= self._highest:
            raise ConfigError(
                f"The environment parameter {self.name!r} came out as {value:g}, but this scene needs a "
                f"value from {self._lowest:g} to {self._highest:g}. Change it under environment_parameters."
            )
        self.value = value
        return value


class ParameterSetter:
    """Hands samplers to a scene's parameters, and warns once of each name that it lacks."""

    def __init__(self, scene: str, known: Mapping[str, Parameter]) -> None:
        self._scene, self._known = scene, known
        self._ignored: set[str] = set()

    def apply(self, samplers: Mapping[str, Sampler]) -> None:
        for name, sampler in samplers.items():
            if name in self._known:
                self._known[name].follow(sampler)
            elif name not in self._ignored:
                self._ignored.add(name)
                _log.warning(
                    "builtin:%s ignores the environment parameter %r. Its parameters: %s.",
                    self._scene,
                    name,
                    ", ".join(self._known) or "none",
                )
