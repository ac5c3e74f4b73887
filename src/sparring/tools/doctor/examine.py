"""Playing a game, running the checks on it, and putting their findings into words or JSON."""

import json
import textwrap
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from sparring.config.behavior import BehaviorSettings
from sparring.config.games import engine_of
from sparring.config.parameters import lesson_samplers
from sparring.config.settings import RunSettings
from sparring.engines.base import Engine, Env, is_remote
from sparring.engines.catalog import open_env
from sparring.health.evidence import has_several_teams, standard_error
from sparring.health.findings import Finding
from sparring.health.observation_checks import ENOUGH_ROWS, check_observations
from sparring.health.reward_checks import (
    FEWEST_EPISODES,
    can_judge_rewards,
    check_episodes,
    check_missing_teams,
    check_teams,
    known_discount,
)
from sparring.tools.doctor.checks import (
    ENOUGH_DECISIONS,
    check_actions,
    check_first_rewards,
    check_incentives,
)
from sparring.tools.doctor.pace import Pace
from sparring.tools.doctor.play import RANDOM, BlindTrial, Playthrough, rerun
from sparring.tools.doctor.restarts import check_silent_restarts
from sparring.tools.doctor.starter import starting_config
from sparring.training import auto

_JSON_VERSION = 1
_WIDTH = 100  # of the text
_PLAY_SHARE = 0.85  # of the time. The rest is for playing it again.
_LEAST_SHARE = 0.2  # that is played, however long the game took to start
_NO_SELF_PLAY, _NO_POCA = "teams-without-self-play", "groups-without-poca"
# Each of these explains why actions change nothing, or why there is no reward.
_DEEPER_CAUSES = {"instant-episodes", "masked-branch"}
_SYMPTOMS = {"actions-ignored", "no-reward", "flat-reward", "constant-observations", "unused-inputs"}


@dataclass(frozen=True)
class RandomPlayScore:
    """How random play did. The means are None if no episode ended. Rewards include the group's."""

    mean_reward: float | None
    standard_error: float | None
    mean_length: float | None  # decisions
    episodes: int
    decisions: int

    def describe(self) -> str:
        if self.mean_reward is None:
            return f"no score after {self.decisions:,} decisions"
        error = "" if self.standard_error is None else f" (standard error {self.standard_error:.2g})"
        episodes = f"{self.episodes:,} episodes of {self.mean_length:.1f} decisions"
        return f"mean reward {self.mean_reward:.4g}{error} over {episodes}"


@dataclass(frozen=True)
class Diagnosis:
    """What the doctor found."""

    findings: list[Finding]  # faults first
    baselines: dict[str, RandomPlayScore]  # by behavior
    pace: Pace
    config: str  # YAML to start training with
    seed: int

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "fault"]

    def as_json(self, config_path: Path | None) -> str:
        """The output of `--json`. `config_path` is where the starting config was written."""
        findings = [
            {key: value for key, value in asdict(each).items() if key != "step"} for each in self.findings
        ]
        return json.dumps(
            {
                "version": _JSON_VERSION,
                "seed": self.seed,
                "faults": len(self.faults),
                "findings": findings,
                "random": {name: asdict(baseline) for name, baseline in self.baselines.items()},
                "step_ms": self.pace.step_ms,
                "compute_ms": self.pace.compute_ms,
                "config": config_path and str(config_path),
            }
        )

    def lines(self, config_path: Path | None) -> Iterator[str]:
        """The output for a person."""
        for finding in self.findings:
            about = f", {finding.behavior}" if finding.behavior else ""
            heading = f"{finding.severity.upper()} ({finding.code}{about}): {finding.summary}"
            yield from textwrap.wrap(heading, _WIDTH, subsequent_indent="  ")
            for label, text in (("  Evidence: ", finding.evidence), ("  Fix:      ", finding.fix)):
                yield from textwrap.wrap(
                    text, _WIDTH, initial_indent=label, subsequent_indent=" " * len(label)
                )
            yield ""
        for name, baseline in self.baselines.items():
            yield f"Random play, {name}: {baseline.describe()}."
        yield self.pace.describe()
        faults = len(self.faults)
        yield f"Faults: {faults}. Notes: {len(self.findings) - faults}. The seed was {self.seed}."
        if config_path is not None:
            yield f"A config to start with is in {config_path}. Pass it to sparring train."


def examine(
    settings: RunSettings, seconds: float, *, keep_settings: bool, engine: Engine | None = None
) -> Diagnosis:
    """Diagnose a game within `seconds`, which include its start.

    Args:
        keep_settings: whether the user chose the settings, so that the starting config only mends them.
        engine: the game. None means the one that the settings name.
    """
    engine = engine or engine_of(settings.env_settings.env_path)
    seed, keep_settings = settings.env_settings.real_seed(), keep_settings or engine.has_tailored_config
    start = time.monotonic()
    with _open_game(settings, seed, engine) as env:
        first = env.reset()
        for name in first.steps:
            settings.for_behavior(name)  # A config that does not cover the game is refused at once.
        now = time.monotonic()
        launch = 0.0 if engine.started_by_hand else now - start  # The wait for a person does not count.
        left = max(seconds - launch, _LEAST_SHARE * seconds)
        playthrough = Playthrough(engine.advice, seed)
        playthrough.play(env, first, now + _PLAY_SHARE * left)
        usual = max((auto.usual_compute_ms(each.spec) for each in playthrough.evidence.values()), default=0.0)
        pace = Pace(1000 * playthrough.waited / max(playthrough.decisions, 1), is_remote(env), usual)

    def again(action_seed: int) -> Generator[int, None, None]:
        if not engine.started_by_hand and time.monotonic() + launch < now + left:
            with _open_game(settings, seed, engine) as env:
                yield from rerun(env, action_seed, now + left)

    findings = [
        *check_actions(playthrough, seed, again),
        *check_missing_teams(playthrough.evidence, settings),
    ]
    if settings.preset == "auto" and settings.compute_ms is None:
        settings = settings.model_copy(update={"compute_ms": pace.compute_ms})
    chosen = {
        name: auto.choose(settings, name, evidence.spec, seen=auto.FirstReport()).settings
        for name, evidence in playthrough.evidence.items()
        if settings.preset == "auto"
    }
    for name, evidence in playthrough.evidence.items():
        own = settings.in_force(name, evidence.spec, chosen.get(name))
        findings += [replace(each, behavior=name) for each in _check_behavior(name, playthrough, own)]
    # Without a config nobody has left self_play out, and the finding is only news of what the starter adds.
    mild = set() if keep_settings else {_NO_SELF_PLAY}
    if chosen and not settings.distributed:  # The auto preset turns to POCA by itself.
        mild.add(_NO_POCA)
    findings = [replace(each, severity="note") if each.code in mild else each for each in findings]
    findings = sorted(_without_symptoms(findings), key=lambda finding: finding.severity != "fault")
    baselines = {
        name: _random_play_score(own[RANDOM]) for name, own in playthrough.trials.items() if RANDOM in own
    }
    config = starting_config(settings, playthrough.evidence, findings, chosen, keep_settings=keep_settings)
    return Diagnosis(findings, baselines, pace, config, seed)


@contextmanager
def _open_game(settings: RunSettings, seed: int, engine: Engine) -> Iterator[Env]:
    """Open the game in its first lessons, where training would start."""
    with closing(open_env(settings, seed, None, engine)) as env:
        env.set_parameters(lesson_samplers(settings.environment_parameters, seed))
        yield env


def _check_behavior(name: str, playthrough: Playthrough, settings: BehaviorSettings) -> Iterator[Finding]:
    evidence = playthrough.evidence[name]
    yield from check_observations(evidence, settings)
    yield from check_episodes(evidence, settings)
    yield from check_first_rewards(playthrough.trials[name])
    if (random := playthrough.trials[name].get(RANDOM)) is not None and random.decisions:
        yield from check_silent_restarts(random.rows, evidence.advice)
    yield from check_teams(evidence, settings, name)
    # Against an opponent that holds the same action, a score says nothing.
    rivals = has_several_teams(playthrough.evidence.values())
    if (gamma := known_discount(settings)) is not None and not rivals:
        yield from check_incentives(playthrough.trials[name], gamma)
    yield from _check_coverage(name, playthrough)


def _check_coverage(name: str, playthrough: Playthrough) -> Iterator[Finding]:
    evidence, trials = playthrough.evidence[name], playthrough.trials[name]
    judged = {
        "the observations": evidence.rows >= ENOUGH_ROWS,
        "the actions": RANDOM in trials and trials[RANDOM].decisions >= ENOUGH_DECISIONS,
        "the rewards": can_judge_rewards(evidence),
        "the episodes": evidence.episodes.size >= 2 * FEWEST_EPISODES
        or (can_judge_rewards(evidence) and not evidence.endings),
    }
    if unknown := [topic for topic, enough in judged.items() if not enough]:
        yield Finding(
            "too-little-seen",
            "note",
            f"Too little was seen to judge {', '.join(unknown)}.",
            f"There were {evidence.decisions:,} decisions and {evidence.endings:,} episodes in all.",
            f"Raise --seconds. {evidence.advice.speed_up}",
        )


def _without_symptoms(findings: list[Finding]) -> list[Finding]:
    explained = {
        each.behavior for each in findings if each.severity == "fault" and each.code in _DEEPER_CAUSES
    }
    return [each for each in findings if not (each.behavior in explained and each.code in _SYMPTOMS)]


def _random_play_score(trial: BlindTrial) -> RandomPlayScore:
    episodes = trial.episodes
    if not episodes.size:
        return RandomPlayScore(None, None, None, 0, trial.decisions)
    error = standard_error(episodes.returns) if episodes.size > 1 else None
    reward, length = float(episodes.returns.mean()), float(episodes.lengths.mean())
    return RandomPlayScore(reward, error, length, episodes.size, trial.decisions)
