"""When a behavior has learned enough, before its `max_steps`."""

from collections.abc import Mapping

from sparring.config.parameters import CompletionCriteria
from sparring.config.settings import RunSettings
from sparring.training.best import Verdict


def reason_to_stop(
    name: str, step: int, verdict: Verdict | None, settings: RunSettings, lessons: Mapping[str, int]
) -> str | None:
    """`verdict` is that of the behavior's best model in these `lessons`."""
    if verdict is None:
        return None
    target, patience = (own := settings.for_behavior(name)).target_reward, own.plateau_steps
    pending = _pending(settings, lessons)
    if target is not None and verdict.reward >= target and not pending:
        return f"its best mean reward, {verdict.reward:.3f}, has reached target_reward ({target:g})"
    # A lesson that waits for the clock or for another behavior will end, and bring more to learn.
    stuck = all(criteria.behavior == name and criteria.measure != "progress" for criteria in pending)
    if patience is not None and step - verdict.improved_at >= patience and stuck:
        return f"it has not improved since step {verdict.improved_at}, and plateau_steps is {patience}"
    return None


def _pending(settings: RunSettings, lessons: Mapping[str, int]) -> list[CompletionCriteria]:
    """What would end each current lesson that is not the last."""
    parameters = settings.environment_parameters.items()
    return [criteria for name, each in parameters for criteria in each.criteria()[lessons[name] :][:1]]
