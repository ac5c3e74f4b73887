"""A sweep from start to end: its folder, its budget, and its trials."""

import logging
import math
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from sparring.checkpoints.folder import claim_folder, sole_use
from sparring.config.document import differences
from sparring.distributed.cluster.connect import connected
from sparring.errors import CheckpointError, ConfigError, SparringError
from sparring.files import write_atomically
from sparring.tools.sweep.attempt import Attempt
from sparring.tools.sweep.ledger import Ledger, Outcome
from sparring.tools.sweep.plan import Plan
from sparring.tools.sweep.search import Search
from sparring.tools.sweep.space import Value
from sparring.tools.sweep.trial import STAGES, Unfinished
from sparring.tools.sweep.venues import Here, OnRay, Venue

logger = logging.getLogger(__name__)

LEDGER, BEST = "sweep.json", "best.yaml"
_MOST_FAILURES_IN_A_ROW = 10


def run_sweep(plan: Plan, minutes: float, most_trials: int | None, start: Mapping[str, bool]) -> Path:
    """Search until either budget is spent, counting earlier starts, or until Ctrl-C. Returns the best config.

    `start` has the switches of `checkpoint_settings` that say what becomes of an earlier sweep in the folder.
    """
    asked = plan.settings.checkpoint_settings.model_copy(update=start)
    path = Path(asked.write_path, LEDGER)
    unused = _has_no_trials(path)  # As after a slip in --env. There is nothing to protect, or to go on with.
    found = unused or (asked.auto_resume and path.exists())
    asked = asked.model_copy(update={"resume": asked.resume or asked.load_model or found})
    with connected(plan.settings), sole_use(asked):
        folder = claim_folder(asked, LEDGER)[0].path
        sweep = _Sweep(plan, folder, _ledger(plan, path, asked.resume and not unused), minutes)
        try:
            venue: Venue = OnRay(plan.settings.workers) if plan.settings.workers else Here()
            with closing(venue), suppress(Unfinished, KeyboardInterrupt):
                sweep.search(most_trials, venue)
        finally:
            sweep.save()
        return sweep.conclude()


def _has_no_trials(path: Path) -> bool:
    with suppress(CheckpointError):
        return not Ledger.read(path).trials
    return False


def _ledger(plan: Plan, path: Path, resume: bool) -> Ledger:
    if not resume:
        return Ledger(plan=plan.describe(), seed=plan.settings.env_settings.real_seed())
    ledger = Ledger.read(path)
    # Through JSON, as the stored one has been.
    asked = Ledger(plan=plan.describe(), seed=0).model_dump(mode="json")["plan"]
    if changes := differences(ledger.plan, asked):
        raise ConfigError(
            f"The sweep in {path.parent} began with other settings: {'; '.join(changes)}. "
            "Repeat its config and flags with --resume, or choose another --run-id."
        )
    return ledger


class _Sweep:
    def __init__(self, plan: Plan, folder: Path, ledger: Ledger, minutes: float) -> None:
        self._plan, self._folder, self._ledger, self._minutes = plan, folder, ledger, minutes
        self._search = Search(plan.space, ledger.seed, ledger.trials)
        self._began = time.monotonic() - ledger.seconds

    def search(self, most_trials: int | None, venue: Venue) -> None:
        trials, failures, under_way = self._ledger.trials, 0, 0
        self.save()
        logger.info("Searching %s.", ", ".join(self._plan.space))
        left = max(self._minutes_left(), 0)
        logger.info("%s has %d trials so far, and %.1f minutes left.", self._folder, len(trials), left)
        while (missing := (most_trials or math.inf) - len(trials)) > 0:
            while under_way < min(venue.room, missing):
                venue.start(
                    Attempt(self._plan, *self._search.ask(), self._ledger.seed, trials, self._minutes_left())
                )
                under_way += 1
            outcome = venue.next_outcome(self._minutes_left())
            under_way -= 1
            self._record(outcome)
            failures = (failures + 1) * (outcome.state == "failed")
            if failures == _MOST_FAILURES_IN_A_ROW:
                raise SparringError(f"{failures} trials in a row have failed. The warnings above say why.")

    def save(self) -> None:
        self._ledger.seconds = time.monotonic() - self._began
        self._ledger.write(self._folder / LEDGER)
        if (best := self._ledger.best()) is not None:
            heading = f"# Trial {best.number} of a sweep: {_result(best)}.\n"
            write_atomically(self._folder / BEST, (heading + self._plan.config_text(best.values)).encode())

    def conclude(self) -> Path:
        trials, best = self._ledger.trials, self._ledger.best()
        if best is None:
            raise SparringError("No trial has finished. Give it more --minutes or fewer --steps.")
        counts = ", ".join(
            f"{count} {state}" for state, count in Counter(each.state for each in trials).items()
        )
        logger.info("%d trials in %.1f minutes: %s.", len(trials), self._ledger.seconds / 60, counts)
        own = next((_result(each) for each in trials if each.number == 0), "not finished")
        logger.info("Your own settings: %s.", own)
        logger.info("The best is trial %d: %s. %s.", best.number, _result(best), _listed(best.values))
        logger.info("Its settings are in %s.", self._folder / BEST)
        return self._folder / BEST

    def _record(self, outcome: Outcome) -> None:
        self._search.tell(outcome)
        self._ledger.trials.append(outcome)
        self.save()
        if outcome.error is not None:
            logger.warning("Trial %d: %s", outcome.number, outcome.error)
        logger.info("Trial %d: %s. %s.", outcome.number, _result(outcome), _listed(outcome.values))

    def _minutes_left(self) -> float:
        return self._minutes - (time.monotonic() - self._began) / 60


def _result(outcome: Outcome) -> str:
    if outcome.state == "complete":
        return f"score {outcome.score:.3f}, from seeds with {', '.join(f'{each:.3f}' for each in outcome.scores)}"
    if outcome.state == "failed":
        return "failed"
    stage, score = max(outcome.reports.items())
    when = f"seed {len(outcome.scores)}" if outcome.scores else f"{stage / STAGES:.0%} of its steps"
    return f"pruned after {when}, at {score:.3f}"


def _listed(values: Mapping[str, Value]) -> str:
    shown = {key: f"{value:.3g}" if isinstance(value, float) else value for key, value in values.items()}
    short = (f"{key.removeprefix('hyperparameters.')} {value}" for key, value in shown.items())
    return ", ".join(short) or "Your own settings"
