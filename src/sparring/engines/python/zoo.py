"""Copies of a PettingZoo game, stepped one after another in this process."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from sparring.config.parameters import Sampler
from sparring.config.settings import AgentRole
from sparring.engines.checks import close_all, failure
from sparring.engines.python.codec import Row, last_row
from sparring.engines.python.episodes import Starter
from sparring.engines.python.matches import Event, Match, ParallelMatch, TurnMatch
from sparring.engines.python.roles import Cast, Role
from sparring.errors import GameError
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, GAME_SHIFT, Actions, Array, Report, Steps

_Rows = dict[str, list[tuple[Row, int, int]]]  # by behavior: row, team, group


class ZooCopies:
    """A copy restarts when its last agent has left, and its first decisions join the same report."""

    def __init__(
        self,
        name: str,
        envs: Mapping[int, Any],
        seed: int,
        roles: Mapping[str, AgentRole],
        *,
        turn_based: bool,
    ) -> None:
        """`envs` is by copy number."""
        self._name = name
        self._cast = Cast(next(iter(envs.values())), roles, turn_based=turn_based)
        kind = TurnMatch if turn_based else ParallelMatch
        self._matches: dict[int, Match] = {copy: kind(env, Starter(seed, copy)) for copy, env in envs.items()}
        self._waiting: dict[str, list[tuple[int, Hashable]]] = defaultdict(list)  # by behavior: copy, agent

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return {behavior: codec.spec for behavior, codec in self._cast.codecs.items()}

    @property
    def first(self) -> Any:
        """The first copy itself."""
        return next(iter(self._matches.values())).env

    @property
    def render_fps(self) -> float | None:
        return getattr(self.first, "metadata", {}).get("render_fps")

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        for match in self._matches.values():
            match.starter.follow(parameters)

    def reset(self) -> Report:
        self._waiting.clear()
        rows: _Rows = defaultdict(list)
        for copy in self._matches:
            self._start(copy, rows)
        return self._report(rows)

    def step(self, actions: Mapping[str, Actions]) -> Report:
        chosen = self._deal(actions)
        rows: _Rows = defaultdict(list)
        try:
            for copy, match in self._matches.items():
                self._record(copy, match.advance(chosen[copy]), rows)
                if match.over:
                    self._start(copy, rows)
        except Exception as error:
            raise failure(self._name, "step", error) from error
        return self._report(rows)

    def render(self) -> Array:
        return self.first.render()

    def close(self) -> None:
        matches, self._matches = self._matches, {}
        close_all(self._name, (match.env for match in matches.values()))

    def _deal(self, actions: Mapping[str, Actions]) -> dict[int, dict[Hashable, Any]]:
        """Each copy's actions, by agent."""
        chosen: dict[int, dict[Hashable, Any]] = defaultdict(dict)
        for behavior, waiting in self._waiting.items():
            decoded = self._cast.codecs[behavior].controls.to_rows(actions[behavior])
            for (copy, agent), action in zip(waiting, decoded, strict=True):
                chosen[copy][agent] = action
        self._waiting.clear()
        return chosen

    def _start(self, copy: int, rows: _Rows) -> None:
        match = self._matches[copy]
        try:
            self._record(copy, match.start(), rows)
        except Exception as error:
            raise failure(self._name, "reset", error) from error
        if match.over:
            raise GameError(f"{self._name} has no agent in play after reset. Its reset must fill `agents`.")

    def _record(self, copy: int, events: Iterator[Event], rows: _Rows) -> None:
        env, game_bits = self._matches[copy].env, copy << GAME_SHIFT
        for event in events:
            role = self._cast.role(env, event.agent)
            row = self._row(game_bits | role.number, role, event)
            rows[role.behavior].append((row, role.team, role.group and game_bits | role.group))
            if not (event.terminated or event.truncated):
                self._waiting[role.behavior].append((copy, event.agent))

    def _row(self, agent: int, role: Role, event: Event) -> Row:
        if event.terminated or event.truncated:
            return last_row(agent, event.observation, event.reward, event.terminated)
        codec = self._cast.codecs[role.behavior]
        mask = codec.find_mask(event.observation, event.info, f"the info of {event.agent!r}")
        return agent, event.observation, event.reward, DECIDING, mask

    def _report(self, rows: _Rows) -> Report:
        report: dict[str, Steps] = {}
        for behavior, entries in rows.items():
            plain, teams, groups = zip(*entries, strict=True)
            steps = report[behavior] = self._cast.codecs[behavior].steps(plain)
            steps.team[:], steps.group[:] = teams, groups
        return Report(report)
