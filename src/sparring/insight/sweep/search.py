"""Optuna, behind `ask`, `report` and `tell`. Its study lives in memory, and is rebuilt from the ledger."""

from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from sparring.insight.sweep.ledger import Outcome
from sparring.insight.sweep.space import Range, Space, Value

_RANDOM_TRIALS = 8  # before the sampler follows the scores
_UNPRUNED_TRIALS = 3
_FIRST_PRUNED_STAGE = 3


class Search:
    """Several trials may be open at once."""

    def __init__(self, space: Space, seed: int, past: Sequence[Outcome]) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._distributions = {key: _distribution(each) for key, each in space.items()}
        self._study = optuna.create_study(
            direction="maximize",
            # With the same seed, a resumed sweep would draw its first trials again.
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed + len(past)),
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _FIRST_PRUNED_STAGE),
        )
        self._open: dict[int, optuna.Trial] = {}
        for outcome in past:
            self._study.add_trial(self._frozen(outcome))

    def ask(self) -> tuple[int, dict[str, Value]]:
        """A trial's number and values. The first is the user's own settings, and has none."""
        trial = self._study.ask(self._distributions if self._study.get_trials(deepcopy=False) else {})
        self._open[trial.number] = trial
        return trial.number, trial.params

    def report(self, number: int, stage: int, score: float) -> bool:
        """Returns whether the trial is worth going on with."""
        self._open[number].report(score, stage)
        return not self._open[number].should_prune()

    def tell(self, number: int, outcome: Outcome) -> None:
        self._study.tell(self._open.pop(number), *_verdict(outcome))

    def _frozen(self, outcome: Outcome) -> optuna.trial.FrozenTrial:
        value, state = _verdict(outcome)
        return optuna.trial.create_trial(
            state=state,
            value=value,
            params=outcome.values,
            distributions={key: self._distributions[key] for key in outcome.values},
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
