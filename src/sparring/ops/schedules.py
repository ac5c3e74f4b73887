"""Hyperparameters that change with the step."""

from typing import Literal

# Where ML-Agents' linear schedules end. Tuned configs depend on them, above all on epsilon's.
LEARNING_RATE_FLOOR = 1e-10
EPSILON_FLOOR = 0.1
BETA_FLOOR = 1e-5


def scheduled(
    schedule: Literal["linear", "constant"], initial: float, floor: float, progress: float
) -> float:
    """The value when `progress` (step / max_steps) of the run is over."""
    if schedule == "constant":
        return initial
    return floor + (initial - floor) * (1 - min(progress, 1.0))
