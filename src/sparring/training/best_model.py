"""Finding a behavior's best weights, from the episodes that it plays while it learns.

Episodes are counted in consecutive *rounds*. The weights at the border of two rounds are scored on both, so half of
their episodes end before them and half after. Scored on the last episodes alone, weights that had just collapsed
would get the credit for what earlier ones earned.

The last weights cannot be scored so, and with long episodes neither can many before them. So at each save they take
the best's place, unless the latest episodes show that they are no better.
"""

import logging
import math
from collections import deque
from dataclasses import asdict, dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparring.checkpoints.archive import Archive, judged_checkpoint
from sparring.checkpoints.checkpoint import Checkpoint, read_checkpoint
from sparring.checkpoints.folder import RunFolder
from sparring.errors import CheckpointError
from sparring.experience.roster import Episodes
from sparring.files import current
from sparring.steps import Array
from sparring.training.behavior import BehaviorTrainer
from sparring.training.curriculum import Lessons

logger = logging.getLogger(__name__)

# A round lasts at least for an update, or for this long, so that short episodes cost few copies.
_MOST_STEPS_AWAITED = 1000
_LITTLE_LEARNING = 0.1  # as a share of all steps so far
_CHANCE_ERRORS = 2  # standard errors that the highest of many means may owe to chance
_CLEAR_ELO_GAP = 40  # Between equals, a rating wanders about 10 from its mean.
_FEWEST_EPISODES = 5  # from which a change can be seen
_STANDARD_ERRORS = 3  # by which two means must differ; a best model's is the highest of many
_LEAST_GAP = 0.01  # between two means, as a share of the reward
_NEVER = 0


@dataclass(frozen=True)
class Performance:
    """How a best model did. These fields are stored in its checkpoint."""

    reward: float  # an episode's mean, the group's reward included
    elo: float | None  # under self-play
    episodes: int
    improved_at: int  # the step at which this score was first reached
    conditions: dict[str, Any]  # Scores can be compared only where these are equal.
    error: float = 0.0  # the standard error of `reward`, if it was scored on two rounds
    confirmed_at: int = _NEVER  # the last step at which the weights of the time were seen to be no better
    last: bool = False  # These are a save's last weights, and the figures those of the episodes before it.

    @property
    def score(self) -> float:
        """The rating under self-play, and otherwise the reward."""
        return self.reward if self.elo is None else self.elo

    def describe(self) -> str:
        """The figures in words, for the log."""
        reward = f"mean reward {self.reward:.3f} over {self.episodes} episodes"
        reward = reward if self.episodes else "too few episodes for a mean"
        return reward if self.elo is None else f"Elo {self.elo:.1f}, and {reward}"


class _ScoredPolicy(NamedTuple):
    checkpoint: Checkpoint  # of the policy alone
    performance: Performance

    def stored(self) -> Checkpoint:
        """The checkpoint with the figures in it."""
        return replace(self.checkpoint, verdict=asdict(self.performance))


@dataclass
class _Round:
    began: int  # step
    episodes: int = 0
    reward: float = 0.0
    squares: float = 0.0


class _RecentEpisodes(NamedTuple):
    """The latest episodes, back to where the reward last changed."""

    rewards: Array  # [E]
    lag: float  # about how many steps ago the last few of them began
    outlasted: bool  # Those under way have grown longer than any of these, which therefore tell little.

    def clearly_below(self, best: Performance) -> bool:
        """Whether their mean reward is below the best's by more than noise explains."""
        variance = self.rewards.var()
        noise = math.sqrt(variance / len(self.rewards) + max(best.error**2, variance / best.episodes))
        gap = max(_STANDARD_ERRORS * noise, _LEAST_GAP * abs(best.reward))
        return not self.outlasted and bool(best.reward - self.rewards.mean() > gap)


class _EpisodeWindow:
    """The last `size` episodes: the step at which each ended, its reward and its length."""

    def __init__(self, size: int) -> None:
        self.ended = 0
        self._episodes: deque[tuple[int, float, int]] = deque(maxlen=max(size, _FEWEST_EPISODES))

    def add(self, step: int, rewards: list[float], lengths: list[int]) -> None:
        self.ended += len(rewards)
        self._episodes.extend(zip(repeat(step), rewards, lengths))

    def recent(self, step: int, agents: int) -> _RecentEpisodes | None:
        """The latest episodes. None until every agent has ended one: the first to end are the shortest."""
        if self.ended < max(agents, _FEWEST_EPISODES):
            return None
        ends, rewards, lengths = np.array(self._episodes)[::-1].T  # [E] each, the latest first
        size = _FEWEST_EPISODES
        while size < len(rewards) and not _means_differ(rewards[:size], rewards[size : 2 * size]):
            size *= 2
        ends, rewards, lengths = ends[:size], rewards[:size], lengths[:size]
        unfinished = step - ends[-1] - lengths[:-1].sum()  # steps since the first ended that are in none
        lag = step - ends[_FEWEST_EPISODES - 1] + agents * lengths.mean()
        return _RecentEpisodes(rewards, float(lag), bool(unfinished > agents * lengths.max()))


class BestModelTracker:
    """Holds one behavior's best weights in memory until `save`, and knows when they are good enough to stop."""

    def __init__(self, behavior: BehaviorTrainer, lessons: Lessons, seed: int, folder: RunFolder) -> None:
        self._behavior, self._lessons, self._seed, self._folder = behavior, lessons, seed, folder
        # The best of those that were scored on two rounds, and the last weights if they have its place.
        self._best, self._last = _read_saved(folder, behavior.name)
        self._unsaved = True  # A kill may have come between writing the checkpoint and its model.
        self._decline: str | None = None  # the last weights' figures, if they are clearly worse
        self._outlasted = False  # whether the episodes under way are longer than those of their figures
        self._least_round = min(behavior.settings.traits.buffer_steps or math.inf, _MOST_STEPS_AWAITED)
        self._agents = 0
        self._candidate: tuple[Checkpoint, _Round] | None = None  # weights, and the round before them
        self._round, self._episodes_to_skip = _Round(behavior.step), 0
        self._start_counting()

    def add_episodes(self, episodes: Episodes, elo: float | None, agents: int) -> bool:
        """Count episodes of about `agents` agents that play at once. Returns whether some weights were scored."""
        self._agents = max(self._agents, agents)
        if self._episodes_to_skip > 0:
            self._episodes_to_skip -= len(episodes.returns)
            return False
        step, rewards = self._behavior.step, (episodes.returns + episodes.group_returns).tolist()
        self._window.add(step, rewards, episodes.lengths.tolist())
        self._round.episodes += len(rewards)
        self._round.reward += sum(rewards)
        self._round.squares += sum(reward * reward for reward in rewards)
        if not self._round_is_over():
            return False
        candidate, ended = self._candidate, self._round
        self._candidate, self._round = (self._copy_policy(), ended), _Round(step)
        if candidate is not None:
            checkpoint, before = candidate
            self._score(checkpoint, [before, ended], elo)
        return candidate is not None

    def start_lesson(self) -> None:
        """Count afresh. The episodes that are under way began in the last lesson, and count for nothing."""
        if (best := self._comparable_best()) and best.elo is None and self._no_better(best, self._recent()):
            self._confirm(self._behavior.step)
        self._start_counting()

    def reason_to_stop(self) -> str | None:
        """Why the behavior has learned enough, if it has reached its `target_reward` or `plateau_steps`."""
        if (best := self._comparable_best()) is None:
            return None
        behavior, pending = self._behavior, self._lessons.pending_criteria()
        target, patience = behavior.settings.target_reward, behavior.settings.plateau_steps
        if target is not None and best.reward >= target and not pending:
            return f"its best mean reward, {best.reward:.3f}, has reached target_reward ({target:g})"
        # A lesson that waits for the clock or for another behavior will end, and bring more to learn.
        stuck = all(each.behavior == behavior.name and each.measure != "progress" for each in pending)
        if patience is not None and behavior.step - best.improved_at >= patience and stuck:
            return f"it has not improved since step {best.improved_at}, and plateau_steps is {patience}"
        return None

    def consider_last(self, elo: float | None, *, rivals_learn: bool) -> None:
        """At a checkpoint, choose between the best weights so far and those that it holds.

        A rating against other behaviors falls when they learn faster. If `rivals_learn`, it therefore shows nothing.
        """
        step, recent, best = self._behavior.step, self._recent(), self._comparable_best()
        if not (self._best or self._last) and self._window.ended < self._behavior.settings.judged_episodes:
            return
        reward, episodes = (
            (math.nan, 0) if recent is None else (float(recent.rewards.mean()), len(recent.rewards))
        )
        improved_at = best.improved_at if best and not reward > best.reward else step
        last = Performance(reward, elo, episodes, improved_at, self._conditions, last=True)
        clearly_worse, self._outlasted = False, recent is not None and recent.outlasted
        if best is None:  # An earlier lesson's stays only while next to nothing has been learned in this one.
            keep_best = step - self._began < 2 * self._least_round and self._lately_confirmed()
        elif best.elo is not None and elo is not None:
            clearly_worse = keep_best = not rivals_learn and best.elo - elo > _CLEAR_ELO_GAP
        elif recent is None:
            keep_best = self._lately_confirmed()
        else:
            clearly_worse, keep_best = recent.clearly_below(best), self._no_better(best, recent)
        self._decline = last.describe() if clearly_worse else None
        self._last, self._unsaved = None, True
        if not keep_best:
            self._last = _ScoredPolicy(self._copy_policy(), last)
            self._confirm(_NEVER)
        elif best and recent:
            self._confirm(step)

    def save(self, archive: Archive) -> None:
        """Write the best model, if it has changed. While the last weights have its place, it is kept beside them."""
        if self._unsaved and (chosen := self._last or self._best):
            archive.save_best(chosen.stored(), self._best.stored() if self._best and self._last else None)
            self._unsaved = False

    def log_result(self) -> None:
        """Say where the best model is and how it did, and warn if the last is clearly worse."""
        name, needed = self._behavior.name, self._behavior.settings.judged_episodes
        if (chosen := self._last or self._best) is None:
            logger.info(
                "%s has no best model yet: judging one takes %d episodes or more. Use its last.", name, needed
            )
            return
        (checkpoint, performance), folder, best = chosen, self._folder.best, self._comparable_best()
        path = current(folder.model(name) if folder.model(name).exists() else folder.newest_checkpoint(name))
        stale = self._last and self._outlasted and performance.elo is None
        figures = "its episodes have grown too long for a mean" if stale else performance.describe()
        line = f"The best model of {name} is {path}, from step {checkpoint.step}: {figures}."
        if self._last:
            lagging = "" if stale else ", and those figures are from the episodes that led up to it"
            line += f" It is also the last{lagging}. `sparring eval` scores it."
        elif not best:
            line += (
                " That was in an earlier lesson or game: too few episodes have ended since to judge another."
            )
        if self._last and self._best and best and not performance.score >= best.score:
            aside, step = current(judged_checkpoint(self._folder, name)), self._best.checkpoint.step
            line += f" It may be no better than {aside}, of step {step}: {best.describe()}."
        logger.info("%s", line)
        if self._decline:
            logger.warning(
                "The last model of %s is clearly worse than its best: %s. Use the best.", name, self._decline
            )

    def _start_counting(self) -> None:
        behavior, samplers = self._behavior, self._lessons.samplers()
        self._window, self._began = _EpisodeWindow(behavior.settings.judged_episodes), behavior.step
        self._round, self._episodes_to_skip = _Round(behavior.step), self._agents
        self._candidate = None
        self._conditions = {
            "game": behavior.policy.spec.describe(),
            "self_play": behavior.settings.self_play is not None,
            "lessons": dict(self._lessons.numbers),
            "parameters": {
                name: each.model_dump(mode="json", exclude={"seed"}) for name, each in samplers.items()
            },
        }

    def _comparable_best(self) -> Performance | None:
        """The best model's, if that was scored in this lesson and this game."""
        best = self._best
        return best.performance if best and best.performance.conditions == self._conditions else None

    def _copy_policy(self) -> Checkpoint:
        return policy_checkpoint(self._behavior, self._seed, self._lessons)

    def _recent(self) -> _RecentEpisodes | None:
        return self._window.recent(self._behavior.step, self._agents)

    def _no_better(self, best: Performance, recent: _RecentEpisodes | None) -> bool:
        """Whether the present weights are seen to be no better than the best. Stale episodes must be clearly worse."""
        if recent is None or recent.outlasted:
            return False
        reward, fresh = recent.rewards.mean(), recent.lag <= _LITTLE_LEARNING * self._behavior.step
        not_better = reward < best.reward - _CHANCE_ERRORS * best.error or math.isclose(reward, best.reward)
        return recent.clearly_below(best) or (fresh and not_better)

    def _lately_confirmed(self) -> bool:
        """Whether little has been learned since the weights were last seen to be no better than the best."""
        step, best = self._behavior.step, self._best
        return best is not None and 0 <= step - best.performance.confirmed_at <= _LITTLE_LEARNING * step

    def _confirm(self, step: int) -> None:
        if self._best is not None:
            self._best = self._best._replace(performance=replace(self._best.performance, confirmed_at=step))

    def _round_is_over(self) -> bool:
        """Whether the round has steps enough, and at least an episode for each agent, so that most began in it."""
        enough = self._round.episodes >= max(self._behavior.settings.judged_episodes / 2, self._agents)
        return enough and self._behavior.step - self._round.began >= self._least_round

    def _score(self, checkpoint: Checkpoint, rounds: list[_Round], elo: float | None) -> None:
        """Make the checkpoint the best, if its mean over these rounds, or its rating, is at least as high."""
        episodes, best = sum(each.episodes for each in rounds), self._comparable_best()
        reward = sum(each.reward for each in rounds) / episodes
        variance = max(sum(each.squares for each in rounds) / episodes - reward * reward, 0.0)
        error = math.sqrt(variance / episodes)
        performance = Performance(reward, elo, episodes, checkpoint.step, self._conditions, error)
        if best is not None and performance.score < best.score:
            return
        if best is not None and performance.score == best.score:  # The later has had more practice.
            performance = replace(performance, improved_at=best.improved_at)
        self._best, self._last, self._unsaved = _ScoredPolicy(checkpoint, performance), None, True


def policy_checkpoint(behavior: BehaviorTrainer, seed: int, lessons: Lessons) -> Checkpoint:
    """A copy of the behavior's policy, without what only learning needs."""
    policy, weights = behavior.policy, behavior.policy.copied_weights()
    name, settings, step = behavior.name, behavior.settings, behavior.step
    return Checkpoint(name, policy.spec, settings, step, seed, weights, {}, dict(lessons.numbers), {})


def _means_differ(later: Array, earlier: Array) -> bool:
    error = math.sqrt(later.var() / len(later) + earlier.var() / len(earlier))
    least_gap = max(_STANDARD_ERRORS * error, _LEAST_GAP * abs(later.mean()))
    return len(earlier) >= _FEWEST_EPISODES and abs(later.mean() - earlier.mean()) > least_gap


def _read_saved(folder: RunFolder, name: str) -> tuple[_ScoredPolicy | None, _ScoredPolicy | None]:
    """The best that an earlier start of the run scored, and the last weights if they took its place."""
    shown = _read_scored(folder.best.newest_checkpoint(name), name)
    if shown is not None and not shown.performance.last:
        return shown, None
    return _read_scored(judged_checkpoint(folder, name), name), shown


def _read_scored(path: Path, name: str) -> _ScoredPolicy | None:
    try:
        checkpoint = read_checkpoint(path) if path.exists() else None
    except CheckpointError as error:  # The run can go on without it.
        logger.warning("%s The search for the best model of %s starts afresh.", error, name)
        return None
    if checkpoint is None or not checkpoint.verdict:
        return None
    return _ScoredPolicy(checkpoint, Performance(**checkpoint.verdict))
