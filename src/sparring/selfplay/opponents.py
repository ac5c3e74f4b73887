"""A self-play behavior's past versions with their ratings, and who plays the teams that are not learning."""

import copy
from collections import deque
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from sparring.config.behavior import BehaviorSettings, SelfPlaySettings
from sparring.nets.policy import Policy
from sparring.play.collector import PolicyCollector
from sparring.play.player import DRAW, LOSS, WIN

_FORM_MEMORY = 100  # about how many games `form` looks back
_MIN_WEIGHT = 0.01  # so that a beaten opponent is still met, in case its lesson is forgotten
_MOST_TURNS_WAITED, _MOST_SHARE_WAITED = (
    2,
    1 / 8,
)  # of the run, by a phase for episodes to end: the longer counts


def elo_change(own: float, opponent: float, result: float) -> float:
    """What a result of 1, 0.5 or 0 adds to a rating. K is 1, as in ML-Agents."""
    return result - 1 / (1 + 10 ** ((opponent - own) / 400))


@dataclass(eq=False)
class Snapshot:
    """A policy as an opponent, and how learners have fared against it. A fixed opponent's has no weights."""

    step: int
    rating: float
    weights: dict[str, Any] = field(default_factory=dict)  # empty for the current policy
    wins: int = 0
    draws: int = 0
    losses: int = 0
    form: float = 0.5  # their recent mean result

    def record(self, result: float) -> None:
        """Count a learner's result against it."""
        self.wins += result == WIN
        self.draws += result == DRAW
        self.losses += result == LOSS
        self.form += (result - self.form) / min(self.wins + self.draws + self.losses + 1, _FORM_MEMORY)


class SnapshotPool:
    """The current policy, and a window of past ones that starts with the initial policy."""

    def __init__(self, policy: Policy, settings: SelfPlaySettings, step: int) -> None:
        self._policy, self._settings = policy, settings
        self.current = Snapshot(step, settings.initial_elo)
        self.past: deque[Snapshot] = deque(maxlen=settings.window)
        self.take(step)

    def take(self, step: int) -> None:
        """Add a snapshot of the current policy, in place of the oldest if the window is full."""
        self.past.append(Snapshot(step, self.current.rating, self._policy.copied_weights()))

    def draw(self, rng: np.random.Generator) -> Snapshot:
        """Choose the next opponent: the current policy, or a past one."""
        if rng.random() < self._settings.play_against_latest_model_ratio:
            return self.current
        weights = np.ones(len(self.past))
        if self._settings.favor_hard_opponents:  # Prioritised fictitious self-play (Vinyals et al., 2019).
            weights = np.array([(1 - snapshot.form) ** 2 + _MIN_WEIGHT for snapshot in self.past])
        return self.past[rng.choice(len(weights), p=weights / weights.sum())]

    def weights_of(self, snapshot: Snapshot) -> dict[str, Any]:
        """A snapshot's weights, or the live ones if it is the current policy."""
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
        """The rating and the win rates, as training_status.json has them."""
        return {"elo": self.current.rating, "snapshots": self.win_rates()}

    def state_dict(self) -> dict[str, Any]:
        return {"current": vars(self.current), "past": [vars(snapshot) for snapshot in self.past]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.current = Snapshot(**state["current"])
        self.past.clear()
        self.past.extend(Snapshot(**snapshot) for snapshot in state["past"])


@dataclass
class Opponent:
    """Who plays a team that is not learning, and the snapshot whose weights it holds."""

    collector: PolicyCollector
    snapshot: Snapshot


class Phase(NamedTuple):
    """A part of a team's turn. By default the other teams play with snapshots."""

    share: float
    fixed_opponent: str | None = None
    simultaneous: bool = False  # All teams play with the current policy, and learn.


def phases_of(settings: SelfPlaySettings) -> list[Phase]:
    """Those of a turn, in order. Each begins with new episodes, so that a result is against one kind of opponent."""
    fixed = settings.opponent_ratio if settings.opponents else 0.0
    together = (1 - fixed) * settings.simultaneous_ratio
    phases = [Phase(fixed / len(settings.opponents), name) for name in settings.opponents]
    phases += [Phase(1 - fixed - together), Phase(together, simultaneous=True)]
    return [each for each in phases if each.share > 0]


class FixedScore(NamedTuple):
    """How the learner has lately done against a fixed opponent."""

    points: float  # its share, averaged over the teams on which it has met it
    games: int  # about how many that rests on
    teams: int


class Opponents:
    """Takes the behavior's snapshots, decides which of them each team plays with, and goes through a turn's phases."""

    def __init__(
        self, policy: Policy, settings: BehaviorSettings, step: int, rng: np.random.Generator
    ) -> None:
        assert settings.self_play is not None
        self.settings, self._step = settings.self_play, step
        self._policy, self._rng = policy, rng
        self._deterministic = settings.network_settings.deterministic
        self.pool = SnapshotPool(policy, self.settings, step)
        self.by_team: dict[int, Opponent] = {}
        self._phases, self._phase = phases_of(self.settings), 0
        self._phase_began = step
        # ML-Agents' own turns do not wait.
        waits = len(self._phases) > 1 or self.settings.only_fixed
        longest = max(_MOST_TURNS_WAITED * self.settings.team_change, _MOST_SHARE_WAITED * settings.max_steps)
        self._longest_wait = longest if waits else 0
        self._ended_steps = 0  # in the episodes that have ended since
        self._against_fixed: dict[tuple[str, int], Snapshot] = {}  # by opponent and learning team
        self._since_swap = 0  # decisions of opponents

    def of(self, team: int) -> Opponent:
        """Who plays that team. The first call for a team draws its snapshot."""
        if team not in self.by_team:
            policy = copy.deepcopy(self._policy).requires_grad_(False)
            collector = PolicyCollector(policy, self._deterministic, self._rng, record=False)
            self.by_team[team] = Opponent(collector, self.pool.current)
            self._assign(self.by_team[team], self.pool.draw(self._rng))
        return self.by_team[team]

    def count(self, learner_steps: int, opponent_steps: int, ended_steps: int = 0) -> None:
        """Take a snapshot or swap opponents, if it is time. A swap does not wait for episodes to end.

        `ended_steps` is the length of the learner's episodes that have just ended.
        """
        self._step += learner_steps
        self._ended_steps += ended_steps
        self._since_swap += opponent_steps
        if self._step - self.pool.past[-1].step > self.settings.save_steps:
            self.pool.take(self._step)
        if self._since_swap > self.settings.swap_steps:
            self.swap()

    def record_fixed(self, opponent: str, team: int, results: list[float]) -> None:
        """Count the learner's results against a fixed opponent."""
        for result in results:
            self._against_fixed.setdefault((opponent, team), Snapshot(self._step, 0.0)).record(result)

    def fixed_scores(self) -> dict[str, FixedScore]:
        """By fixed opponent, of those that have been played."""
        scores = {}
        for opponent in self.settings.opponents:
            if met := [each for (name, _), each in self._against_fixed.items() if name == opponent]:
                games = sum(min(each.wins + each.draws + each.losses, _FORM_MEMORY) for each in met)
                scores[opponent] = FixedScore(fmean(each.form for each in met), games, len(met))
        return scores

    @property
    def phase(self) -> Phase:
        return self._phases[self._phase]

    @property
    def phase_is_over(self) -> bool:
        """Whether it has had its share of `team_change`, and half of its steps have led to a result."""
        steps = self._step - self._phase_began
        settled = 2 * self._ended_steps >= steps or steps > self._longest_wait
        return steps > self.phase.share * self.settings.team_change and settled

    @property
    def turn_is_over(self) -> bool:
        return self._phase == len(self._phases) - 1 and self.phase_is_over

    def next_phase(self) -> None:
        self._phase, self._phase_began, self._ended_steps = self._phase + 1, self._step, 0

    def start_turn(self) -> None:
        """Count the steps towards the next team change from here."""
        self._phase, self._phase_began, self._ended_steps = 0, self._step, 0

    def swap(self) -> None:
        """Draw a new snapshot for every team."""
        self._since_swap = 0
        for opponent in self.by_team.values():
            self._assign(opponent, self.pool.draw(self._rng))

    def state_dict(self) -> dict[str, Any]:
        return {
            "pool": self.pool.state_dict(),
            "phase": self._phase,
            "turn_began": self._phase_began,
            "ended_steps": self._ended_steps,
            "against_fixed": {key: vars(each) for key, each in self._against_fixed.items()},
            "since_swap": self._since_swap,
            # By step; None for the current policy.
            "fielded": {
                team: None if opponent.snapshot is self.pool.current else opponent.snapshot.step
                for team, opponent in self.by_team.items()
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pool.load_state_dict(state["pool"])
        self._phase_began, self._since_swap = state["turn_began"], state["since_swap"]
        # Older checkpoints have no phases, and the settings may have fewer than they had.
        self._phase, self._ended_steps = (
            state.get("phase", 0) % len(self._phases),
            state.get("ended_steps", 0),
        )
        self._against_fixed = {key: Snapshot(**each) for key, each in state.get("against_fixed", {}).items()}
        by_step: dict[int | None, Snapshot] = {snapshot.step: snapshot for snapshot in self.pool.past}
        by_step[None] = self.pool.current
        for team, step in state["fielded"].items():
            opponent = self.of(team)
            self._assign(opponent, by_step.get(step, opponent.snapshot))  # It may have left the window.

    def _assign(self, opponent: Opponent, snapshot: Snapshot) -> None:
        opponent.snapshot = snapshot
        opponent.collector.load_weights(self.pool.weights_of(snapshot))
