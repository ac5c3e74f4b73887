"""One behavior's figures, gathered between two multiples of `summary_freq`."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from sparring.metrics.tally import Figure, Tally
from sparring.steps import Aggregation, Array

REWARD = "Environment/Cumulative Reward"
GROUP_REWARD = "Environment/Group Cumulative Reward"
ELO = "Self-play/ELO"
HELD_OUT_LOSS = "Imitation/Held-out Loss"
EPISODE_LENGTH = "Environment/Episode Length"

RECENT_EPISODES = 100


@dataclass(frozen=True)
class Summary:
    """What every log is told at a multiple of `summary_freq`."""

    behavior: str
    step: int
    wall_time: float  # Unix seconds
    steps_per_second: float
    training: bool
    figures: Mapping[str, Figure]  # by TensorBoard tag

    @property
    def episodes(self) -> int:
        """How many ended in the period."""
        return self.figures[REWARD].moments.count if REWARD in self.figures else 0


class BehaviorRecord:
    """How far a behavior is, and what it has reported since its last summary."""

    def __init__(self, name: str, *, step: int, max_steps: int, summary_freq: int) -> None:
        self.name = name
        self.step = step
        self.max_steps = max_steps
        self.training = True
        self.new_tally: Callable[[str, Aggregation], Tally] = lambda tag, aggregation: Tally(aggregation)
        self._summary_freq = summary_freq
        self._recent_returns: deque[float] = deque(maxlen=RECENT_EPISODES)
        self.start_period()

    @property
    def recent_reward(self) -> float | None:
        returns = self._recent_returns
        return sum(returns) / len(returns) if returns else None

    def add_episodes(self, returns: Array, lengths: Array, group_returns: Array | None) -> None:
        self._recent_returns.extend(returns[-RECENT_EPISODES:].tolist())
        self.tally(REWARD, Aggregation.HISTOGRAM).extend(returns)
        self.tally(EPISODE_LENGTH).extend(lengths - 1)  # ML-Agents leaves the first decision out.
        if group_returns is not None:
            self.tally(GROUP_REWARD, Aggregation.HISTOGRAM).extend(group_returns)

    def add_metrics(self, metrics: Mapping[str, float | Array]) -> None:
        for tag, value in metrics.items():
            if type(value) is float:  # SAC sends a dozen of these at every step.
                self.tally(tag).add(value)
            else:
                self.tally(tag).extend(np.asarray(value))

    def tally(self, tag: str, aggregation: Aggregation = Aggregation.AVERAGE) -> Tally:
        """The tag's tally. The first aggregation named in a period holds for that period."""
        if tag not in self._tallies:
            self._tallies[tag] = self.new_tally(tag, aggregation)
        return self._tallies[tag]

    def advance(self, step: int, training: bool) -> None:
        self.step, self.training = step, training

    def summary(self) -> Summary:
        """The period so far. Of several multiples of `summary_freq` crossed at once, the last one labels it."""
        return Summary(
            behavior=self.name,
            step=self.step - self.step % self._summary_freq,
            wall_time=time.time(),
            steps_per_second=(self.step - self._period_step) / max(perf_counter() - self._period_time, 1e-9),
            training=self.training,
            figures={tag: figure for tag, tally in self._tallies.items() if (figure := tally.figure())},
        )

    def start_period(self) -> None:
        self.next_summary = (self.step // self._summary_freq + 1) * self._summary_freq
        self._period_step = self.step
        self._period_time = perf_counter()
        self._tallies: dict[str, Tally] = {}
