"""The tasks that the auto preset is measured on, and the variants of it that the ablation compares."""

from typing import Any, NamedTuple


class Task(NamedTuple):
    env: str
    steps: int
    target: float
    episodes: int = 100  # to score the final model on; fewer where they are long
    continuous: bool = False  # whether its actions are


TASKS = {
    "CartPole": Task("gym:CartPole-v1", 15_000, 490, episodes=50),
    "Acrobot": Task("gym:Acrobot-v1", 20_000, -90),
    "MountainCar": Task("gym:MountainCar-v0", 100_000, -105),
    "MountainCarContinuous": Task("gym:MountainCarContinuous-v0", 50_000, 90, episodes=50, continuous=True),
    "Pendulum": Task("gym:Pendulum-v1", 10_000, -180, continuous=True),
    "LunarLander": Task("gym:LunarLander-v3", 100_000, 250, episodes=50),
    "BipedalWalker": Task("gym:BipedalWalker-v3", 200_000, 280, episodes=24, continuous=True),
    "HalfCheetah": Task("gym:HalfCheetah-v5", 200_000, 8000, episodes=16, continuous=True),
    "Hopper": Task("gym:Hopper-v5", 200_000, 2800, episodes=24, continuous=True),
    "Walker2d": Task("gym:Walker2d-v5", 200_000, 3500, episodes=24, continuous=True),
    "Humanoid": Task("gym:Humanoid-v5", 200_000, 3000, episodes=24, continuous=True),
    "DoorKey": Task("gym:benchmarks.suite.games:door_key", 20_000, 0.9),
    "KeyCorridor": Task("gym:benchmarks.suite.games:key_corridor", 200_000, 0.9),
    "Breakout": Task("gym:MinAtar/Breakout-v1", 300_000, 12),
    "RepeatFirst": Task("gym:popgym:popgym-RepeatFirstEasy-v0", 50_000, 0.9),
    "SimpleSpread": Task("pettingzoo:mpe2.simple_spread_v4", 200_000, -18, episodes=300),
    "3DBall": Task("builtin:3DBall", 10_000, 90, episodes=48, continuous=True),
    "GridWorld": Task("builtin:GridWorld", 80_000, 0.8, episodes=300),
    "Hallway": Task("builtin:Hallway", 500_000, 0.9, episodes=300),
}

# A behavior's settings, as under `default_settings`, to lay over those that auto chooses.
ABLATIONS: dict[str, dict[str, Any]] = {
    "flat-boards": {"network_settings": {"convolve_boards": False}},
}
