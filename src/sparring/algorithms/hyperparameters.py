"""What the algorithms' hyperparameters have in common: schedules, the tuned preset and the sweep's space."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeVar

from sparring.config.behavior import BehaviorSettings
from sparring.config.fields import Section
from sparring.errors import ConfigError
from sparring.spec import BehaviorSpec

Schedule = Literal["linear", "constant"]
_Section = TypeVar("_Section", bound=Section)
LEARNING_RATE_FLOOR = 1e-10  # where ML-Agents' linear schedule ends
# What a sweep searches for every built-in algorithm, beside its own hyperparameters.
COMMON_SWEEP_SPACE = {
    "reward_signals.extrinsic.gamma": [0.9, 0.95, 0.99, 0.995],
    "network_settings.hidden_units": [64, 128, 256],
    "network_settings.normalize": [False, True],
}
_RATE_TIMES_WIDTH, _NARROWEST = 0.064, 64


class Preset(NamedTuple):
    """What `preset: tuned` does to one behavior."""

    values: Mapping[str, Any] = {}  # the hyperparameters that it replaces
    uncovered: str = ""  # if there are none: what the behavior has for which none were shown to be better


def hyperparameters_as(kind: type[_Section], settings: BehaviorSettings, base: type) -> _Section:
    """The hyperparameters of a subclass of `base`, which reads the keys of `kind`."""
    if not isinstance(settings.hyperparameters, kind):
        raise ConfigError(
            f"The Hyperparameters of {settings.trainer_type} lack the keys that {base.__name__} reads. "
            f"Declare them as `class Hyperparameters({base.__name__}.Hyperparameters)`."
        )
    return settings.hyperparameters


def scheduled(schedule: Schedule, initial: float, floor: float, progress: float) -> float:
    """A hyperparameter's value when `progress` (step / max_steps) of the run is over."""
    if schedule == "constant":
        return initial
    return floor + (initial - floor) * (1 - min(progress, 1.0))


def scheduled_learning_rate(settings: BehaviorSettings, step: int) -> float:
    """By the hyperparameters `learning_rate` and `learning_rate_schedule`."""
    hyper: Any = settings.hyperparameters
    progress = step / settings.max_steps
    return scheduled(hyper.learning_rate_schedule, hyper.learning_rate, LEARNING_RATE_FLOOR, progress)


def tuned_preset(settings: BehaviorSettings, spec: BehaviorSpec, **values: Any) -> Preset:
    """An algorithm's tuned `values` and a learning rate, where `benchmarks/ablation.py` shows them to be better."""
    if settings.self_play is not None:
        return Preset(uncovered="self-play")
    if spec.screen is not None:
        return Preset(uncovered="feature layers")
    # Adam moves every weight alike, so a wider layer's output moves further.
    rate = _RATE_TIMES_WIDTH / max(settings.network_settings.hidden_units, _NARROWEST)
    return Preset({"learning_rate": rate, **values})


def describe_tuning(name: str, settings: BehaviorSettings, spec: BehaviorSpec) -> str:
    """A sentence on what `preset: tuned` changes in a behavior's own settings."""
    values, uncovered = settings.algorithm.tuned(settings, spec)
    if uncovered:
        return f"The tuned preset has no settings for {uncovered}, so {name} keeps its own."
    changes = ", ".join(
        f"{key} {values[key]:g}" if type(values[key]) is float else f"{key} {str(values[key]).lower()}"
        for key, own in settings.hyperparameters.model_dump().items()
        if values.get(key, own) != own
    )
    return f"The tuned preset gives {name}: {changes or 'what it had'}."
