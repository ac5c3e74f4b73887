"""Past versions of a self-play behavior, with their ratings."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparring.config.behavior import SelfPlaySettings
from sparring.nets.policy import Policy

_FORM_MEMORY = 100  # about how many games `form` looks back
_LEAST_WEIGHT = 0.01  # so that a beaten opponent is still met, in case its lesson is forgotten


def elo_change(own: float, opponent: float, result: float) -> float:
    """What a result of 1, 0.5 or 0 adds to a rating. K is 1, as in ML-Agents."""
    return result - 1 / (1 + 10 ** ((opponent - own) / 400))


@dataclass(eq=False)
class Snapshot:
    """A policy as an opponent, and how learners have fared against it."""

    step: int
    rating: float
    weights: dict[str, Any] = field(default_factory=dict)  # empty for the current policy
    wins: int = 0
    draws: int = 0
    losses: int = 0
    form: float = 0.5  # their recent mean result

    def record(self, result: float) -> None:
        self.wins += result == 1
        self.draws += result == 0.5
        self.losses += result == 0
        self.form += (result - self.form) / min(self.wins + self.draws + self.losses + 1, _FORM_MEMORY)


class SnapshotPool:
    """The current policy, and a window of past ones that starts with the initial policy."""

    def __init__(self, policy: Policy, settings: SelfPlaySettings, step: int) -> None:
        self._policy, self._settings = policy, settings
        self.current = Snapshot(step, settings.initial_elo)
        self.past: deque[Snapshot] = deque(maxlen=settings.window)
        self.take(step)

    def take(self, step: int) -> None:
        self.past.append(Snapshot(step, self.current.rating, self._policy.copied_weights()))

    def draw(self, rng: np.random.Generator) -> Snapshot:
        """The next opponent."""
        if rng.random() < self._settings.play_against_latest_model_ratio:
            return self.current
        weights = np.ones(len(self.past))
        if self._settings.favor_hard_opponents:  # Prioritised fictitious self-play (Vinyals et al., 2019).
            weights = np.array([(1 - snapshot.form) ** 2 + _LEAST_WEIGHT for snapshot in self.past])
        return self.past[rng.choice(len(weights), p=weights / weights.sum())]

    def weights_of(self, snapshot: Snapshot) -> dict[str, Any]:
        return self._policy.state_dict() if snapshot is self.current else snapshot.weights

    def win_rates(self) -> list[dict[str, Any]]:
        """A line for each past snapshot: the learners' record against it. A draw is half a win."""
        lines = []
        for each in self.past:
            games = each.wins + each.draws + each.losses
            record = {"wins": each.wins, "draws": each.draws, "losses": each.losses}
            rate = (each.wins + each.draws / 2) / games if games else None
            lines.append({"step": each.step, "elo": each.rating, **record, "win_rate": rate})
        return lines

    def standing(self) -> dict[str, Any]:
        """For `training_status.json`."""
        return {"elo": self.current.rating, "snapshots": self.win_rates()}

    def state_dict(self) -> dict[str, Any]:
        return {"current": vars(self.current), "past": [vars(snapshot) for snapshot in self.past]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.current = Snapshot(**state["current"])
        self.past.clear()
        self.past.extend(Snapshot(**snapshot) for snapshot in state["past"])
