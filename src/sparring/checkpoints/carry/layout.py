"""Comparing saved states."""

from typing import Any


def layout(state: Any) -> Any:
    """The keys and tensor shapes of a nested state, without its values."""
    if isinstance(state, dict):
        return {key: layout(value) for key, value in state.items()}
    return getattr(state, "shape", None)
