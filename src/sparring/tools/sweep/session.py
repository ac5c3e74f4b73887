"""A sweep from start to end: its folder, its budget, and where its trials run."""

import logging
import math
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import chdir, closing, nullcontext, suppress
from pathlib import Path
from typing import Any

from sparring.checkpoints.folder import claim_folder, sole_use
from sparring.config.document import differences
from sparring.config.load import load_settings
from sparring.distributed.ray_cluster import connected
from sparring.engines.catalog import as_engine
from sparring.errors import CheckpointError, ConfigError, GameError, SparringError
from sparring.files import write_atomically
from sparring.tools.sweep.plan import SettingValue, SweepPlan
from sparring.tools.sweep.search import Search, SweepRecord, TrialResult
from sparring.tools.sweep.trial import STAGES, TrialCutShort, TrialRequest, run_trial
from sparring.training.configure import completed_settings

logger = logging.getLogger(__name__)

RECORD, BEST = "sweep.json", "best.yaml"
_MOST_FAILURES_IN_A_ROW = 10


def sweep(
    config: Path | None,
    overrides: dict[str, Any],
    *,
    behavior: str | None,
    space: Path | None,
    seeds: int,
    steps: int | None,
    minutes: float,
    trials: int | None,
) -> Path:
    """Do what `sparring sweep` asks, and return the path of the best config. `overrides` are the run's flags."""
    typed = dict(overrides.get("checkpoint_settings", {}))
    # These are about the sweep's folder. A config's own are meant for training, as is its run_id.
    start = {key: bool(typed.pop(key, False)) for key in ("resume", "load_model", "auto_resume", "force")}
    overrides = overrides | {"checkpoint_settings": {"run_id": "sweep"} | typed | dict.fromkeys(start, False)}
    defaults = (
        None if config else as_engine(overrides.get("env_settings", {}).get("env_path")).default_config()
    )
    settings = completed_settings(config, defaults, overrides, preset="default")
    plan = SweepPlan.of(settings, behavior, space, seeds, steps)
    if (
        config and not start["force"]
    ):  # A stored sweep may have laid a partial config over ML-Agents' defaults.
        with suppress(SparringError):
            record = SweepRecord.read(Path(settings.checkpoint_settings.write_path, RECORD))
            if _changes(record, plan):
                plain = SweepPlan.of(load_settings(config, overrides), behavior, space, seeds, steps)
                plan = plan if _changes(record, plain) else plain
    return _search(plan, minutes, trials, start)


def _search(plan: SweepPlan, minutes: float, most_trials: int | None, start: Mapping[str, bool]) -> Path:
    """Search until either budget is spent, counting earlier starts, or until Ctrl-C. Returns the best config.

    `start` has the switches of `checkpoint_settings` that say what becomes of an earlier sweep in the folder.
    """
    asked = plan.settings.checkpoint_settings.model_copy(update=start)
    path = Path(asked.write_path, RECORD)
    unused = _has_no_trials(path)  # As after a slip in --env. There is nothing to protect, or to go on with.
    found = unused or (asked.auto_resume and path.exists())
    asked = asked.model_copy(update={"resume": asked.resume or asked.load_model or found})
    with connected(plan.settings), sole_use(asked):
        folder = claim_folder(asked, RECORD)[0].path
        session = _Sweep(plan, folder, _open_record(plan, path, asked.resume and not unused), minutes)
        try:
            runner = _RayRunner(plan.settings.workers) if plan.settings.workers else _LocalRunner()
            with closing(runner), suppress(TrialCutShort, KeyboardInterrupt):
                session.search(most_trials, runner)
        finally:
            session.save()
        return session.conclude()


def _has_no_trials(path: Path) -> bool:
    with suppress(CheckpointError):
        return not SweepRecord.read(path).trials
    return False


def _changes(record: SweepRecord, plan: SweepPlan) -> list[str]:
    # Through JSON, as the stored one has been.
    return differences(record.plan, SweepRecord(plan=plan.describe(), seed=0).model_dump(mode="json")["plan"])


def _open_record(plan: SweepPlan, path: Path, resume: bool) -> SweepRecord:
    if not resume:
        return SweepRecord(plan=plan.describe(), seed=plan.settings.env_settings.real_seed())
    record = SweepRecord.read(path)
    if changes := _changes(record, plan):
        raise ConfigError(
            f"The sweep in {path.parent} began with other settings: {'; '.join(changes)}. "
            "Repeat its config and flags with --resume, or choose another --run-id."
        )
    return record


class _Sweep:
    """Asks for trials, has them run, and saves the record and the best config after each."""

    def __init__(self, plan: SweepPlan, folder: Path, record: SweepRecord, minutes: float) -> None:
        self._plan, self._folder, self._record, self._minutes = plan, folder, record, minutes
        self._search = Search(plan.space, record.seed, record.trials)
        self._began = time.monotonic() - record.seconds

    def search(self, most_trials: int | None, runner: "_LocalRunner | _RayRunner") -> None:
        """Run trials until there are `most_trials`. Raises `TrialCutShort` when the time is up."""
        trials, failures, under_way = self._record.trials, 0, 0
        self.save()
        logger.info("Searching %s.", ", ".join(self._plan.space))
        left = max(self._minutes_left(), 0)
        logger.info("%s has %d trials so far, and %.1f minutes left.", self._folder, len(trials), left)
        while (missing := (most_trials or math.inf) - len(trials)) > 0:
            while under_way < min(runner.capacity, missing):
                number, values = self._search.ask()
                seed, minutes = self._record.seed, self._minutes_left()
                runner.start(TrialRequest(self._plan, number, values, seed, trials, minutes))
                under_way += 1
            result = runner.next_result(self._minutes_left())
            under_way -= 1
            self._add(result)
            failures = (failures + 1) * (result.state == "failed")
            if failures == _MOST_FAILURES_IN_A_ROW:
                raise SparringError(f"{failures} trials in a row have failed. The warnings above say why.")

    def save(self) -> None:
        self._record.seconds = time.monotonic() - self._began
        self._record.write(self._folder / RECORD)
        if (best := self._record.best()) is not None:
            heading = f"# Trial {best.number} of a sweep: {_describe(best)}.\n"
            write_atomically(self._folder / BEST, (heading + self._plan.config_text(best.values)).encode())

    def conclude(self) -> Path:
        """Log the outcome, and return the path of the best config."""
        trials, best = self._record.trials, self._record.best()
        if best is None:
            raise SparringError("No trial has finished. Give it more --minutes or fewer --steps.")
        counts = ", ".join(
            f"{count} {state}" for state, count in Counter(each.state for each in trials).items()
        )
        logger.info("%d trials in %.1f minutes: %s.", len(trials), self._record.seconds / 60, counts)
        own = next((_describe(each) for each in trials if each.number == 0), "not finished")
        logger.info("Your own settings: %s.", own)
        logger.info("The best is trial %d: %s. %s.", best.number, _describe(best), _listed(best.values))
        logger.info("Its settings are in %s.", self._folder / BEST)
        return self._folder / BEST

    def _add(self, result: TrialResult) -> None:
        self._search.tell(result)
        self._record.trials.append(result)
        self.save()
        if result.error is not None:
            logger.warning("Trial %d: %s", result.number, result.error)
        logger.info("Trial %d: %s. %s.", result.number, _describe(result), _listed(result.values))

    def _minutes_left(self) -> float:
        return self._minutes - (time.monotonic() - self._began) / 60


def _describe(result: TrialResult) -> str:
    if result.state == "complete":
        return (
            f"score {result.score:.3f}, from seeds with {', '.join(f'{each:.3f}' for each in result.scores)}"
        )
    if result.state == "failed":
        return "failed"
    stage, score = max(result.reports.items())
    when = f"seed {len(result.scores)}" if result.scores else f"{stage / STAGES:.0%} of its steps"
    return f"pruned after {when}, at {score:.3f}"


def _listed(values: Mapping[str, SettingValue]) -> str:
    shown = {key: f"{value:.3g}" if isinstance(value, float) else value for key, value in values.items()}
    short = (f"{key.removeprefix('hyperparameters.')} {value}" for key, value in shown.items())
    return ", ".join(short) or "Your own settings"


class _LocalRunner:
    """Runs one trial at a time, in this process."""

    capacity = 1

    def start(self, request: TrialRequest) -> None:
        self._request = request

    def next_result(self, minutes: float) -> TrialResult:
        return run_trial(self._request)

    def close(self) -> None:
        """No trial is under way between two calls."""


class _RayRunner:
    """Runs trials side by side, as Ray tasks. Ray starts one again if its node dies."""

    def __init__(self, capacity: int) -> None:
        import ray

        self.capacity, self._ray = capacity, ray
        self._task = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(_run_trial_in)
        self._places: dict[Any, int] = {}  # of the calls under way

    def start(self, request: TrialRequest) -> None:
        place = min(set(range(self.capacity)) - set(self._places.values()))
        self._places[self._task.remote(str(Path.cwd()), request.at(place))] = place

    def next_result(self, minutes: float) -> TrialResult:
        """Wait for any trial that has been started. Raises `TrialCutShort` if the time is up first."""
        ready, _ = self._ray.wait(list(self._places), timeout=max(60 * minutes, 0))
        if not ready:
            raise TrialCutShort
        del self._places[ready[0]]
        try:
            return self._ray.get(ready[0])
        except self._ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), SparringError | TrialCutShort):
                raise cause from None
            raise GameError(
                f"Ray could not run a trial: {str(error).strip().splitlines()[-1]}\n"
                "Every node needs this Sparring with its sweep extra, and your game and modules at the same paths."
            ) from error

    def close(self) -> None:
        """Give up the trials that are under way."""
        for call in self._places:
            self._ray.cancel(call, force=True)


def _run_trial_in(folder: str, request: TrialRequest) -> TrialResult:
    """Run a trial in the sweep's `folder`, where a config's relative paths start, and not in the node's."""
    with chdir(folder) if Path(folder).is_dir() else nullcontext():
        return run_trial(request)
