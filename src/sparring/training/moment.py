"""# MOVED to checkpoints/exact_resume.py."""

from typing import Any, NamedTuple


class Turn(NamedTuple):
    env: Any
    actions: Any
    reset: bool


class Moment:
    def __init__(self, *_: Any) -> None: ...

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        return False
