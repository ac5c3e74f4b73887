"""Playing a game blindly, at random or with one action held, against the clock."""

import time
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparring.engines.base import Advice, Env
from sparring.experience.roster import Arrivals, Episodes
from sparring.health.evidence import EpisodeStats, Evidence, note_mixed_groups
from sparring.health.reward_checks import ENDLESS
from sparring.play.collector import Collector, ScriptedActor
from sparring.play.player import Played, Player
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, Actions, Array, Report, Steps

_MOST_CHOICES_HELD, _MOST_SINGLES = 7, 12

_MOST_ROWS = 12_000  # that are kept to look for the effects of actions
_MOST_FEATURES = 256  # a sensor
_CELLS = 6  # along each side of a picture

_LONGEST_SEARCH = 30_000  # random decisions, while every episode has earned the same
_REWARD_PATIENCE = 1000  # decisions; it plays far more if the game is quick enough
_RANDOM_SHARE = 0.6  # of the time
_BETWEEN_COUNTS = 32  # exchanges
_MOST_RERUN = 3000  # exchanges


class Strategy(NamedTuple):
    """Random actions, or the same ones every time. A masked choice gives way to a random one."""

    value: float | None = None  # of every continuous action
    choice: int | None = None  # in every branch that has so many
    only: int | None = None  # the one component that is held so, while the others are at 0

    def describe(self, spec: BehaviorSpec) -> str:
        """Say what is held, to follow the word "Holding" in a finding."""
        if self.only is not None and self.only < spec.continuous:
            return f"only continuous action {self.only} at {self.value:g}"
        if self.only is not None:
            return f"only action {self.choice} of branch {self.only - spec.continuous}"
        parts = [f"every continuous action at {self.value:g}"] if spec.continuous else []
        return " and ".join(parts + [f"discrete action {self.choice}"] * bool(spec.branches))

    def collector(self, spec: BehaviorSpec, rng: np.random.Generator) -> Collector:
        """A collector that plays a behavior in this way."""
        return Collector(spec, ScriptedActor(lambda _, masks: self.act(spec, masks, rng)), 0, record=False)

    def act(self, spec: BehaviorSpec, masks: Array, rng: np.random.Generator) -> Actions:
        """The actions of N agents with [N, sum of branch sizes] masks."""
        shape = len(masks), spec.continuous
        continuous = rng.uniform(-1, 1, shape) if self.value is None else np.full(shape, self.value)
        if self.only is not None:
            continuous[:, np.arange(spec.continuous) != self.only] = 0
        discrete, start = np.zeros((len(masks), len(spec.branches)), np.int64), 0
        for branch, size in enumerate(spec.branches):
            priorities = rng.random((len(masks), size))
            if self.choice is not None:
                priorities[:, self.choice % size if self.only in (None, spec.continuous + branch) else 0] = 1
            discrete[:, branch] = (priorities + 2 * masks[:, start : start + size]).argmax(axis=1)
            start += size
        return Actions(continuous.astype(np.float32), discrete)


RANDOM = Strategy()
STILL = Strategy(0.0, 0)  # By Unity's convention, action 0 of a branch does nothing.


def constant_strategies(specs: list[BehaviorSpec]) -> list[Strategy]:
    """Standing still, then both ends of the continuous actions, and the first few choices."""
    widest = max((size for spec in specs for size in spec.branches), default=1)
    count = max(min(widest, _MOST_CHOICES_HELD), 3 if any(spec.continuous for spec in specs) else 1)
    return [Strategy((0.0, 1.0, -1.0)[choice % 3], choice) for choice in range(count)]


def single_strategies(spec: BehaviorSpec) -> list[Strategy]:
    """What `constant_strategies` leaves out: full throttle with no steering, say, and the later choices."""
    if spec.components == 1:
        later = range(_MOST_CHOICES_HELD, max(spec.branches, default=0))
        return [Strategy(0.0, choice) for choice in later[:_MOST_SINGLES]]
    singles = [Strategy(value, 0, index) for index in range(spec.continuous) for value in (1.0, -1.0)]
    for index, size in enumerate(spec.branches, spec.continuous):
        singles += [Strategy(0.0, choice, index) for choice in range(1, min(size, _MOST_CHOICES_HELD))]
    return singles[:_MOST_SINGLES]


class PlayedRows(NamedTuple):
    """N records, linked as in the experience table."""

    features: Array  # [N, F] the observations, made small
    reward: Array  # [N] with the group's
    ended: Array  # [N] bool
    masks: Array  # [N, sum of branch sizes]
    previous: Array  # [N] the same agent's row before, or -1
    continuous: Array  # [N, A] the action taken; zeros at an ending
    discrete: Array  # [N, branches]


class BlindTrial:
    """What became of one behavior under one strategy. Only the `main` trial's episodes are evidence."""

    def __init__(self, evidence: Evidence, collector: Collector, *, main: bool) -> None:
        self.evidence, self.collector, self._main = evidence, collector, main
        self._last_rows: dict[int, int] = {}  # by the roster's slot
        self.decisions = self._rows = 0
        self._has_ended = False
        self._episodes: list[EpisodeStats] = []
        self._rewards: list[Array] = []
        self._first_rewards: list[Array] = []
        self._second_rewards: list[Array] = []
        self._kept: list[PlayedRows] = []

    @property
    def episodes(self) -> EpisodeStats:
        """The episodes that began before any that is still going. All that ended would favour the short ones."""
        ended = EpisodeStats.join(self._episodes)
        self._episodes = [ended]
        ordered = ended.take(np.argsort(ended.births))
        unbroken = ordered.take(ordered.births == np.arange(ordered.size))
        # One agent that never ends must not hide a great many that do.
        return ended if ended.size > 100 * (unbroken.size + self.collector.agents) else unbroken

    @property
    def oldest_age(self) -> int:
        """The most decisions that a living agent has made in its episode."""
        return self.collector.roster.oldest_age()

    @property
    def step_rewards(self) -> Array:
        """What each decision earned, other than an episode's last."""
        return np.concatenate([np.zeros(0), *self._rewards])

    @property
    def earned_rewards(self) -> Array:
        """What each decision earned."""
        return np.concatenate([self.step_rewards, *(part.last_rewards for part in self._episodes)])

    @property
    def first_rewards(self) -> Array:
        """What came with each episode's first decision, once any had ended: until then, none can be late."""
        return np.concatenate([np.zeros(0), *self._first_rewards])

    @property
    def second_rewards(self) -> Array:
        """What each episode's first decision earned."""
        return np.concatenate([np.zeros(0), *self._second_rewards])

    @property
    def rows(self) -> PlayedRows:
        """The first records of the main trial."""
        return PlayedRows(*map(np.concatenate, zip(*self._kept, strict=True)))

    def add(self, steps: Steps, actions: Actions | None, ended: Episodes | None) -> None:
        """Take in the batch that the collector has just answered, as the game sent it."""
        arrivals, evidence = self.collector.arrivals, self.evidence
        assert arrivals is not None
        admitted, age = arrivals.steps, arrivals.life["age"]
        reward, deciding = admitted.reward + admitted.group_reward, admitted.ending == DECIDING
        self.decisions += (decisions := int(np.count_nonzero(deciding)))
        evidence.add_steps(steps)
        evidence.add_decisions(decisions, int(age.max(initial=0)))
        self._rewards.append(reward[deciding & (age > 0)])
        self._second_rewards.append(reward[age == 1])
        if ended is not None:
            self._has_ended = True
            self._episodes.append(EpisodeStats.of(ended))
            if self._main:
                evidence.add_episodes(ended)
            else:
                evidence.add_endings(len(ended.returns))
        if self._has_ended:
            self._first_rewards.append(reward[age == 0])
        if self._main:
            evidence.add_unplayed(len(steps) - len(admitted))
            if self._rows < _MOST_ROWS and len(admitted):
                self._keep(arrivals, reward, actions)

    def _keep(self, arrivals: Arrivals, reward: Array, actions: Actions | None) -> None:
        steps, spec = arrivals.steps, self.evidence.spec
        previous, deciding = np.full(len(steps), -1), steps.ending == DECIDING
        for row, (slot, age) in enumerate(
            zip(arrivals.slot.tolist(), arrivals.life["age"].tolist(), strict=True)
        ):
            if age:
                previous[row] = self._last_rows[slot]
            self._last_rows[slot] = self._rows + row
        continuous = np.zeros((len(steps), spec.continuous), np.float32)
        discrete = np.zeros((len(steps), len(spec.branches)), np.int64)
        if actions is not None:
            continuous[deciding], discrete[deciding] = actions
        features = np.column_stack(
            [np.zeros((len(steps), 0), np.float32), *map(_reduced, steps.observations)]
        )
        self._kept.append(
            PlayedRows(features, reward, ~deciding, steps.masks, previous, continuous, discrete)
        )
        self._rows += len(steps)


def _reduced(observations: Array) -> Array:
    """[N, F] sums over the cells of a coarse grid for pictures, and over neighbours for a long vector."""
    values = observations
    for axis in (2, 3) if values.ndim == 4 else ():
        values = _pooled(values, axis, _CELLS)
    values = values.reshape(len(values), -1)
    return _pooled(values, 1, _MOST_FEATURES) if values.shape[1] > _MOST_FEATURES else values


def _pooled(values: Array, axis: int, most: int) -> Array:
    size = values.shape[axis]
    with np.errstate(over="ignore", invalid="ignore"):
        return np.add.reduceat(values, np.arange(0, size, -(-size // most)), axis, np.float32)


class Playthrough:
    """All that blind play has shown. The mappings are by behavior."""

    def __init__(self, advice: Advice, seed: int) -> None:
        self.advice, self._rng = advice, np.random.default_rng(seed)
        self.evidence: dict[str, Evidence] = {}
        self.trials: dict[str, dict[Strategy, BlindTrial]] = {}
        self.checksums: list[int] = []  # of the first reports under random play
        self.waited, self.decisions = (
            0.0,
            0,
        )  # seconds that the game took, and the decisions that it gave for them

    def play(self, env: Env, first: Report, deadline: float) -> None:
        """Play each strategy from a reset, until it has shown enough or its share of the time is up."""
        self._play(RANDOM, env, first, _share_of(deadline, _RANDOM_SHARE))
        held = constant_strategies(list(env.behaviors.values()))
        for name, trials in self.trials.items():
            if trials[RANDOM].step_rewards.sum() < 0:  # Where living costs, look harder for a way out.
                held += [each for each in single_strategies(env.behaviors[name]) if each not in held]
        for index, strategy in enumerate(held):
            if time.monotonic() < deadline:
                self._play(strategy, env, env.reset(), _share_of(deadline, 1 / (len(held) - index)))

    def _play(self, strategy: Strategy, env: Env, first: Report, deadline: float) -> None:
        main, trials = strategy == RANDOM, dict[str, BlindTrial]()
        enough = _enough_at_random if main else _enough_of_a_constant

        def start_trial(name: str, _: int | None) -> Collector:
            spec = env.behaviors[name]
            if name not in self.evidence:
                self.evidence[name] = Evidence(spec, self.advice, untrained=True, patience=_REWARD_PATIENCE)
            trials[name] = BlindTrial(self.evidence[name], strategy.collector(spec, self._rng), main=main)
            self.trials.setdefault(name, {})[strategy] = trials[name]
            return trials[name].collector

        exchanges = _exchanges(env, first, Player(start_trial), deadline)
        for count, (report, actions, played, took) in enumerate(exchanges, 1):
            self.waited += took
            for own in played:
                self.decisions += own.decisions
                trials[own.behavior].add(report.steps[own.behavior], actions.get(own.behavior), own.episodes)
            note_mixed_groups(report.steps, self.evidence)
            if main and count <= _MOST_RERUN:
                self.checksums.append(_checksum(report))
            if count % _BETWEEN_COUNTS == 0 and trials and all(map(enough, trials.values())):
                return


def rerun(env: Env, seed: int, deadline: float) -> Iterator[int]:
    """The checksums of a new game's reports under random actions, which `seed` decides."""
    rng = np.random.default_rng(seed)
    player = Player(lambda name, _: RANDOM.collector(env.behaviors[name], rng))
    for report, *_ in _exchanges(env, env.reset(), player, deadline):
        yield _checksum(report)


def _exchanges(
    env: Env, report: Report, player: Player, deadline: float
) -> Iterator[tuple[Report, dict[str, Actions], list[Played], float]]:
    """Each report with the player's answer and the seconds that it took, until another would pass the deadline."""
    took = 0.0
    while True:
        finite = {name: _with_finite_rewards(steps) for name, steps in report.steps.items()}
        actions, played = player.answer(replace(report, steps=finite))
        yield report, actions, played, took
        if (now := time.monotonic()) + took >= deadline:
            return
        report = env.step(actions)
        took = time.monotonic() - now


def _with_finite_rewards(steps: Steps) -> Steps:
    """The batch with 0 for a reward that is NaN or infinite, so that the other checks still have returns."""
    if np.isfinite(steps.reward + steps.group_reward).all():
        return steps
    own, group = np.nan_to_num([steps.reward, steps.group_reward], posinf=0, neginf=0)
    return replace(steps, reward=own, group_reward=group)


def _enough_at_random(trial: BlindTrial) -> bool:
    episodes = trial.episodes
    if not trial.evidence.endings:
        return trial.evidence.longest_episode > ENDLESS
    if trial.decisions >= 4000 and episodes.size >= 50 and np.ptp(episodes.returns) > 0:
        return True
    return trial.decisions >= _LONGEST_SEARCH and (episodes.size >= 10 or trial.oldest_age > ENDLESS)


def _enough_of_a_constant(trial: BlindTrial) -> bool:
    wanted = 20 if trial.decisions < 2000 else 5
    return (trial.decisions >= 300 and trial.episodes.size >= wanted) or trial.oldest_age > 1100


def _share_of(deadline: float, share: float) -> float:
    now = time.monotonic()
    return now + share * (deadline - now)


def _checksum(report: Report) -> int:
    total = 0
    for steps in report.steps.values():
        for column in (*steps.observations, steps.reward, steps.group_reward, steps.ending):
            total = zlib.crc32(column.tobytes(), total)
    return total
