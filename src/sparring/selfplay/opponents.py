"""A self-play behavior's agents on the teams that are not learning."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparring.config.behavior import BehaviorSettings
from sparring.nets.policy import Policy
from sparring.play.collector import PolicyCollector
from sparring.selfplay.snapshots import Snapshot, SnapshotPool


@dataclass
class Opponent:
    """Who plays a team that is not learning, and the snapshot whose weights it holds."""

    collector: PolicyCollector
    snapshot: Snapshot

    @property
    def policy(self) -> Policy:  # MOVED
        return self.collector.policy

    @property
    def version(self) -> int:  # MOVED
        return self.collector.version


class Opponents:
    """Takes the behavior's snapshots, and decides which of them each team plays with."""

    def __init__(
        self, policy: Policy, settings: BehaviorSettings, step: int, rng: np.random.Generator
    ) -> None:
        assert settings.self_play is not None
        self.settings, self.step = settings.self_play, step
        self._policy, self._rng = policy, rng
        self._deterministic = settings.network_settings.deterministic
        self.pool = SnapshotPool(policy, self.settings, step)
        self.by_team: dict[int, Opponent] = {}
        self.turn_began = step  # the learner's step at the last team change
        self._since_swap = 0  # decisions of opponents

    def of(self, team: int) -> Opponent:
        if team not in self.by_team:
            policy = copy.deepcopy(self._policy).requires_grad_(False)
            collector = PolicyCollector(policy, self._deterministic, self._rng, record=False)
            self.by_team[team] = Opponent(collector, self.pool.current)
            self._field(self.by_team[team], self.pool.draw(self._rng))
        return self.by_team[team]

    def count(self, learner_steps: int, opponent_steps: int) -> None:
        """Take a snapshot or swap opponents, if it is time. A swap does not wait for episodes to end."""
        self.step += learner_steps
        self._since_swap += opponent_steps
        if self.step - self.pool.past[-1].step > self.settings.save_steps:
            self.pool.take(self.step)
        if self._since_swap > self.settings.swap_steps:
            self.swap()

    def swap(self) -> None:
        self._since_swap = 0
        for opponent in self.by_team.values():
            self._field(opponent, self.pool.draw(self._rng))

    def state_dict(self) -> dict[str, Any]:
        return {
            "pool": self.pool.state_dict(),
            "turn_began": self.turn_began,
            "since_swap": self._since_swap,
            # By step; None for the current policy.
            "fielded": {
                team: None if opponent.snapshot is self.pool.current else opponent.snapshot.step
                for team, opponent in self.by_team.items()
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pool.load_state_dict(state["pool"])
        self.turn_began, self._since_swap = state["turn_began"], state["since_swap"]
        by_step: dict[int | None, Snapshot] = {snapshot.step: snapshot for snapshot in self.pool.past}
        by_step[None] = self.pool.current
        for team, step in state["fielded"].items():
            opponent = self.of(team)
            self._field(opponent, by_step.get(step, opponent.snapshot))  # It may have left the window.

    def _field(self, opponent: Opponent, snapshot: Snapshot) -> None:
        opponent.snapshot = snapshot
        opponent.collector.load_weights(self.pool.weights_of(snapshot))
