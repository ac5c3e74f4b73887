"""From a game to its diagnosis."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from sparring.config.behavior import BehaviorSettings
from sparring.config.parameters import lesson_samplers
from sparring.config.settings import RunSettings
from sparring.engines.advice import GYMNASIUM, engine_of
from sparring.engines.catalog import Factory, open_env
from sparring.engines.protocol import Env
from sparring.health.evidence import standard_error
from sparring.health.findings import Finding
from sparring.health.observation_checks import ENOUGH_ROWS, check_observations
from sparring.health.reward_checks import (
    FEWEST_EPISODES,
    can_judge_rewards,
    check_episodes,
    check_missing_teams,
    check_teams,
)
from sparring.tools.doctor.actions import check_actions
from sparring.tools.doctor.effects import ENOUGH_DECISIONS
from sparring.tools.doctor.first_rewards import check_first_rewards
from sparring.tools.doctor.incentives import check_incentives
from sparring.tools.doctor.play import Session, play_strategies, replay
from sparring.tools.doctor.starter import starting_config
from sparring.tools.doctor.strategies import RANDOM
from sparring.tools.doctor.trial import Trial

_PLAY_SHARE = 0.85  # of the time. The rest is for replays.
_LEAST_SHARE = 0.2  # that is played, however long the game took to start
_NO_SELF_PLAY = "teams-without-self-play"
# Each of these explains why actions change nothing, or why there is no reward.
_DEEPER_CAUSES = {"instant-episodes", "masked-branch"}
_SYMPTOMS = {"actions-ignored", "no-reward", "flat-reward", "constant-observations", "unused-inputs"}


@dataclass(frozen=True)
class Baseline:
    """How random play did. The means are None if no episode ended. Rewards include the group's."""

    mean_reward: float | None
    standard_error: float | None
    mean_length: float | None  # decisions
    episodes: int
    decisions: int


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]  # faults first
    baselines: dict[str, Baseline]  # by behavior
    config: str  # YAML to start training with
    seed: int

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "fault"]


def examine(
    settings: RunSettings, seconds: float, *, keep_settings: bool, factory: Factory | None = None
) -> Diagnosis:
    """Play for `seconds` at most, which include a player's start. `keep_settings` is as for `starting_config`."""
    seed, in_editor = settings.env_settings.real_seed(), not (settings.env_settings.env_path or factory)
    engine = GYMNASIUM if factory else engine_of(settings.env_settings.env_path)
    start = time.monotonic()
    with _game(settings, seed, factory) as env:
        first = env.reset()
        for name in first.steps:
            settings.for_behavior(name)  # A config that does not cover the game is refused at once.
        now = time.monotonic()
        launch = 0.0 if in_editor else now - start  # The wait for Play does not count.
        left = max(seconds - launch, _LEAST_SHARE * seconds)
        session = play_strategies(env, engine, first, seed, now + _PLAY_SHARE * left)

    def again(action_seed: int) -> Generator[int, None, None]:
        if not in_editor and time.monotonic() + launch < now + left:
            with _game(settings, seed, factory) as env:
                yield from replay(env, action_seed, now + left)

    findings = [*check_actions(session, seed, again), *check_missing_teams(session.evidence, settings)]
    for name, seen in session.evidence.items():
        own = settings.in_force(name, seen.spec)
        findings += [replace(each, behavior=name) for each in _check(name, session, own)]
    if (
        not keep_settings
    ):  # Nobody has left self_play out: this is only news of what the starting config adds.
        findings = [
            replace(each, severity="note") if each.code == _NO_SELF_PLAY else each for each in findings
        ]
    findings = sorted(_without_symptoms(findings), key=lambda finding: finding.severity != "fault")
    baselines = {name: _baseline(own[RANDOM]) for name, own in session.trials.items() if RANDOM in own}
    config = starting_config(settings, session.evidence, findings, keep_settings=keep_settings)
    return Diagnosis(findings, baselines, config, seed)


@contextmanager
def _game(settings: RunSettings, seed: int, factory: Factory | None) -> Iterator[Env]:
    """In its first lessons, where training would start."""
    with closing(open_env(settings, seed, None, factory)) as env:
        env.set_parameters(lesson_samplers(settings.environment_parameters, seed))
        yield env


def _check(name: str, session: Session, settings: BehaviorSettings) -> Iterator[Finding]:
    seen = session.evidence[name]
    yield from check_observations(seen, settings)
    yield from check_episodes(seen, settings)
    yield from check_first_rewards(session.trials[name])
    yield from check_teams(seen, settings, name)
    # Against an opponent that holds the same action, a score says nothing.
    rivals = len({team for each in session.evidence.values() for team in each.teams}) > 1
    if (extrinsic := settings.reward_signals.get("extrinsic")) and not rivals:
        yield from check_incentives(session.trials[name], extrinsic.gamma)
    yield from _too_little(name, session)


def _too_little(name: str, session: Session) -> Iterator[Finding]:
    seen, trials = session.evidence[name], session.trials[name]
    judged = {
        "the observations": seen.rows >= ENOUGH_ROWS,
        "the actions": RANDOM in trials and trials[RANDOM].decisions >= ENOUGH_DECISIONS,
        "the rewards": can_judge_rewards(seen),
        "the episodes": seen.episodes.size >= 2 * FEWEST_EPISODES
        or (can_judge_rewards(seen) and not seen.endings),
    }
    if unknown := [topic for topic, enough in judged.items() if not enough]:
        yield Finding(
            "too-little-seen",
            "note",
            f"Too little was seen to judge {', '.join(unknown)}.",
            f"There were {seen.decisions:,} decisions and {seen.endings:,} episodes in all.",
            f"Raise --seconds. {seen.advice.speed_up}",
        )


def _without_symptoms(findings: list[Finding]) -> list[Finding]:
    explained = {
        each.behavior for each in findings if each.severity == "fault" and each.code in _DEEPER_CAUSES
    }
    return [each for each in findings if not (each.behavior in explained and each.code in _SYMPTOMS)]


def _baseline(trial: Trial) -> Baseline:
    lives = trial.lives
    if not lives.size:
        return Baseline(None, None, None, 0, trial.decisions)
    error = standard_error(lives.returns) if lives.size > 1 else None
    reward, length = float(lives.returns.mean()), float(lives.lengths.mean())
    return Baseline(reward, error, length, lives.size, trial.decisions)
