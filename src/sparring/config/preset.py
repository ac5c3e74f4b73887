"""`preset: tuned`: learning settings that follow from a behavior's shape. `benchmarks/ablation.py` is the evidence."""

from sparring.config.behavior import BehaviorSettings
from sparring.spec import BehaviorSpec

_RATE_TIMES_WIDTH = 0.064  # Adam moves every weight alike, so a wider layer's output moves further.
_NARROWEST = 64
_BUFFER_SIZE = 1024
_ON_POLICY = {
    "buffer_size": _BUFFER_SIZE,
    "batch_size": 128,
    "num_epoch": 8,
    "lambd": 0.95,
    "clip_value_loss": False,
    "normalize_values": True,
    "steady_advantages": True,
    "growing_updates": True,
}
_SAC = {"tau": 0.02}


def tuned(settings: BehaviorSettings, spec: BehaviorSpec) -> BehaviorSettings:
    """The trainer, the networks, the rewards, the exploration and `max_steps` stay as they are."""
    if _uncovered(settings, spec):
        return settings
    rate = _RATE_TIMES_WIDTH / max(settings.network_settings.hidden_units, _NARROWEST)
    return settings.with_hyperparameters(
        learning_rate=rate, **(_SAC if settings.trainer_type == "sac" else _ON_POLICY)
    )


def describe_tuning(name: str, settings: BehaviorSettings, spec: BehaviorSpec) -> str:
    if reason := _uncovered(settings, spec):
        return f"The tuned preset has no settings for {reason}, so {name} keeps its own."
    before, after = (each.hyperparameters.model_dump() for each in (settings, tuned(settings, spec)))
    changes = ", ".join(
        f"{key} {value:g}" if type(value) is float else f"{key} {str(value).lower()}"
        for key, value in after.items()
        if value != before[key]
    )
    return f"The tuned preset gives {name}: {changes or 'what it had'}."


def _uncovered(settings: BehaviorSettings, spec: BehaviorSpec) -> str | None:
    """What the behavior has for which the settings have not been shown to be better."""
    reasons = {
        "a3c": settings.trainer_type == "a3c",
        "self-play": settings.self_play is not None,
        "feature layers": spec.screen is not None,
        # Small updates are most of the gain. With them in place, the rest cost time or final reward.
        "a buffer that is this small already": settings.trainer_type != "sac"
        and settings.hyperparameters.buffer_size <= _BUFFER_SIZE,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)
