"""Settings that are understood but whose feature is not built yet. Training refuses them."""

from collections.abc import Callable

from sparring.config.behavior import BehaviorSettings
from sparring.config.document import KeyPath, Problem
from sparring.config.review import behavior_sections
from sparring.config.settings import RunSettings

# The key, whether a behavior uses the feature, the feature's name, and what to do instead.
_UNBUILT: list[tuple[KeyPath, Callable[[BehaviorSettings], bool], str, str]] = [
    (("reward_signals", "curiosity"), lambda b: "curiosity" in b.reward_signals, "curiosity", "Remove it"),
    (("reward_signals", "rnd"), lambda b: "rnd" in b.reward_signals, "RND", "Remove it"),
    (("reward_signals", "gail"), lambda b: "gail" in b.reward_signals, "GAIL", "Remove it"),
    (("behavioral_cloning",), lambda b: b.behavioral_cloning is not None, "cloning", "Remove it"),
    (("threaded",), lambda b: b.threaded, "learning in a thread", "Set it to false"),
]


def unbuilt_features(settings: RunSettings) -> list[Problem]:
    """Every use of a feature that training would have to ignore."""
    return [
        Problem((*path, *key), f"{feature} is not available yet. {remedy}.")
        for path, behavior in behavior_sections(settings)
        for key, is_used, feature, remedy in _UNBUILT
        if is_used(behavior)
    ]
