"""The players that `self_play.opponents` names, wherever the game is played."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sparring.checkpoints.lineups import Lineup, load_lineup
from sparring.config.settings import RunSettings
from sparring.engines.base import Engine, Env
from sparring.errors import ConfigError
from sparring.play.collector import Collector


class FixedOpponents:
    """Gives each a collector for every behavior and team that it plays."""

    def __init__(self, lineups: Mapping[str, Lineup], engine: Engine, env: Env, seed: int) -> None:
        """`lineups` are those that are loaded already, by name."""
        self._lineups, self._engine, self._env = dict(lineups), engine, env
        self._rng = np.random.default_rng(seed)
        self._collectors: dict[tuple[str, str, int | None], Collector] = {}

    def collector(self, opponent: str, behavior: str, team: int | None) -> Collector:
        if opponent not in self._lineups:
            self._lineups[opponent] = load_lineup(Path(opponent), self._engine, self._rng)
        if (key := (opponent, behavior, team)) not in self._collectors:
            model = self._lineups[opponent].model_for(behavior, self._env)
            self._collectors[key] = Collector(model.spec, model.actor, model.memory_size, record=False)
        return self._collectors[key]

    def state_dict(self) -> dict[str, Any]:
        """An ONNX model's random numbers are not in it, nor a function's own."""
        collectors = {key: each.state_dict() for key, each in self._collectors.items()}
        return {"collectors": collectors, "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key, own in state["collectors"].items():
            self.collector(*key).load_state_dict(own)
        self._rng.bit_generator.state = state["rng"]


def check_opponents(settings: RunSettings, engine: Engine) -> None:
    """Refuse one that cannot be loaded, before the run's folder is touched."""
    start = settings.checkpoint_settings
    for behavior in filter(None, [settings.default_settings, *settings.behaviors.values()]):
        for opponent in behavior.self_play.opponents if behavior.self_play else ():
            load_lineup(Path(opponent), engine, np.random.default_rng(0))
            if start.force and Path(opponent).resolve().is_relative_to(Path(start.write_path).resolve()):
                raise ConfigError(
                    f"The opponent {opponent} is in the run that --force replaces. Choose another --run-id."
                )
