"""What it takes to give Sparring an algorithm, a reward signal, a network body or an engine of your own.

The names in `__all__` are public, and later releases keep them working. `docs/extending.md` shows each in use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sparring.config.behavior import BehaviorSettings
from sparring.config.fields import Section as Settings
from sparring.engines.base import Advice, Engine, Env, Launch, restart_limit
from sparring.errors import ConfigError, GameClosed, GameError
from sparring.processes import ChildProgram
from sparring.spec import BehaviorSpec, Leaf, Sensor
from sparring.steps import (
    DECIDING,
    TERMINATED,
    TRUNCATED,
    Actions,
    Aggregation,
    Report,
    Stat,
    Steps,
)

if TYPE_CHECKING:
    from sparring.algorithms.base import Algorithm, Traits
    from sparring.algorithms.off_policy import OffPolicyAlgorithm
    from sparring.algorithms.on_policy import RolloutBatch
    from sparring.algorithms.ppo import PPO, Coefficients
    from sparring.algorithms.transitions import TransitionBatch
    from sparring.nets.policy import Policy
    from sparring.ops.distributions import ActionDistribution, Categorical, Gaussian
    from sparring.rewards.base import RewardSignal, Transitions

__all__ = [
    "DECIDING",
    "PPO",
    "TERMINATED",
    "TRUNCATED",
    "ActionDistribution",
    "Actions",
    "Advice",
    "Aggregation",
    "Algorithm",
    "BehaviorSettings",
    "BehaviorSpec",
    "Categorical",
    "ChildProgram",
    "Coefficients",
    "ConfigError",
    "Engine",
    "Env",
    "GameClosed",
    "GameError",
    "Gaussian",
    "Launch",
    "Leaf",
    "OffPolicyAlgorithm",
    "Policy",
    "Report",
    "RewardSignal",
    "RolloutBatch",
    "Sensor",
    "Settings",
    "Stat",
    "Steps",
    "Traits",
    "TransitionBatch",
    "Transitions",
    "restart_limit",
]
# These need PyTorch, which an engine and its game processes should not wait for.
_MODULES = {
    "Algorithm": "sparring.algorithms.base",
    "Traits": "sparring.algorithms.base",
    "TransitionBatch": "sparring.algorithms.transitions",
    "OffPolicyAlgorithm": "sparring.algorithms.off_policy",
    "RolloutBatch": "sparring.algorithms.on_policy",
    "PPO": "sparring.algorithms.ppo",
    "Coefficients": "sparring.algorithms.ppo",
    "ActionDistribution": "sparring.ops.distributions",
    "Categorical": "sparring.ops.distributions",
    "Gaussian": "sparring.ops.distributions",
    "Policy": "sparring.nets.policy",
    "RewardSignal": "sparring.rewards.base",
    "Transitions": "sparring.rewards.base",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sparring.extend' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
