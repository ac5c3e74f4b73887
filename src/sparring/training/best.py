"""Finding a behavior's best weights, from the episodes that it plays while it learns.

Episodes are counted in consecutive *rounds*. The weights at the border of two rounds are judged on both, so half of
their episodes end before them and half after. Judged on the last episodes alone, weights that had just collapsed
would get the credit for what earlier ones earned.

The last weights cannot be judged so, and with long episodes neither can many before them. So at each save they take
the best's place, unless the latest episodes show that they are no better.
"""

import logging
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from sparring.checkpoints.archive import judged_checkpoint
from sparring.checkpoints.checkpoint import Checkpoint, read_checkpoint
from sparring.checkpoints.folder import RunFolder
from sparring.config.hyperparameters import A3CHyperparameters
from sparring.errors import CheckpointError
from sparring.experience.roster import Episodes
from sparring.files import current
from sparring.training.curriculum import Lessons
from sparring.training.latest import Latest, Recent
from sparring.training.trainee import Trainee

logger = logging.getLogger(__name__)

# A round lasts at least for an update, or for this long, so that short episodes cost few copies.
_MOST_STEPS_AWAITED = 1000
_LITTLE_LEARNING = 0.1  # as a share of all steps so far
_LUCK = 2  # standard errors that the highest of many means may owe to chance
_CLEAR_ELO_GAP = 40  # Between equals, a rating wanders about 10 from its mean.
_NEVER = 0


@dataclass(frozen=True)
class Verdict:
    """How a best model did. It is stored in that model's checkpoint."""

    reward: float  # an episode's mean, the group's reward included
    elo: float | None  # under self-play
    episodes: int
    improved_at: int  # the step at which this score was first reached
    conditions: dict[str, Any]  # Scores can be compared only where these are equal.
    error: float = 0.0  # the standard error of `reward`, if it was judged
    confirmed_at: int = _NEVER  # the last step at which the weights of the time were seen to be no better
    last: bool = False  # These are a save's last weights, and the figures those of the episodes before it.

    @property
    def score(self) -> float:
        return self.reward if self.elo is None else self.elo

    def describe(self) -> str:
        reward = f"mean reward {self.reward:.3f} over {self.episodes} episodes"
        reward = reward if self.episodes else "too few episodes for a mean"
        return reward if self.elo is None else f"Elo {self.elo:.1f}, and {reward}"


class Best(NamedTuple):
    checkpoint: Checkpoint  # of the policy alone
    verdict: Verdict


@dataclass
class _Round:
    began: int  # step
    episodes: int = 0
    reward: float = 0.0
    squares: float = 0.0


class _Candidate(NamedTuple):
    checkpoint: Checkpoint
    before: _Round


class Judge:
    """Holds one behavior's best weights in memory. Writing them is left to the next save."""

    def __init__(self, trainee: Trainee, lessons: Lessons, seed: int, folder: RunFolder) -> None:
        self._trainee, self._lessons, self._seed, self._folder = trainee, lessons, seed, folder
        # The best that was judged, and the last weights if they have its place.
        self.best, self._last = saved_best(folder, trainee.name)
        # A kill may have come between writing the checkpoint and its model.
        self.unsaved = self.chosen is not None
        self._fall: str | None = None  # the last weights' figures, if they are clearly worse
        self._agents = self._to_skip = 0
        self._begin()

    @property
    def chosen(self) -> Best | None:
        """What `best/` is to hold."""
        return self._last or self.best

    @property
    def set_aside(self) -> Checkpoint | None:
        """The best that was judged, while the last weights have its place."""
        return self.best.checkpoint if self.best and self._last else None

    @property
    def verdict(self) -> Verdict | None:
        """The best model's, if that was judged in this lesson and this game."""
        return self.best.verdict if self.best and self.best.verdict.conditions == self._conditions else None

    def start_lesson(self) -> None:
        """The episodes that are under way began in the last lesson, and count for nothing."""
        if (held := self.verdict) and held.elo is None and self._no_better(held, self._recent()):
            self._confirm(self._trainee.step)
        self._begin()

    def _begin(self) -> None:
        trainee, samplers = self._trainee, self._lessons.samplers()
        self._latest, self._began = Latest(trainee.settings.judged_episodes), trainee.step
        self._candidate: _Candidate | None = None
        self._round, self._to_skip = _Round(trainee.step), self._agents
        self._conditions = {
            "game": trainee.learner.policy.spec.describe(),
            "self_play": trainee.settings.self_play is not None,
            "lessons": dict(self._lessons.numbers),
            "parameters": {
                name: each.model_dump(mode="json", exclude={"seed"}) for name, each in samplers.items()
            },
        }

    def add(self, episodes: Episodes, elo: float | None) -> bool:
        """Returns whether some weights have been judged."""
        self._agents = max(self._agents, self._agents_in_play(episodes))
        if self._to_skip > 0:
            self._to_skip -= len(episodes.returns)
            return False
        rewards = (episodes.returns + episodes.group_returns).tolist()
        self._latest.add(self._trainee.step, rewards, episodes.lengths.tolist())
        self._round.episodes += len(rewards)
        self._round.reward += sum(rewards)
        self._round.squares += sum(reward * reward for reward in rewards)
        if not self._round_is_over():
            return False
        candidate, ended = self._candidate, self._round
        self._candidate = _Candidate(self._weights_now(), ended)
        self._round = _Round(self._trainee.step)
        if candidate is not None:
            self._judge(candidate.checkpoint, [candidate.before, ended], elo)
        return candidate is not None

    def weigh_last(self, elo: float | None, *, rivals_learn: bool) -> None:
        """At a save, choose between the best that was judged and the weights that are saved.

        A rating against other behaviors falls when they learn faster. If `rivals_learn`, it therefore shows nothing.
        """
        step, recent, held = self._trainee.step, self._recent(), self.verdict
        if self.chosen is None and self._latest.ended < self._trainee.settings.judged_episodes:
            return
        reward, episodes = (
            (math.nan, 0) if recent is None else (float(recent.rewards.mean()), len(recent.rewards))
        )
        improved_at = held.improved_at if held and not reward > held.reward else step
        last = Verdict(reward, elo, episodes, improved_at, self._conditions, last=True)
        if held is None:  # An earlier lesson's stays only while next to nothing has been learned in this one.
            worse, stays = False, step - self._began < 2 * self._least_round() and self._lately_confirmed()
        elif held.elo is not None and elo is not None:
            worse = stays = not rivals_learn and held.elo - elo > _CLEAR_ELO_GAP
        elif recent is None:
            worse, stays = False, self._lately_confirmed()
        else:
            worse, stays = self._worse(held, recent), self._no_better(held, recent)
        self._fall = last.describe() if worse else None
        self._last, self.unsaved = None, True
        if not stays:
            self._last = _best(self._weights_now(), last)
            self._confirm(_NEVER)
        elif held and recent:
            self._confirm(step)

    def conclude(self) -> None:
        """Log what the end of a run says."""
        name, needed = self._trainee.name, self._trainee.settings.judged_episodes
        if self.chosen is None:
            logger.info(
                "%s has no best model yet: judging one takes %d episodes or more. Use its last.", name, needed
            )
            return
        (checkpoint, verdict), best = self.chosen, self._folder.best
        path = current(best.model(name) if best.model(name).exists() else best.newest_checkpoint(name))
        line = f"The best model of {name} is {path}, from step {checkpoint.step}: {verdict.describe()}."
        if self._last:
            line += " It is also the last, and those figures are from the episodes that led up to it."
        elif not self.verdict:
            line += (
                " That was in an earlier lesson or game: too few episodes have ended since to judge another."
            )
        if self._last and self.best and (held := self.verdict) and not verdict.score >= held.score:
            aside = current(judged_checkpoint(self._folder, name))
            line += (
                f" They cannot tell it from {aside}, of step {self.best.checkpoint.step}: {held.describe()}."
            )
        logger.info("%s", line)
        if self._fall:
            logger.warning(
                "The last model of %s is clearly worse than its best: %s. Use the best.", name, self._fall
            )

    def _weights_now(self) -> Checkpoint:
        return policy_checkpoint(self._trainee, self._seed, self._lessons)

    def _recent(self) -> Recent | None:
        return self._latest.recent(self._trainee.step, self._agents)

    def _worse(self, held: Verdict, recent: Recent) -> bool:
        return not recent.outlasted and recent.clearly_below(held.reward, held.episodes, held.error)

    def _no_better(self, held: Verdict, recent: Recent | None) -> bool:
        """Episodes that are merely not better say so only if little has been learned since they began."""
        if recent is None or recent.outlasted:
            return False
        reward, fresh = recent.rewards.mean(), recent.lag <= _LITTLE_LEARNING * self._trainee.step
        earned = held.reward - _LUCK * held.error
        return self._worse(held, recent) or (fresh and (reward < earned or math.isclose(reward, held.reward)))

    def _lately_confirmed(self) -> bool:
        step = self._trainee.step
        return self.best is not None and 0 <= step - self.best.verdict.confirmed_at <= _LITTLE_LEARNING * step

    def _confirm(self, step: int) -> None:
        if self.best is not None:
            self.best = _best(self.best.checkpoint, replace(self.best.verdict, confirmed_at=step))

    def _agents_in_play(self, episodes: Episodes) -> int:
        """About how many. A3C's workers keep their rosters to themselves."""
        hyper = self._trainee.settings.hyperparameters
        if isinstance(hyper, A3CHyperparameters):
            return hyper.workers * len(episodes.steps)
        return self._trainee.source.agents

    def _round_is_over(self) -> bool:
        """With fewer episodes than agents, all of a round's might have been played mostly before it began."""
        enough = self._round.episodes >= max(self._trainee.settings.judged_episodes / 2, self._agents)
        return enough and self._trainee.step - self._round.began >= self._least_round()

    def _least_round(self) -> int:
        return min(self._trainee.settings.hyperparameters.buffer_size, _MOST_STEPS_AWAITED)

    def _judge(self, checkpoint: Checkpoint, rounds: list[_Round], elo: float | None) -> None:
        episodes, held = sum(each.episodes for each in rounds), self.verdict
        reward = sum(each.reward for each in rounds) / episodes
        variance = max(sum(each.squares for each in rounds) / episodes - reward * reward, 0.0)
        error = math.sqrt(variance / episodes)
        verdict = Verdict(reward, elo, episodes, checkpoint.step, self._conditions, error)
        if held is not None and verdict.score < held.score:
            return
        if held is not None and verdict.score == held.score:  # The later has had more practice.
            verdict = replace(verdict, improved_at=held.improved_at)
        self.best, self._last, self.unsaved = _best(checkpoint, verdict), None, True


def _best(checkpoint: Checkpoint, verdict: Verdict) -> Best:
    return Best(replace(checkpoint, verdict=asdict(verdict)), verdict)


def policy_checkpoint(trainee: Trainee, seed: int, lessons: Lessons) -> Checkpoint:
    """A copy of the policy as it is now, without what only learning needs."""
    policy, weights = trainee.policy, trainee.policy.copied_weights()
    name, settings, step = trainee.name, trainee.settings, trainee.step
    return Checkpoint(name, policy.spec, settings, step, seed, weights, {}, dict(lessons.numbers), {})


def saved_best(folder: RunFolder, name: str) -> tuple[Best | None, Best | None]:
    """The best that an earlier start of the run judged, and the last weights if they took its place."""
    shown = _read_best(folder.best.newest_checkpoint(name), name)
    if shown is not None and not shown.verdict.last:
        return shown, None
    return _read_best(judged_checkpoint(folder, name), name), shown


def _read_best(path: Path, name: str) -> Best | None:
    """The run can go on without it."""
    try:
        checkpoint = read_checkpoint(path) if path.exists() else None
    except CheckpointError as error:
        logger.warning("%s The search for the best model of %s starts afresh.", error, name)
        return None
    return Best(checkpoint, Verdict(**checkpoint.verdict)) if checkpoint and checkpoint.verdict else None
