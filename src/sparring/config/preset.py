"""`preset: tuned`: learning settings that follow from a behavior's shape. `benchmarks/ablation.py` is the evidence."""

from typing import Any

from sparring.config.behavior import BehaviorSettings
from sparring.spec import BehaviorSpec

_RATE_TIMES_WIDTH = 0.064  # Adam moves every weight alike, so a wider layer's output moves further.
_NARROWEST = 64


def tuned(settings: BehaviorSettings, spec: BehaviorSpec) -> BehaviorSettings:
    """The trainer, the networks, the rewards, the exploration and `max_steps` stay as they are."""
    if why_not_tuned(settings, spec):
        return settings
    hyper: dict[str, Any] = {
        "buffer_size": 1024,
        "batch_size": 128,
        "num_epoch": 8,
        "learning_rate": _RATE_TIMES_WIDTH / max(settings.network_settings.hidden_units, _NARROWEST),
        "lambd": 0.95,
        "clip_value_loss": False,
        "normalize_values": True,
        "steady_advantages": True,
        "growing_updates": True,
    }
    return settings.with_hyperparameters(**hyper)


def why_not_tuned(settings: BehaviorSettings, spec: BehaviorSpec) -> str | None:
    """What the behavior has that the ablation does not cover."""
    if settings.trainer_type not in ("ppo", "poca"):
        return settings.trainer_type
    return None


def describe_tuning(name: str, settings: BehaviorSettings, spec: BehaviorSpec) -> str:
    if reason := why_not_tuned(settings, spec):
        return f"The tuned preset has no settings for {reason}, so {name} keeps its own."
    before, after = (each.hyperparameters.model_dump() for each in (settings, tuned(settings, spec)))
    changes = ", ".join(f"{key} {value}" for key, value in after.items() if value != before[key])
    return f"The tuned preset gives {name}: {changes or 'what it had'}."
