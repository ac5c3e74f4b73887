"""Runs the checks during training, on a sample of what happens, and reports each finding once."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from sparring.algorithms.base import Metrics
from sparring.config.behavior import BehaviorSettings
from sparring.config.settings import RunSettings
from sparring.engines.base import Advice
from sparring.experience.roster import Episodes
from sparring.health.evidence import STRIDE, EpisodeStats, Evidence, has_several_teams, note_mixed_groups
from sparring.health.findings import FINDINGS_FILE, Finding, read_findings
from sparring.health.learning_checks import CollapseCheck, CriticCheck, ProgressCheck
from sparring.health.observation_checks import ENOUGH_ROWS, check_observations, not_finite
from sparring.health.reward_checks import check_episodes, check_missing_teams, check_teams, game_reward
from sparring.health.strength import StrengthCheck
from sparring.metrics.reporter import Reporter
from sparring.selfplay.opponents import FixedScore
from sparring.spec import BehaviorSpec
from sparring.steps import Report

logger = logging.getLogger(__name__)

_EARLY_REPORTS = 64  # all of these are sampled, and after them one in `STRIDE`
_LATE_STRIDE = 499  # once every check has enough records of each behavior
_REPORTS_AWAITED = (
    2048  # reports after which a team, group or statistic that has not come is taken to be missing
)
_DECISIONS_AWAITED = 16_000  # decisions, likewise for a reward
_FIRST_REVIEW = 2000  # decisions; each later review of the game comes after twice as many
_CHECKS = 100  # of learning in a run, at least
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 500, 10_000  # steps between them
# Healthy games have these notes too, so they are no warnings.
_COMMON = {
    "unused-inputs",
    "duplicate-inputs",
    "instant-episodes",
    "masked-branch",
    "flat-reward",
    "no-reward",
}
# Their fixes name keys that the auto preset chooses.
_ABOUT_LEARNING = {"entropy-collapse", "policy-collapse", "runaway-critic", "idle-critic", "gamma-too-low"}
_UNDER_AUTO = (
    "The auto preset chose these keys: change them in the run's configuration.yaml, and train on that."
)
# Once its cause has been named, each of these would only mislead.
_SYMPTOM_OF = {"entropy-collapse": "policy-collapse", "runaway-critic": "huge-observations"}


class Monitor:
    """Is told of every behavior, report, episode and step. Findings go to the log and to findings.jsonl.

    Args:
        advice: the words of the game's engine.
        check_lessons: given the behaviors, finds the lessons that cannot end.
    """

    def __init__(
        self,
        settings: RunSettings,
        advice: Advice,
        reporter: Reporter,
        check_lessons: Callable[[list[str]], Iterable[Finding]],
    ) -> None:
        self._settings, self._advice, self._check_lessons = settings, advice, check_lessons
        self._lesson_changed = False
        self._behaviors: dict[str, _BehaviorChecks] = {}
        self._evidence: dict[str, Evidence] = {}
        self._reports, self._stride = 0, STRIDE
        self._reported: set[tuple[str | None, str, str]] = set()
        self._stored = set(map(_identity, read_findings(reporter.folder)))  # before a resume
        self._file = reporter.open_log(reporter.folder / FINDINGS_FILE)

    def add_behavior(
        self,
        name: str,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        *,
        step: int,
        untrained: bool,
        workers: int,
    ) -> None:
        """Start checking a behavior. `workers` is how many other processes play it, and send sampled reports."""
        evidence = Evidence(spec, self._advice, untrained=untrained, patience=_DECISIONS_AWAITED)
        self._evidence[name] = evidence
        self._behaviors[name] = _BehaviorChecks(name, evidence, settings, step, max(workers, 1))
        if self._lesson_changed:
            self._behaviors[name].start_lesson()
        if workers:
            self._stride = 1

    def add_report(self, report: Report) -> None:
        """Take in a report. Only a sample of them is looked at."""
        self._reports += 1
        if self._reports <= _EARLY_REPORTS or self._reports % self._stride == 0:
            self._sample(report)
        if self._reports == _REPORTS_AWAITED:
            self._check_missing()
        for name in report.dropped.keys() & self._behaviors.keys() if report.dropped else ():
            finding = not_finite("The log names the agent and the value.", self._advice)
            self._report([finding], name, level=logging.DEBUG)  # The quarantine has warned.

    def add_episodes(
        self, name: str, episodes: Episodes, rating: float | None, scores: Mapping[str, FixedScore]
    ) -> None:
        """Take in episodes that have ended. Under self-play, it has an Elo and `scores` against fixed opponents."""
        self._behaviors[name].add_episodes(episodes, rating, scores)

    def advance(self, name: str, step: int, last_update: Metrics, *, training: bool) -> None:
        """Make the checks that are due at `step`. An update is new if it is another object than the last."""
        behavior = self._behaviors[name]
        if behavior.advance(step, last_update):
            rivals = has_several_teams(self._evidence.values())
            self._report(behavior.check(training=training, rivals=rivals), name)

    def start_lesson(self) -> None:
        """Note that some lesson has ended. Rewards of different lessons are never compared."""
        self._lesson_changed = True
        for behavior in self._behaviors.values():
            behavior.start_lesson()

    def finish(self) -> None:
        """Make the checks of teams and lessons that a short run has not reached."""
        for name, behavior in self._behaviors.items():
            self._report(check_teams(self._evidence[name], behavior.settings, name), name)
        if self._behaviors and self._reports < _REPORTS_AWAITED:
            self._check_missing()

    def _sample(self, report: Report) -> None:
        for name, steps in report.steps.items():
            self._evidence[name].add_steps(steps)
        note_mixed_groups(report.steps, self._evidence)
        if self._stride > 1:
            plenty = all(evidence.deciding_rows >= ENOUGH_ROWS for evidence in self._evidence.values())
            self._stride = _LATE_STRIDE if plenty and self._reports > _REPORTS_AWAITED else STRIDE

    def _check_missing(self) -> None:
        self._report(check_missing_teams(self._evidence, self._settings))
        self._report(self._check_lessons(list(self._behaviors)))

    def _report(self, findings: Iterable[Finding], name: str | None = None, level: int | None = None) -> None:
        for found in findings:
            behavior = name or found.behavior
            step = self._behaviors[behavior].step if behavior else 0
            finding = replace(found, behavior=behavior, step=step)
            if self._settings.preset == "auto" and finding.code in _ABOUT_LEARNING:
                finding = replace(finding, fix=f"{finding.fix} {_UNDER_AUTO}")
            explained = (behavior, _SYMPTOM_OF.get(finding.code), "fault") in self._reported
            if (identity := _identity(finding)) in self._reported or explained:
                continue
            self._reported.add(identity)
            common = finding.severity == "note" and finding.code in _COMMON
            about = f"{behavior}: " if behavior and behavior not in finding.summary.split() else ""
            usual = logging.INFO if common else logging.WARNING
            logger.log(level or usual, "%s%s", about, finding.describe())
            if identity not in self._stored:
                self._file.append(finding.json_line())


class _BehaviorChecks:
    """The checks of one behavior, and when they are due. `players` is how many processes play it."""

    def __init__(
        self, name: str, evidence: Evidence, settings: BehaviorSettings, step: int, players: int
    ) -> None:
        self._name, self._evidence, self.settings, self._players = name, evidence, settings, players
        self.step = self._first_step = step
        self._progress = ProgressCheck(settings, players) if evidence.untrained else None
        self._critic = CriticCheck(settings)
        self._collapse, self._lesson_is_new = CollapseCheck(settings, step), False
        self._ended: list[EpisodeStats] = []  # since the last check
        self._update: Metrics = {}
        self._rating: float | None = None
        self._scores: Mapping[str, FixedScore] = {}
        self._strength = StrengthCheck()
        self._interval = min(max(settings.max_steps // _CHECKS, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
        self._next_check, self._next_review = step + self._interval, _FIRST_REVIEW

    def add_episodes(
        self, episodes: Episodes, rating: float | None, scores: Mapping[str, FixedScore]
    ) -> None:
        self._evidence.add_episodes(episodes)
        self._ended.append(EpisodeStats.of(episodes))
        self._rating, self._scores = rating, scores
        if self._progress is not None:
            self._progress.add_episodes(episodes)

    def start_lesson(self) -> None:
        """Compare with nothing earlier: a new lesson may well pay less than the last."""
        self._progress, self._strength, self._lesson_is_new = None, StrengthCheck(), True

    def advance(self, step: int, update: Metrics) -> bool:
        """Take in the step and the latest update, and return whether `check` is due."""
        self.step = step
        if update is not self._update:  # Only some updates have a KL, so none is passed over.
            self._update = update
            self._critic.add_update(update)
            self._collapse.add_update(update, self._evidence, step)
        return step >= self._next_check

    def check(self, *, training: bool, rivals: bool) -> Iterator[Finding]:
        """Make the checks. With `rivals`, the reward is not judged: it falls whenever the other side improves."""
        self._next_check = self.step + self._interval
        if (decisions := self.step - self._first_step) >= self._next_review:
            self._next_review *= 2
            yield from self._review_game(decisions, training)
        ended, self._ended = EpisodeStats.join(self._ended), []
        if training:
            self._critic.add_episodes(ended)
            yield from self._critic.check(self._evidence, decisions)
            yield from self._check_collapse(ended, rivals)
            yield from self._check_progress(rivals)
            if self._rating is not None:
                yield from self._strength.check(self._rating, self._scores)

    def _review_game(self, decisions: int, training: bool) -> Iterator[Finding]:
        evidence = self._evidence
        # The mean length, while no episode has ended. Workers number their agents alike.
        length = decisions // (len(evidence.agents) * self._players) if evidence.agents else 0
        evidence.add_decisions(decisions - evidence.decisions, length)
        yield from check_teams(evidence, self.settings, self._name)
        if training:
            yield from check_observations(evidence, self.settings)
            yield from check_episodes(evidence, self.settings)

    def _check_collapse(self, ended: EpisodeStats, rivals: bool) -> Iterator[Finding]:
        extrinsic = game_reward(self.settings)
        if self._lesson_is_new:  # `ended` has episodes of both lessons.
            self._collapse, self._lesson_is_new = CollapseCheck(self.settings, self.step), False
        elif extrinsic is not None and extrinsic.strength > 0 and not rivals:
            self._collapse.add_episodes(ended, extrinsic.gamma)
            agents = self._evidence.largest_batch * self._players
            yield from self._collapse.check(self._evidence, self.step, agents)

    def _check_progress(self, rivals: bool) -> Iterator[Finding]:
        if self._progress is None:
            return
        self._progress.add_update(self._update)
        if self.settings.self_play is not None and self._rating is not None:
            gain = self._rating - self.settings.self_play.initial_elo
            yield from self._progress.check_rated(self._evidence, gain)
        elif not rivals:
            yield from self._progress.check(self._evidence, self.step)


def _identity(finding: Finding) -> tuple[str | None, str, str]:
    """What makes a finding new: a note that has grown into a fault is, as is each matter of the whole game."""
    return finding.behavior, finding.code, finding.severity if finding.behavior else finding.summary
