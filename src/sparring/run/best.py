"""Finding a behavior's best weights, from the episodes that it plays while it learns.

Episodes are counted in consecutive *rounds*. The weights at the border of two rounds are judged on both, so half of
their episodes end before them and half after. Judged on the last episodes alone, weights that had just collapsed
would get the credit for what earlier ones earned.
"""

import logging
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from sparring.config.hyperparameters import A3CHyperparameters
from sparring.errors import CheckpointError
from sparring.experience.roster import Episodes
from sparring.run.checkpoint import Checkpoint, read_checkpoint
from sparring.run.curriculum import Lessons
from sparring.run.folder import RunFolder
from sparring.run.trainee import Trainee

logger = logging.getLogger(__name__)

# A round lasts at least for an update, or for this long, so that short episodes cost few copies.
_MOST_STEPS_AWAITED = 1000
_LEAST_LAST_SHARE = 0.1  # of `judged_episodes`, that must follow the last weights to be judged


@dataclass(frozen=True)
class Verdict:
    """How a best model did. It is stored in that model's checkpoint."""

    reward: float  # an episode's mean, the group's reward included
    elo: float | None  # under self-play
    episodes: int
    improved_at: int  # the step at which this score was first reached
    conditions: dict[str, Any]  # Scores can be compared only where these are equal.

    @property
    def score(self) -> float:
        return self.reward if self.elo is None else self.elo

    def describe(self) -> str:
        reward = f"mean reward {self.reward:.3f} over {self.episodes} episodes"
        return reward if self.elo is None else f"Elo {self.elo:.1f}, and {reward}"


class Best(NamedTuple):
    checkpoint: Checkpoint  # of the policy alone
    verdict: Verdict


@dataclass
class _Round:
    began: int  # step
    episodes: int = 0
    reward: float = 0.0


class _Candidate(NamedTuple):
    checkpoint: Checkpoint
    before: _Round


class Judge:
    """Holds one behavior's best weights in memory. Writing them is left to the next save."""

    def __init__(self, trainee: Trainee, lessons: Lessons, seed: int, best: Best | None) -> None:
        self._trainee, self._lessons, self._seed = trainee, lessons, seed
        self.best = best
        # A kill may have come between writing the checkpoint and its model.
        self.unsaved = best is not None
        self._agents = self._to_skip = 0
        self.start_lesson()

    @property
    def verdict(self) -> Verdict | None:
        """The best model's, if that was judged in this lesson and this game."""
        return self.best.verdict if self.best and self.best.verdict.conditions == self._conditions else None

    def start_lesson(self) -> None:
        """The episodes that are under way began in the last lesson, and count for nothing."""
        trainee, samplers = self._trainee, self._lessons.samplers()
        self._candidate: _Candidate | None = None
        self._earlier = _Round(0)  # the round before the candidate's first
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
        self._round.episodes += len(episodes.returns)
        self._round.reward += sum(episodes.returns.tolist()) + sum(episodes.group_returns.tolist())
        if not self._round_is_over():
            return False
        candidate, ended = self._candidate, self._round
        self._candidate = _Candidate(policy_checkpoint(self._trainee, self._seed, self._lessons), ended)
        self._round = _Round(self._trainee.step)
        if candidate is not None:
            self._judge(candidate.checkpoint, [candidate.before, ended], elo)
        self._earlier = _Round(0) if candidate is None else candidate.before
        return candidate is not None

    def judge_last(self, elo: float | None) -> None:
        """At the end, with long episodes, the weights that still wait for their second round may be much the best.

        The round before their first makes up the number of episodes. It can only understate weights that improved.
        """
        candidate, needed = self._candidate, self._trainee.settings.judged_episodes
        if candidate is not None and self._round.episodes >= max(needed * _LEAST_LAST_SHARE, self._agents):
            rounds = [self._earlier, candidate.before, self._round]
            if sum(each.episodes for each in rounds) >= needed:
                self._candidate = None
                self._judge(candidate.checkpoint, rounds, elo)

    def conclusion(self, folder: RunFolder) -> str:
        """What the end of a run says."""
        name, needed = self._trainee.name, self._trainee.settings.judged_episodes
        if self.best is None:
            return f"{name} has no best model yet: judging one takes {needed} episodes or more. Use its last."
        checkpoint, verdict = self.best
        model = folder.best.model(name)
        path = model if model.exists() else folder.best.newest_checkpoint(name)
        line = f"The best model of {name} is {path}, from step {checkpoint.step}: {verdict.describe()}."
        stale = " That was in an earlier lesson or game: too few episodes have ended since to judge another."
        return line if self.verdict else line + stale

    def _agents_in_play(self, episodes: Episodes) -> int:
        """About how many. A3C's workers keep their rosters to themselves."""
        hyper = self._trainee.settings.hyperparameters
        if isinstance(hyper, A3CHyperparameters):
            return hyper.workers * len(episodes.steps)
        return self._trainee.source.agents

    def _round_is_over(self) -> bool:
        """With fewer episodes than agents, all of a round's might have been played mostly before it began."""
        settings = self._trainee.settings
        steps = min(settings.hyperparameters.buffer_size, _MOST_STEPS_AWAITED)
        enough = self._round.episodes >= max(settings.judged_episodes / 2, self._agents)
        return enough and self._trainee.step - self._round.began >= steps

    def _judge(self, checkpoint: Checkpoint, rounds: list[_Round], elo: float | None) -> None:
        episodes, held = sum(each.episodes for each in rounds), self.verdict
        reward = sum(each.reward for each in rounds) / episodes
        verdict = Verdict(reward, elo, episodes, checkpoint.step, self._conditions)
        if held is not None and verdict.score < held.score:
            return
        if held is not None and verdict.score == held.score:  # The later has had more practice.
            verdict = replace(verdict, improved_at=held.improved_at)
        self.best, self.unsaved = Best(replace(checkpoint, verdict=asdict(verdict)), verdict), True


def policy_checkpoint(trainee: Trainee, seed: int, lessons: Lessons) -> Checkpoint:
    """A copy of the policy as it is now, without what only learning needs."""
    policy, weights = trainee.policy, trainee.policy.copied_weights()
    name, settings, step = trainee.name, trainee.settings, trainee.step
    return Checkpoint(name, policy.spec, settings, step, seed, weights, {}, dict(lessons.numbers), {})


def saved_best(folder: RunFolder, name: str) -> Best | None:
    """The best that an earlier start of the run found. The run can go on without it."""
    path = folder.best.newest_checkpoint(name)
    try:
        checkpoint = read_checkpoint(path) if path.exists() else None
    except CheckpointError as error:
        logger.warning("%s The search for the best model of %s starts afresh.", error, name)
        return None
    return Best(checkpoint, Verdict(**checkpoint.verdict)) if checkpoint and checkpoint.verdict else None
