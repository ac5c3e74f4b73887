"""Rewards that come too late for their episode, and so land on the next one's first decision.

A reward there is not a mistake in itself. After a reset or an ending, Unity's client acts with zeros until the next
decision, and is paid for that as for any action. So only what no such action would earn is reported.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from sparring.health.evidence import is_higher
from sparring.health.findings import Finding
from sparring.steps import Array
from sparring.tools.doctor.strategies import STILL, Strategy
from sparring.tools.doctor.trial import Trial

_LEEWAY = 1.5  # The zeros act a moment before the first action, when a reward may be somewhat larger.
_STANDARD_ERRORS = 4


def check_first_rewards(trials: Mapping[Strategy, Trial]) -> Iterator[Finding]:
    if STILL not in trials or not len(still := trials[STILL].second_rewards):
        return
    first = np.concatenate([trial.first_rewards for trial in trials.values()])
    second = np.concatenate([trial.second_rewards for trial in trials.values()])
    earned = np.concatenate([trial.earned_rewards for trial in trials.values()])
    gains, losses = (
        _unexplained(sign * first, sign * second, sign * still, sign * earned) for sign in (1, -1)
    )
    if len(late := first[gains | losses]):
        yield Finding(
            "first-decision-reward",
            "note",
            "A reward arrives with an episode's first decision. It follows no action, so it is not counted.",
            f"In {len(late):,} of {len(first):,} episodes it was more than an idle step explains, such as "
            f"{late[np.abs(late).argmax()]:.4g}.",
            trials[STILL].seen.advice.pay_in_time,
        )


def _unexplained(first: Array, second: Array, still: Array, earned: Array) -> Array:
    """[F] bool: the gains that are larger than any action's, or far commoner than after an episode's first action.

    Args:
        first: [F] the rewards on first decisions.
        second: what episodes' first actions earned.
        still: the same, when those were zeros.
        earned: what any action earned.
    """
    found = first > _LEEWAY * earned.max(initial=0)
    gains = first[first > 0]
    for size in np.quantile(gains, [0, 0.5, 0.9, 0.99], method="lower") if len(gains) else ():
        large, usual, idle = first >= size, _LEEWAY * second >= size, _LEEWAY * still >= size
        if large.mean() > 2 * max(usual.mean(), idle.mean()) and is_higher(large, usual, _STANDARD_ERRORS):
            found |= large
    return np.asarray(found)
