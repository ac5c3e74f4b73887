"""Optuna, behind `ask`, `tell` and `pruner`. Its studies live in memory, and are rebuilt from the ledger."""

from collections.abc import Callable, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from sparring.tools.sweep.ledger import Outcome
from sparring.tools.sweep.space import Range, Space, Value

_RANDOM_TRIALS = 8  # before the sampler follows the scores
_UNPRUNED_TRIALS = 3
_FIRST_PRUNED_STAGE = 3


class Search:
    """Several trials may be asked for before any has been told."""

    def __init__(self, space: Space, seed: int, past: Sequence[Outcome]) -> None:
        self._distributions = {key: _distribution(each) for key, each in space.items()}
        # With the same seed, a resumed sweep would draw its first trials again.
        self._study = _study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed + len(past))
        )
        self._study.add_trials(_frozen(outcome, self._distributions) for outcome in past)
        self._open: dict[int, optuna.Trial] = {}
        self._next_number = max((outcome.number for outcome in past), default=0) + 1
        self._has_own = any(outcome.number == 0 for outcome in past)

    def ask(self) -> tuple[int, dict[str, Value]]:
        """A trial's number and values. Number 0 is the user's own settings, and has none."""
        number = self._next_number if self._has_own else 0
        self._next_number, self._has_own = self._next_number + bool(number), True
        self._open[number] = self._study.ask(self._distributions if number else {})
        return number, self._open[number].params

    def tell(self, outcome: Outcome) -> None:
        trial = self._open.pop(outcome.number)
        for stage, score in outcome.reports.items():
            trial.report(score, stage)
        self._study.tell(trial, *_verdict(outcome))


def pruner(past: Sequence[Outcome]) -> Callable[[int, float], bool]:
    """For one new trial: takes its stages and scores, and answers whether it is worth going on with."""
    study = _study(pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _FIRST_PRUNED_STAGE))
    study.add_trials(_frozen(outcome, {}) for outcome in past)
    trial = study.ask()

    def worth_it(stage: int, score: float) -> bool:
        trial.report(score, stage)
        return not trial.should_prune()

    return worth_it


def _study(**parts: Any) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(direction="maximize", **parts)


def _frozen(outcome: Outcome, distributions: dict[str, BaseDistribution]) -> optuna.trial.FrozenTrial:
    value, state = _verdict(outcome)
    keys = [key for key in outcome.values if key in distributions]
    return optuna.trial.create_trial(
        state=state,
        value=value,
        params={key: outcome.values[key] for key in keys},
        distributions={key: distributions[key] for key in keys},
        intermediate_values=outcome.reports,
    )


def _verdict(outcome: Outcome) -> tuple[float | None, TrialState]:
    """A failure counts as pruned. The sampler would pass over a failed trial, and try its values again."""
    return (outcome.score, TrialState.COMPLETE) if outcome.state == "complete" else (None, TrialState.PRUNED)


def _distribution(searched: Range | list[Value]) -> BaseDistribution:
    if isinstance(searched, list):
        return CategoricalDistribution(searched)
    if isinstance(searched.low, int):
        return IntDistribution(searched.low, int(searched.high), log=searched.log)
    return FloatDistribution(searched.low, searched.high, log=searched.log)
