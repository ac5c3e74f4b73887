"""Playing the strategies in turn, against the clock."""

import itertools
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from sparring.engines.advice import Engine
from sparring.engines.protocol import Env
from sparring.health.evidence import Evidence, note_mixed_groups
from sparring.health.reward_checks import ENDLESS
from sparring.steps import DECIDING, Actions, Report
from sparring.tools.doctor.strategies import RANDOM, Strategy, constant_strategies, single_strategies
from sparring.tools.doctor.trial import Trial

REWARD_PATIENCE = 1000  # decisions; it plays far more if the game is quick enough
_RANDOM_SHARE = 0.6  # of the time
_BETWEEN_COUNTS = 32  # exchanges
_MOST_REPLAYED = 3000  # exchanges


@dataclass
class Session:
    """All that was seen. The mappings are by behavior."""

    engine: Engine
    evidence: dict[str, Evidence] = field(default_factory=dict)
    trials: dict[str, dict[Strategy, Trial]] = field(default_factory=dict)
    checksums: list[int] = field(default_factory=list)  # of the first reports under random play


def play_strategies(env: Env, engine: Engine, first: Report, seed: int, deadline: float) -> Session:
    """Each strategy starts from a reset, and plays until it has shown enough or its share of the time is up."""
    session, rng = Session(engine), np.random.default_rng(seed)
    _play(env, first, RANDOM, rng, _share_of(deadline, _RANDOM_SHARE), session)
    constants = constant_strategies(list(env.behaviors.values()))
    for name, trials in session.trials.items():
        if trials[RANDOM].step_rewards.sum() < 0:  # Where living costs, look harder for a way out.
            constants += [each for each in single_strategies(env.behaviors[name]) if each not in constants]
    for index, strategy in enumerate(constants):
        if time.monotonic() < deadline:
            _play(env, env.reset(), strategy, rng, _share_of(deadline, 1 / (len(constants) - index)), session)
    return session


def replay(env: Env, seed: int, deadline: float) -> Iterator[int]:
    """The checksums of a new game's reports under random actions, which `seed` decides."""
    for report, _ in _exchanges(env, env.reset(), RANDOM, np.random.default_rng(seed), deadline):
        yield _checksum(report)


def _play(
    env: Env, first: Report, strategy: Strategy, rng: np.random.Generator, deadline: float, session: Session
) -> None:
    main, trials = strategy == RANDOM, dict[str, Trial]()
    enough: Callable[[Trial], bool] = _enough_at_random if main else _enough_of_a_constant
    for count, (report, actions) in enumerate(_exchanges(env, first, strategy, rng, deadline), 1):
        for game, trial in itertools.product(report.restarted, trials.values()):
            trial.roster.forget(game)
        for name, steps in report.steps.items():
            if name not in trials:
                new = Evidence(env.behaviors[name], session.engine, untrained=True, patience=REWARD_PATIENCE)
                trials[name] = Trial(session.evidence.setdefault(name, new), main=main)
                session.trials.setdefault(name, {})[strategy] = trials[name]
            trials[name].add(steps, actions[name])
        note_mixed_groups(report.steps, session.evidence)
        if main and count <= _MOST_REPLAYED:
            session.checksums.append(_checksum(report))
        if count % _BETWEEN_COUNTS == 0 and trials and all(map(enough, trials.values())):
            return


def _exchanges(
    env: Env, report: Report, strategy: Strategy, rng: np.random.Generator, deadline: float
) -> Iterator[tuple[Report, dict[str, Actions]]]:
    """Each report with its answer, until another as slow as the last would pass the deadline."""
    took = 0.0
    while True:
        actions = {
            name: strategy.act(env.behaviors[name], steps.masks[steps.ending == DECIDING], rng)
            for name, steps in report.steps.items()
        }
        yield report, actions
        if (now := time.monotonic()) + took >= deadline:
            return
        report = env.step({name: each for name, each in actions.items() if len(each.discrete)})
        took = time.monotonic() - now


def _enough_at_random(trial: Trial) -> bool:
    lives = trial.lives
    if not trial.seen.endings:
        return trial.seen.longest_episode > ENDLESS
    if trial.decisions >= 4000 and lives.size >= 50 and np.ptp(lives.returns) > 0:
        return True
    return trial.decisions >= 30_000 and (lives.size >= 10 or trial.roster.oldest_age() > ENDLESS)


def _enough_of_a_constant(trial: Trial) -> bool:
    wanted = 20 if trial.decisions < 2000 else 5
    return (trial.decisions >= 300 and trial.lives.size >= wanted) or trial.roster.oldest_age() > 1100


def _share_of(deadline: float, share: float) -> float:
    now = time.monotonic()
    return now + share * (deadline - now)


def _checksum(report: Report) -> int:
    total = 0
    for steps in report.steps.values():
        for column in (*steps.observations, steps.reward, steps.group_reward, steps.ending):
            total = zlib.crc32(column.tobytes(), total)
    return total
