"""Moving environment parameters through their lessons."""

import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from sparring.config.fields import did_you_mean
from sparring.config.parameters import CompletionCriteria, Curriculum, Sampler, lesson_samplers
from sparring.experience.roster import Episodes
from sparring.health.findings import Finding
from sparring.steps import Aggregation, Stat

logger = logging.getLogger(__name__)

_SMOOTHING = 0.25  # the share of the earlier measure that stays


class BehaviorProgress(NamedTuple):
    """The measures of a behavior that do not come from its episodes."""

    progress: float  # step / max_steps
    elo: float | None


class _EpisodeRewards:
    """A behavior's last episodes in this lesson."""

    def __init__(self, length: int) -> None:
        self.rewards: deque[float] = deque(maxlen=length)
        self.group_rewards: deque[float] = deque(maxlen=length)
        self.means: dict[str, float] = {}  # by measure; kept because they are read after every exchange

    def add(self, episodes: Episodes) -> None:
        self.rewards.extend(episodes.returns.tolist())
        self.group_rewards.extend(episodes.group_returns.tolist())
        self.means = {"reward": fmean(self.rewards), "group_reward": fmean(self.group_rewards)}

    def state_dict(self) -> dict[str, Any]:
        return {"rewards": list(self.rewards), "group_rewards": list(self.group_rewards), "means": self.means}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rewards.extend(state["rewards"])
        self.group_rewards.extend(state["group_rewards"])
        self.means = dict(state["means"])


@dataclass
class _GameStatistic:
    """What the game recorded under one key during a behavior's last episodes."""

    episodes: deque[tuple[float, float]]  # the sum and count of the values that came with each
    pending: tuple[float, int] = (0.0, 0)
    latest: Stat | None = None
    value: float | None = None

    def add(self, stat: Stat) -> None:
        self.pending, self.latest = (self.pending[0] + stat.value, self.pending[1] + 1), stat

    def end_episodes(self, count: int) -> None:
        self.episodes.extend([(self.pending[0] / count, self.pending[1] / count)] * count)
        self.pending = 0.0, 0
        if self.latest is None:
            return
        total, values = map(sum, zip(*self.episodes, strict=True))
        if self.latest.aggregation == Aggregation.MOST_RECENT:
            self.value = self.latest.value
        elif self.latest.aggregation == Aggregation.SUM:
            self.value = total / len(self.episodes)
        else:
            self.value = total / values if values else None

    def state_dict(self) -> dict[str, Any]:
        latest = self.latest and [self.latest.key, self.latest.value, int(self.latest.aggregation)]
        return {
            "episodes": list(self.episodes),
            "pending": self.pending,
            "latest": latest,
            "value": self.value,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes.extend(state["episodes"])
        self.pending, self.value = state["pending"], state["value"]
        if state["latest"] is not None:
            key, value, aggregation = state["latest"]
            self.latest = Stat(key, value, Aggregation(aggregation))


class Lessons:
    """Which lesson each parameter is in, and the measures that end them."""

    def __init__(self, parameters: Mapping[str, Curriculum], seed: int, numbers: Mapping[str, int]) -> None:
        self._parameters, self._seed = parameters, seed
        # A resumed run's curriculum may have been shortened.
        self.numbers = {
            name: min(numbers.get(name, 0), len(each.curriculum) - 1) for name, each in parameters.items()
        }
        self._all_criteria = [
            (name, criteria) for name, each in parameters.items() for criteria in each.criteria()
        ]
        self._smoothed = dict.fromkeys(parameters, 0.0)
        self._measured: dict[str, float | None] = {}
        self._keys_seen: set[str] = set()
        self._start_lesson()

    @property
    def remain(self) -> bool:
        """Whether any parameter has a lesson still to come."""
        return bool(self._current)

    def pending_criteria(self) -> list[CompletionCriteria]:
        """What would end each current lesson that is not its parameter's last."""
        return list(self._current.values())

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on as if the run had not stopped."""
        return {
            "seed": self._seed,
            "numbers": self.numbers,
            "smoothed": self._smoothed,
            "measured": self._measured,
            "keys_seen": self._keys_seen,
            "records": {behavior: each.state_dict() for behavior, each in self._rewards.items()},
            "statistics": {key: each.state_dict() for key, each in self._statistics.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up a state that was saved under the same curricula."""
        self._seed, self.numbers = state["seed"], dict(state["numbers"])
        self._start_lesson()
        self._smoothed, self._measured = dict(state["smoothed"]), dict(state["measured"])
        self._keys_seen = set(state["keys_seen"])
        for behavior, rewards in self._rewards.items():
            rewards.load_state_dict(state["records"][behavior])
        for key, statistic in self._statistics.items():
            statistic.load_state_dict(state["statistics"][key])

    def samplers(self) -> dict[str, Sampler]:
        """What the games are to draw each parameter from in its current lesson."""
        return lesson_samplers(self._parameters, self._seed, self.numbers)

    def add_stats(self, stats: Sequence[Stat]) -> None:
        """Take in the game's statistics. They count from the next episodes that end."""
        for stat in stats if self._statistics else ():
            self._keys_seen.add(stat.key)
            for (behavior, key), statistic in self._statistics.items():
                if key == stat.key and stat.behavior in (None, behavior):
                    statistic.add(stat)

    def add_episodes(self, behavior: str, episodes: Episodes) -> None:
        """Take in episodes that have ended in this lesson."""
        if behavior in self._rewards:
            self._rewards[behavior].add(episodes)
            for (name, _), statistic in self._statistics.items():
                if name == behavior:
                    statistic.end_episodes(len(episodes.returns))

    def advance(self, progress: Mapping[str, BehaviorProgress]) -> list[CompletionCriteria]:
        """End each lesson whose criteria are met. Returns those criteria."""
        passed = {
            name: criteria
            for name, criteria in self._current.items()
            if self._is_met(name, criteria, progress)
        }
        for name in passed:
            self.numbers[name] += 1
            logger.info("Parameter '%s' is in lesson '%s'.", name, self._lesson_name(name))
        if passed:
            self._start_lesson()
        return list(passed.values())

    def describe(self) -> list[str]:
        """A line for each parameter with a lesson to come: how far off that is."""
        lines = []
        for name, criteria in self._current.items():
            measured, held = self._measured.get(name), len(self._rewards[criteria.behavior].rewards)
            what = criteria.statistic or criteria.measure.replace("_", " ")
            place = f"{self.numbers[name] + 1}/{len(self._parameters[name].curriculum)}"
            line = f"{name}: {self._lesson_name(name)} ({place})"
            line += f", {what} {'-' if measured is None else f'{measured:.4g}'} of {criteria.threshold:g}"
            needed = criteria.min_lesson_length
            lines.append(line + (f", episodes {held} of {needed}" if held < needed else ""))
        return lines

    def check_names(self, behaviors: Sequence[str]) -> Iterator[Finding]:
        """Find each behavior or statistic that a lesson waits for and the game has not sent."""
        for name, criteria in self._all_criteria:
            for kind, wanted, known in (
                ("behavior", criteria.behavior, behaviors),
                ("statistic", criteria.statistic, sorted(self._keys_seen)),
            ):
                if wanted is not None and wanted not in known:
                    yield Finding(
                        "stuck-lesson",
                        "fault",
                        f"A lesson of {name!r} waits for the {kind} {wanted!r}, which the game has not sent, so it "
                        f"cannot end.{did_you_mean(wanted, known)}",
                        f"So far it has sent: {', '.join(known) or 'none'}.",
                        "Use the game's spelling in completion_criteria.",
                    )

    def _start_lesson(self) -> None:
        """Look up the current criteria, and drop the episodes that were played under earlier parameters."""
        self._current = {
            name: criteria[self.numbers[name]]
            for name, each in self._parameters.items()
            if self.numbers[name] < len(criteria := each.criteria())
        }
        lengths: dict[str, int] = {}
        for _, each in self._all_criteria:
            lengths[each.behavior] = max(lengths.get(each.behavior, 1), each.min_lesson_length)
        self._rewards = {behavior: _EpisodeRewards(length) for behavior, length in lengths.items()}
        self._statistics = {
            (each.behavior, each.statistic): _GameStatistic(deque(maxlen=lengths[each.behavior]))
            for _, each in self._all_criteria
            if each.statistic is not None
        }
        self._measured.clear()

    def _is_met(
        self, name: str, criteria: CompletionCriteria, progress: Mapping[str, BehaviorProgress]
    ) -> bool:
        measured = self._measured[name] = self._measure(criteria, progress)
        if measured is None or len(self._rewards[criteria.behavior].rewards) < criteria.min_lesson_length:
            return False
        if criteria.signal_smoothing and criteria.measure in ("reward", "group_reward"):
            measured = self._smoothed[name] = _SMOOTHING * self._smoothed[name] + (1 - _SMOOTHING) * measured
        return measured > criteria.threshold

    def _measure(
        self, criteria: CompletionCriteria, progress: Mapping[str, BehaviorProgress]
    ) -> float | None:
        if (own := progress.get(criteria.behavior)) is None:
            return None
        if criteria.statistic is not None:
            return self._statistics[criteria.behavior, criteria.statistic].value
        return (self._rewards[criteria.behavior].means | own._asdict()).get(criteria.measure)

    def _lesson_name(self, name: str) -> str:
        return self._parameters[name].curriculum[self.numbers[name]].name
