"""The findings about actions that change nothing."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import islice

import numpy as np

from sparring.health.findings import Finding
from sparring.health.observation_checks import first_few
from sparring.tools.doctor import effects
from sparring.tools.doctor.play import Session
from sparring.tools.doctor.strategies import RANDOM

# Starts the game again with its first seed. Takes the seed of the actions, and gives the reports' checksums.
Replay = Callable[[int], Generator[int, None, None]]

_FEWEST_REPLAYED = 200  # exchanges
_PLAIN = 2  # Unless the other actions' effects are so strong, a like one could have been missed.


def check_actions(session: Session, seed: int, replay: Replay) -> Iterator[Finding]:
    rng, inert, engine = np.random.default_rng([seed, 1]), [], session.engine
    for name, trials in session.trials.items():
        if RANDOM not in trials or trials[RANDOM].decisions < effects.ENOUGH_DECISIONS:
            continue
        spec, rows = session.evidence[name].spec, trials[RANDOM].rows
        strengths = effects.effect_strengths(spec, rows, rng)
        acting = strengths > 1
        if not acting.any() and not effects.strategies_differ(trials):
            inert.append((name, rows))
        elif acting.any() and not acting.all() and np.median(strengths[acting]) > _PLAIN:
            labels = [f"continuous action {index}" for index in range(spec.continuous)]
            labels += [f"branch {index}" for index in range(len(spec.branches))]
            idle = first_few([label for label, acts in zip(labels, acting, strict=True) if not acts])
            evidence = f"In {len(rows.reward):,} records, nothing followed from {idle}."
            fix = f"They may matter only rarely. Otherwise use them in {engine.action_code}, or remove them."
            yield Finding("unused-actions", "note", "Some actions showed no effect.", evidence, fix, name)
    all_inert = len(inert) == len(session.trials)
    matter = _replay_differs(session.checksums, seed, replay) if inert and all_inert else None
    for name, rows in inert if not matter else ():
        evidence = (
            f"In {len(rows.reward):,} records, no observation, reward or ending followed from a random action "
            f"within {effects.LAGS} decisions."
        )
        if matter is False:
            evidence += " Started again with the same seed and other actions, the game went exactly the same."
        # Where another behavior moves the game, this one may matter only together with that.
        explained = effects.reward_follows_from_observations(rows) if all_inert else np.ptp(rows.reward) == 0
        fix = engine.apply_actions
        if matter is False or explained:
            yield Finding("actions-ignored", "fault", "The actions change nothing.", evidence, fix, name)
        else:
            summary = "The actions showed no effect, though the reward may depend on them in a hidden way."
            yield Finding("actions-ignored", "note", summary, evidence, fix, name)


def _replay_differs(original: list[int], seed: int, replay: Replay) -> bool | None:
    """Whether other actions make the game go otherwise. None if it does not repeat itself, or time is up."""
    same, differed = _agreement(original, replay(seed + 1))
    if not differed:
        return False if same >= min(_FEWEST_REPLAYED, len(original)) else None
    # The actions are the cause only if the first ones bring back the first course, to well past that point.
    wanted = original[: 2 * same + _FEWEST_REPLAYED]
    return True if _agreement(wanted, replay(seed))[0] == len(wanted) else None


def _agreement(original: list[int], again: Generator[int, None, None]) -> tuple[int, bool]:
    """For how many reports the two agree, and whether one that differs follows."""
    same = 0
    with closing(again):  # and with it the game
        for checksum in islice(again, len(original)):
            if checksum != original[same]:
                return same, True
            same += 1
    return same, False
