"""Finding a game that starts its agents afresh at a time limit, and does not say that their episodes have ended."""

from collections.abc import Iterator

import numpy as np

from sparring.engines.base import Advice
from sparring.health.findings import Finding
from sparring.tools.doctor.play import PlayedRows

_FEWEST_LIVES, _YOUNGEST = 5, 3
_JUMP, _USUAL_SHARE = 3, 0.8  # A jump is so many times the change that this share of the steps stays below.
_MOST_LIVES = 0.7


def check_silent_restarts(rows: PlayedRows, advice: Advice) -> Iterator[Finding]:
    """Find an age at which the observations of most agents jump. A limit in ticks may fall on either of two."""
    (steps,) = np.nonzero((rows.previous >= 0) & ~rows.ended)
    if not len(steps):
        return
    age, features = np.zeros(len(rows.previous), np.int64), np.nan_to_num(rows.features, posinf=0, neginf=0)
    for row in steps.tolist():
        age[row] = age[rows.previous[row]] + 1
    change = np.abs(features[steps] - features[rows.previous[steps]]).astype(np.float64)
    # In units of its own usual change, a value that moves smoothly shows a jump, and a flickering one does not.
    usual = np.quantile(change, _USUAL_SHARE, axis=0)
    size = np.log1p(change[:, usual > 0] / usual[usual > 0]).sum(axis=1)
    by_age = np.bincount(age[steps])
    jumps = np.bincount(
        age[steps],
        (change[:, usual > 0] > _JUMP * usual[usual > 0]).any(axis=1) & (size > np.quantile(size, 0.9)),
    )
    share = (jumps[:-1] + jumps[1:]) / np.maximum(by_age[:-1], 1) * (by_age[:-1] >= _FEWEST_LIVES)
    if len(share) > _YOUNGEST and share[at := _YOUNGEST + int(share[_YOUNGEST:].argmax())] >= _MOST_LIVES:
        yield Finding(
            "silent-restart",
            "note",
            "The game seems to restart agents without ending their episodes, so they learn that they teleport.",
            f"After about {at} decisions, the observations jumped in {min(share[at], 1):.0%} of {by_age[at]} episodes.",
            advice.report_restarts,
        )
