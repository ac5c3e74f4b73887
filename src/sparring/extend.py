"""What it takes to give Sparring an algorithm, a reward signal, a network body or an engine of your own.

The names in `__all__` are public, and later releases keep them working. `docs/extending.md` shows each in use.
"""

from sparring.config.fields import Section as Settings
from sparring.rewards.base import RewardSignal, Transitions
from sparring.spec import BehaviorSpec, Sensor

__all__ = ["BehaviorSpec", "RewardSignal", "Sensor", "Settings", "Transitions"]
