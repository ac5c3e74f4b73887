"""The base of an `Env` that wraps another."""

from collections.abc import Mapping

from sparring.config.parameters import Sampler
from sparring.engines.protocol import Env
from sparring.spec import BehaviorSpec


class Forwarding:
    """Passes on everything but `reset` and `step`, which are what a wrapper is for."""

    def __init__(self, env: Env) -> None:
        self._env = env

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return self._env.behaviors

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._env.set_parameters(parameters)

    def close(self) -> None:
        self._env.close()
