"""One trial of a sweep, over its seeds. It takes along all that pruning needs, so it can run on any machine."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sparring.engines.catalog import located
from sparring.errors import CheckpointError, ConfigError, GameError, SparringError
from sparring.metrics.console import PACKAGE_LOGGER
from sparring.tools.sweep.ledger import Outcome
from sparring.tools.sweep.plan import Plan
from sparring.tools.sweep.search import pruner
from sparring.tools.sweep.space import Value
from sparring.tools.sweep.trial import STAGES, Unfinished, run_trial

_SEED_STRIDE = 1000  # The copies of a game take the seeds that follow a training's own.


class Attempt(NamedTuple):
    plan: Plan
    number: int
    values: dict[str, Value]
    seed: int
    past: list[Outcome]  # the trials that had ended when it began
    minutes: float  # that it may take

    def at(self, place: int) -> "Attempt":
        """As one of several that run at once, elsewhere: with ports of its own, and whole paths."""
        settings = located(self.plan.settings, place)
        start = settings.checkpoint_settings
        start = start.model_copy(update={"results_dir": str(Path(start.results_dir).absolute())})
        return self._replace(
            plan=replace(self.plan, settings=settings.model_copy(update={"checkpoint_settings": start}))
        )


def carry_out(attempt: Attempt) -> Outcome:
    """The first seed is pruned stage by stage, and then the mean after each seed."""
    plan, deadline = attempt.plan, time.monotonic() + 60 * attempt.minutes
    outcome, worth_it = Outcome(number=attempt.number, values=attempt.values), pruner(attempt.past)

    def report(stage: int, score: float) -> bool:
        outcome.reports[stage] = score
        return worth_it(stage, score)

    for index in range(plan.seeds):
        if (minutes := (deadline - time.monotonic()) / 60) <= 0:
            raise Unfinished
        settings = plan.for_trial(attempt.values, f"trials/{attempt.number}-{index}", minutes)
        seed = (attempt.seed + _SEED_STRIDE * index) % 2**31
        try:
            with _quiet(logging.ERROR if attempt.values else logging.WARNING, settings.debug):
                score = run_trial(settings, plan.behavior, seed, (lambda *_: True) if index else report)
        except SparringError as error:
            # Other values will not mend the game, the disk, or the user's own settings.
            if isinstance(error, GameError | CheckpointError) or (
                isinstance(error, ConfigError) and not attempt.values
            ):
                raise
            return outcome.model_copy(update={"state": "failed", "error": str(error)})
        if score is not None:
            outcome.scores.append(score)
        if score is None or (not report(STAGES + index, outcome.score) and index + 1 < plan.seeds):
            return outcome.model_copy(update={"state": "pruned"})
    return outcome


@contextmanager
def _quiet(level: int, debug: bool) -> Iterator[None]:
    """The lines of hundreds of trainings would bury the sweep's own."""
    package = logging.getLogger(PACKAGE_LOGGER)
    before = package.level
    package.setLevel(before if debug else level)
    try:
        yield
    finally:
        package.setLevel(before)
