"""Sparring: reinforcement learning for Unity games, Gymnasium and PettingZoo.

The names in `__all__` are the public API, and later releases keep them working. Everything in a
submodule is internal.
"""

from sparring.errors import SparringError
from sparring.version import __version__

TYPE_CHECKING = False  # `typing` is slow to import, and a command cannot handle Ctrl-C until this has run.
if TYPE_CHECKING:
    from typing import Any

    from sparring.api import (
        Agent,
        Score,
        TrainingResult,
        TrainingSummary,
        distill,
        duel,
        evaluate,
        export_gdscript,
        export_onnx,
        load,
        tiers,
        tournament,
        train,
    )
    from sparring.engines.wrappers.gym import UnityGymEnv
    from sparring.engines.wrappers.parallel import UnityParallelEnv

__all__ = [
    "Agent",
    "Score",
    "SparringError",
    "TrainingResult",
    "TrainingSummary",
    "UnityGymEnv",
    "UnityParallelEnv",
    "__version__",
    "distill",
    "duel",
    "evaluate",
    "export_gdscript",
    "export_onnx",
    "load",
    "tiers",
    "tournament",
    "train",
]
_HOMES = {
    "UnityGymEnv": "sparring.engines.wrappers.gym",
    "UnityParallelEnv": "sparring.engines.wrappers.parallel",
}


def __getattr__(name: str) -> "Any":
    """Import on first use, so that `sparring --help` and game processes do not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'sparring' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module(_HOMES.get(name, "sparring.api")), name)


def __dir__() -> list[str]:
    return __all__
