"""One behavior in a worker."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparring.config.behavior import BehaviorSettings
from sparring.distributed.cluster.messages import Cargo, Role, Weights
from sparring.experience.roster import Agents, Episodes
from sparring.fast.choose import choose_actor
from sparring.nets.policy import Policy
from sparring.play.bouts import Bout, play_teams
from sparring.play.collector import Collector
from sparring.spec import BehaviorSpec
from sparring.steps import Actions, Steps

Fetch = Callable[[Any], dict[str, Any]]  # from a reference to a policy's state


class Seat:
    """The learner's collector and, under self-play, one for each other team. Call `take` before `act`."""

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, rng: np.random.Generator, fetch: Fetch
    ) -> None:
        self._spec, self._settings, self._rng, self._fetch = spec, settings, rng, fetch
        self._own = _Copy(spec, settings, rng, record=True)
        self._opponents: dict[int, _Copy] = {}
        self._quota: int | None = None
        self._in_league = False
        self._episodes: list[Episodes] = []
        self._bouts: list[Bout] = []

    @property
    def full(self) -> bool:
        table = self._own.collector.table
        return table is not None and self._quota is not None and table.transitions >= self._quota

    def take(self, role: Role) -> None:
        self._own.follow(role.weights, self._fetch)
        self._quota, self._in_league = role.quota, role.opponents is not None
        if role.quota is None:
            self._own.collector.table = None
        for team, weights in (role.opponents or {}).items():
            if team not in self._opponents:
                self._opponents[team] = _Copy(self._spec, self._settings, self._rng, record=False)
            self._opponents[team].follow(weights, self._fetch)

    def act(self, steps: Steps, learning_team: int | None) -> Actions | None:
        if self._in_league:
            actions, episodes, bout = play_teams(
                steps, learning_team, self._own.collector, lambda team: self._opponents[team].collector
            )
            self._bouts.append(bout)
        else:
            actions, episodes = self._own.collector.act(steps)
        if episodes is not None:
            self._episodes.append(episodes)
        return actions

    def forget(self, agents: Agents) -> None:
        for each in (self._own, *self._opponents.values()):
            each.collector.forget(agents)

    def unload(self) -> Cargo:
        """All that has happened since the last call."""
        collector = self._own.collector
        cargo = Cargo(
            collector.decisions,
            None if collector.table is None else collector.drain(),
            Episodes.join(self._episodes) if self._episodes else None,
            Bout.join(self._bouts) if self._bouts else None,
        )
        collector.decisions, self._episodes, self._bouts = 0, [], []
        return cargo


class _Copy:
    """A policy that follows published weights, and its collector."""

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, rng: np.random.Generator, *, record: bool
    ) -> None:
        network = settings.network_settings
        self._policy = Policy(spec, network, squashed=settings.trainer_type == "sac").requires_grad_(False)
        actor = choose_actor(self._policy, network.deterministic, rng)
        self.collector = Collector(spec, actor, self._policy.memory_size, record=record)
        self._version: int | None = None

    def follow(self, weights: Weights, fetch: Fetch) -> None:
        if weights.version != self._version:
            self._policy.load_state_dict(fetch(weights.reference))
            self._version = weights.version
