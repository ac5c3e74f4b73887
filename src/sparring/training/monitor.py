"""The checks during training. It looks at a sample of what happens, and says each thing once."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from sparring.algorithms.protocol import Metrics
from sparring.config.hyperparameters import A3CHyperparameters
from sparring.engines.advice import engine_of
from sparring.experience.roster import Episodes
from sparring.health.evidence import STRIDE, EpisodeStats, Evidence, note_mixed_groups
from sparring.health.findings import FILE_NAME, Finding, finding_line, read_findings
from sparring.health.learning_checks import CollapseCheck, CriticCheck, ProgressCheck
from sparring.health.observation_checks import ENOUGH_ROWS, check_observations, not_finite
from sparring.health.reward_checks import check_episodes, check_missing_teams, check_teams
from sparring.metrics.logfiles import LogFile, WriteGuard
from sparring.selfplay.league import League
from sparring.steps import Report
from sparring.training.curriculum import Lessons
from sparring.training.start import Run
from sparring.training.trainee import Trainee

logger = logging.getLogger(__name__)

_EARLY_REPORTS = 64  # all of these are looked at, and after them one in `STRIDE`
_LATE_STRIDE = 499  # once every check has enough records of each behavior
_PATIENCE = 2048  # reports after which a team, group or statistic that has not come is taken to be missing
_REWARD_PATIENCE = 16_000  # decisions, likewise for a reward
_FIRST_REVIEW = 2000  # decisions; each later review comes after twice as many
_LOOKS = 100  # at a run's progress, at least
_CLOSEST_LOOKS, _FURTHEST_LOOKS = 500, 10_000  # steps
# Healthy games have these notes too, so they are no warnings.
_COMMON = {
    "unused-inputs",
    "duplicate-inputs",
    "instant-episodes",
    "masked-branch",
    "flat-reward",
    "no-reward",
}
# Once its cause has been named, each of these would only mislead.
_SYMPTOM_OF = {"entropy-collapse": "policy-collapse", "runaway-critic": "huge-observations"}


class _Patient:
    """One behavior in this process."""

    def __init__(self, trainee: Trainee, run: Run, lessons: dict[str, int]) -> None:
        settings = trainee.settings
        untrained = trainee.step == 0 and run.source is None and settings.init_path is None
        self.trainee, self.first_step = trainee, trainee.step
        spec, engine = trainee.learner.policy.spec, engine_of(run.settings.env_settings.env_path)
        self.seen = Evidence(spec, engine, untrained=untrained, patience=_REWARD_PATIENCE)
        hyper = settings.hyperparameters
        self.workers = run.settings.workers
        if isinstance(hyper, A3CHyperparameters) and trainee.training:
            self.workers = hyper.workers
        self.progress = ProgressCheck(settings, max(self.workers, 1)) if untrained else None
        self.critic, self.collapse = CriticCheck(settings), CollapseCheck(settings, trainee.step)
        self.lessons = dict(lessons)  # those that `collapse` has seen
        self.ended: list[EpisodeStats] = []  # since the last look
        self.update: Metrics = {}  # the latest
        self.between_looks = min(max(settings.max_steps // _LOOKS, _CLOSEST_LOOKS), _FURTHEST_LOOKS)
        self.next_look, self.next_review = trainee.step + self.between_looks, _FIRST_REVIEW


class Monitor:
    """Tell it of every behavior, report, episode and step. Findings go to the log and to `folder`."""

    def __init__(self, run: Run, folder: Path, lessons: Lessons, league: League) -> None:
        self._run, self._lessons, self._league = run, lessons, league
        self._first_lessons = dict(lessons.numbers)
        self._patients: dict[str, _Patient] = {}
        self._evidence: dict[str, Evidence] = {}
        self._reports, self._stride = 0, STRIDE
        self._said: set[tuple[str | None, str, str]] = set()
        self._stored = set(map(_identity, read_findings(folder)))  # before a resume
        self.log = LogFile(folder / FILE_NAME, WriteGuard())

    def admit(self, trainee: Trainee) -> None:
        patient = self._patients[trainee.name] = _Patient(trainee, self._run, self._lessons.numbers)
        self._evidence[trainee.name] = patient.seen
        if patient.workers:  # They do the sampling.
            self._stride = 1

    def watch(self, report: Report) -> None:
        self._reports += 1
        if self._reports <= _EARLY_REPORTS or self._reports % self._stride == 0:
            self._look_at(report)
        if self._reports == _PATIENCE:
            self._name_what_is_missing()
        for name in report.dropped.keys() & self._patients.keys() if report.dropped else ():
            finding = not_finite("The log names the agent and the value.", self._evidence[name].advice)
            self._say([finding], name, level=logging.DEBUG)  # The quarantine has warned.

    def note_episodes(self, name: str, episodes: Episodes) -> None:
        patient = self._patients[name]
        patient.seen.add_episodes(episodes)
        patient.ended.append(EpisodeStats.of(episodes))
        if patient.progress is not None:
            patient.progress.add_episodes(episodes)

    def follow(self, trainee: Trainee) -> None:
        """Make the checks that are due at the behavior's step."""
        patient = self._patients[trainee.name]
        if trainee.last_update is not patient.update:  # Only some have a KL, so none is passed over.
            patient.update = trainee.last_update
            patient.critic.add_update(patient.update)
            patient.collapse.add_update(patient.update, patient.seen, trainee.step)
        if trainee.step < patient.next_look:
            return
        patient.next_look = trainee.step + patient.between_looks
        if (decisions := trainee.step - patient.first_step) >= patient.next_review:
            patient.next_review *= 2
            self._review(patient, decisions)
        ended, patient.ended = EpisodeStats.join(patient.ended), []
        if trainee.training:
            self._check_stability(patient, ended)
        # A new lesson is another game, for which there is no untrained score.
        if patient.progress is not None and trainee.training and self._lessons.numbers == self._first_lessons:
            self._check_progress(trainee, patient.progress, patient.seen)

    def conclude(self) -> None:
        """A short run has had no review yet."""
        for name, patient in self._patients.items():
            self._say(check_teams(patient.seen, patient.trainee.settings, name), name)
        if self._patients and self._reports < _PATIENCE:
            self._name_what_is_missing()

    def _look_at(self, report: Report) -> None:
        for name, steps in report.steps.items():
            self._evidence[name].add_steps(steps)
        note_mixed_groups(report.steps, self._evidence)
        if self._stride > 1:
            plenty = all(seen.deciding_rows >= ENOUGH_ROWS for seen in self._evidence.values())
            self._stride = _LATE_STRIDE if plenty and self._reports > _PATIENCE else STRIDE

    def _review(self, patient: _Patient, decisions: int) -> None:
        seen, name, settings = patient.seen, patient.trainee.name, patient.trainee.settings
        seen.decisions = decisions
        if seen.agents:  # The mean life, while none has ended. Workers number their agents alike.
            seen.longest_episode = decisions // (len(seen.agents) * max(patient.workers, 1))
        self._say(check_teams(seen, settings, name), name)
        if patient.trainee.training:
            self._say([*check_observations(seen, settings), *check_episodes(seen, settings)], name)

    def _check_stability(self, patient: _Patient, ended: EpisodeStats) -> None:
        trainee, seen = patient.trainee, patient.seen
        signal = trainee.settings.reward_signals.get("extrinsic")
        patient.critic.add_episodes(ended)
        self._say(patient.critic.check(seen, trainee.step - patient.first_step), trainee.name)
        if patient.lessons != self._lessons.numbers:  # A harder lesson may well pay less.
            patient.lessons = dict(self._lessons.numbers)
            patient.collapse = CollapseCheck(trainee.settings, trainee.step)
        elif signal is not None and signal.strength > 0 and not self._has_rivals():
            patient.collapse.add_episodes(ended, signal.gamma)
            agents = seen.largest_batch * max(patient.workers, 1)
            self._say(patient.collapse.check(seen, trainee.step, agents), trainee.name)

    def _has_rivals(self) -> bool:
        """With several teams, a reward falls whenever the other side improves."""
        return len({team for each in self._evidence.values() for team in each.teams}) > 1

    def _check_progress(self, trainee: Trainee, progress: ProgressCheck, seen: Evidence) -> None:
        progress.add_update(trainee.last_update)
        self_play, rating = trainee.settings.self_play, self._league.rating(trainee.name)
        if self_play is not None and rating is not None:
            self._say(progress.check_rated(seen, rating - self_play.initial_elo), trainee.name)
        elif not self._has_rivals():
            self._say(progress.check(seen, trainee.step), trainee.name)

    def _name_what_is_missing(self) -> None:
        self._say(check_missing_teams(self._evidence, self._run.settings))
        fix = "Use the game's spelling in completion_criteria."
        for text in self._lessons.unknown_names(list(self._patients)):
            summary, _, sent = text.partition(" So far")
            self._say([Finding("stuck-lesson", "fault", summary, f"So far{sent}", fix)])

    def _say(self, findings: Iterable[Finding], name: str | None = None, level: int | None = None) -> None:
        for found in findings:
            behavior = name or found.behavior
            step = self._patients[behavior].trainee.step if behavior else 0
            finding = replace(found, behavior=behavior, step=step)
            explained = (behavior, _SYMPTOM_OF.get(finding.code), "fault") in self._said
            if (identity := _identity(finding)) in self._said or explained:
                continue
            self._said.add(identity)
            common = finding.severity == "note" and finding.code in _COMMON
            about = f"{behavior}: " if behavior and behavior not in finding.summary.split() else ""
            usual = logging.INFO if common else logging.WARNING
            logger.log(level or usual, "%s%s", about, finding.describe())
            if identity not in self._stored:
                self.log.append(f"{finding_line(finding)}\n".encode())


def _identity(finding: Finding) -> tuple[str | None, str, str]:
    """A note that has grown into a fault is news. So is each matter of the whole game."""
    return finding.behavior, finding.code, finding.severity if finding.behavior else finding.summary
