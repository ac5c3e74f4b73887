"""Settings that are understood but whose feature is not built yet. Training refuses them."""

from sparring.config.document import Problem
from sparring.config.review import behavior_sections
from sparring.config.settings import RunSettings


def unbuilt_features(settings: RunSettings) -> list[Problem]:
    """Every use of a feature that training would have to ignore."""
    return [
        Problem((*path, "threaded"), "learning in a thread is not available yet. Set it to false.")
        for path, behavior in behavior_sections(settings)
        if behavior.threaded
    ]
