"""A sweep from start to end: its folder, its budget, and one trial after another."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from sparring.config.document import differences
from sparring.errors import CheckpointError, ConfigError, GameError, SparringError
from sparring.insight.sweep.ledger import Ledger, Outcome
from sparring.insight.sweep.plan import Plan
from sparring.insight.sweep.search import Search
from sparring.insight.sweep.space import Value
from sparring.insight.sweep.trial import STAGES, Unfinished, run_trial
from sparring.run.files import write_atomically
from sparring.run.folder import claim_folder, sole_use
from sparring.run.reporting.console import PACKAGE_LOGGER

logger = logging.getLogger(__name__)

LEDGER, BEST = "sweep.json", "best.yaml"
_MOST_FAILURES_IN_A_ROW = 10
_SEED_STRIDE = 1000  # The copies of a game take the seeds that follow a training's own.


def run_sweep(plan: Plan, minutes: float, most_trials: int | None, start: Mapping[str, bool]) -> Path:
    """Search until either budget is spent, counting earlier starts, or until Ctrl-C. Returns the best config.

    `start` has the switches of `checkpoint_settings` that say what becomes of an earlier sweep in the folder.
    """
    asked = plan.settings.checkpoint_settings.model_copy(update=start)
    path = Path(asked.write_path, LEDGER)
    unused = _has_no_trials(path)  # As after a slip in --env. There is nothing to protect, or to go on with.
    found = unused or (asked.auto_resume and path.exists())
    asked = asked.model_copy(update={"resume": asked.resume or asked.load_model or found})
    with sole_use(asked):
        folder = claim_folder(asked)[0].path
        sweep = _Sweep(plan, folder, _ledger(plan, path, asked.resume and not unused), minutes)
        try:
            with suppress(Unfinished, KeyboardInterrupt):
                sweep.search(most_trials)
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

    def search(self, most_trials: int | None) -> None:
        trials, failures = self._ledger.trials, 0
        self.save()
        logger.info("Searching %s.", ", ".join(self._plan.space))
        left = max(self._minutes_left(), 0)
        logger.info("%s has %d trials so far, and %.1f minutes left.", self._folder, len(trials), left)
        while most_trials is None or len(trials) < most_trials:
            number, values = self._search.ask()
            outcome = self._try(number, values)
            self._search.tell(number, outcome)
            trials.append(outcome)
            self.save()
            logger.info("Trial %d: %s. %s.", number, _result(outcome), _listed(values))
            failures = (failures + 1) * (outcome.state == "failed")
            if failures == _MOST_FAILURES_IN_A_ROW:
                raise SparringError(f"{failures} trials in a row have failed. The warnings above say why.")

    def save(self) -> None:
        self._ledger.seconds = time.monotonic() - self._began
        self._ledger.write(self._folder / LEDGER)
        if (number := self._ledger.best()) is not None:
            best = self._ledger.trials[number]
            heading = f"# Trial {number} of a sweep: {_result(best)}.\n"
            write_atomically(self._folder / BEST, (heading + self._plan.config_text(best.values)).encode())

    def conclude(self) -> Path:
        trials, number = self._ledger.trials, self._ledger.best()
        if number is None:
            raise SparringError("No trial has finished. Give it more --minutes or fewer --steps.")
        states, best = Counter(each.state for each in trials), trials[number]
        counts = ", ".join(f"{count} {state}" for state, count in states.items())
        logger.info("%d trials in %.1f minutes: %s.", len(trials), self._ledger.seconds / 60, counts)
        logger.info("Your own settings: %s.", _result(trials[0]))
        logger.info("The best is trial %d: %s. %s.", number, _result(best), _listed(best.values))
        logger.info("Its settings are in %s.", self._folder / BEST)
        return self._folder / BEST

    def _try(self, number: int, values: dict[str, Value]) -> Outcome:
        outcome = Outcome(values=values)
        try:
            while outcome.state == "complete" and len(outcome.scores) < self._plan.seeds:
                self._train(number, outcome)
        except SparringError as error:
            # Other values will not mend the game, the disk, or the user's own settings.
            hopeless = (GameError, CheckpointError) if values else (GameError, CheckpointError, ConfigError)
            if isinstance(error, hopeless):
                raise
            logger.warning("Trial %d: %s", number, error)
            outcome.state = "failed"
        return outcome

    def _train(self, number: int, outcome: Outcome) -> None:
        """Add the next seed. The first is pruned stage by stage, and then the mean after each seed."""
        index = len(outcome.scores)

        def report(stage: int, score: float) -> bool:
            outcome.reports[stage] = score
            return self._search.report(number, stage, score)

        if (left := self._minutes_left()) <= 0:
            raise Unfinished
        settings = self._plan.for_trial(outcome.values, f"trials/{number}-{index}", left)
        seed = (self._ledger.seed + _SEED_STRIDE * index) % 2**31
        with _quiet(logging.ERROR if number else logging.WARNING, settings.debug):
            score = run_trial(settings, self._plan.behavior, seed, (lambda *_: True) if index else report)
        if score is not None:
            outcome.scores.append(score)
        if score is None or (not report(STAGES + index, outcome.score) and index + 1 < self._plan.seeds):
            outcome.state = "pruned"

    def _minutes_left(self) -> float:
        return self._minutes - (time.monotonic() - self._began) / 60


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
