"""What a sweep has found, and what it tries next. Optuna's studies live in memory, rebuilt from sweep.json."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState
from pydantic import BaseModel, ValidationError

from sparring.errors import CheckpointError
from sparring.files import write_atomically
from sparring.tools.sweep.plan import Range, SettingValue, Space

_RANDOM_TRIALS = 8  # before the sampler follows the scores
_UNPRUNED_TRIALS = 3
_FIRST_PRUNED_STAGE = 3


class TrialResult(BaseModel):
    """What one trial came to."""

    number: int
    values: dict[str, SettingValue]  # none for the user's own settings
    state: Literal["complete", "pruned", "failed"] = "complete"
    scores: list[float] = []  # of each seed that finished
    reports: dict[int, float] = {}  # what pruning has seen, by stage
    error: str | None = None  # why it failed

    @property
    def score(self) -> float:
        """The mean over its seeds."""
        return sum(self.scores) / len(self.scores)


class SweepRecord(BaseModel):
    """The content of sweep.json. It is replaced whole after each trial, so a kill cannot tear it."""

    version: Literal[1] = 1
    plan: dict[str, Any]
    seed: int
    seconds: float = 0.0  # of the budget, over all starts
    trials: list[TrialResult] = []  # in the order in which they ended

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            raise CheckpointError(f"{path.parent} holds no sweep to resume. Check --run-id.") from None
        except ValidationError as error:
            raise CheckpointError(
                f"{path} is damaged, or a later Sparring wrote it. Upgrade, or start afresh with --force."
            ) from error

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1).encode())

    def best(self) -> TrialResult | None:
        """The best complete trial. Of equals, the one that learned sooner."""

        def merit(trial: TrialResult) -> tuple[float, float]:
            return round(trial.score, 6), sum(trial.reports.values()) / max(len(trial.reports), 1)

        return max((trial for trial in self.trials if trial.state == "complete"), key=merit, default=None)


class Search:
    """Proposes values to try. Several trials may be asked for before any has been told."""

    def __init__(self, space: Space, seed: int, past: Sequence[TrialResult]) -> None:
        self._distributions = {key: _distribution(each) for key, each in space.items()}
        # With the same seed, a resumed sweep would draw its first trials again.
        self._study = _study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed + len(past))
        )
        self._study.add_trials(_as_optuna_trial(result, self._distributions) for result in past)
        self._open: dict[int, optuna.Trial] = {}
        self._next_number = max((result.number for result in past), default=0) + 1
        self._has_own = any(result.number == 0 for result in past)

    def ask(self) -> tuple[int, dict[str, SettingValue]]:
        """A trial's number and values. Number 0 is the user's own settings, and has none."""
        number = self._next_number if self._has_own else 0
        self._next_number, self._has_own = self._next_number + bool(number), True
        self._open[number] = self._study.ask(self._distributions if number else {})
        return number, self._open[number].params

    def tell(self, result: TrialResult) -> None:
        """Record the result of a trial that was asked for."""
        trial = self._open.pop(result.number)
        for stage, score in result.reports.items():
            trial.report(score, stage)
        self._study.tell(trial, *_value_and_state(result))


def pruner(past: Sequence[TrialResult]) -> Callable[[int, float], bool]:
    """Make a function that takes a new trial's stages and scores, and answers whether to go on with it."""
    study = _study(pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _FIRST_PRUNED_STAGE))
    study.add_trials(_as_optuna_trial(result, {}) for result in past)
    trial = study.ask()

    def is_promising(stage: int, score: float) -> bool:
        trial.report(score, stage)
        return not trial.should_prune()

    return is_promising


def _study(**parts: Any) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(direction="maximize", **parts)


def _as_optuna_trial(
    result: TrialResult, distributions: dict[str, BaseDistribution]
) -> optuna.trial.FrozenTrial:
    value, state = _value_and_state(result)
    keys = [key for key in result.values if key in distributions]
    return optuna.trial.create_trial(
        state=state,
        value=value,
        params={key: result.values[key] for key in keys},
        distributions={key: distributions[key] for key in keys},
        intermediate_values=result.reports,
    )


def _value_and_state(result: TrialResult) -> tuple[float | None, TrialState]:
    """The result in Optuna's terms. A failure counts as pruned, or the sampler would try its values again."""
    return (result.score, TrialState.COMPLETE) if result.state == "complete" else (None, TrialState.PRUNED)


def _distribution(searched: Range | list[SettingValue]) -> BaseDistribution:
    if isinstance(searched, list):
        return CategoricalDistribution(searched)
    if isinstance(searched.low, int):
        return IntDistribution(searched.low, int(searched.high), log=searched.log)
    return FloatDistribution(searched.low, searched.high, log=searched.log)
