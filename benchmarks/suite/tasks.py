"""The tasks that the auto preset is measured on, and the variants of it that the ablation compares."""

import math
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

# Steps after which the whole preset is still improving, so that a lesser one can show.
ABLATION_STEPS = {
    "Acrobot": 6000,
    "MountainCar": 40_000,
    "Pendulum": 3000,
    "HalfCheetah": 20_000,
    "DoorKey": 8000,
    "LunarLander": 100_000,
    "RepeatFirst": 8000,
    "SimpleSpread": 30_000,
    "GridWorld": 15_000,
}


class Ablation(NamedTuple):
    """Values to put in the place of the preset's, by `module:name`, and the tasks on which that could matter."""

    patches: dict[str, Any]
    tasks: tuple[str, ...]


_GENERAL = "Acrobot", "Pendulum", "DoorKey"
ABLATIONS = {
    "fewer-updates": Ablation({"training.auto:_COMPUTE_MS": 0.5}, _GENERAL),
    "two-atoms": Ablation({"algorithms.dsac:ATOMS": 2}, _GENERAL),
    "constant-rate": Ablation(
        {"algorithms.dsac:_LAST_RATE": 1.0, "algorithms.dsac:_QUICK_UPDATES_AN_INPUT": math.inf}, _GENERAL
    ),
    "one-step": Ablation({"algorithms.dsac:_SHORT_EPISODE": math.inf}, ("Acrobot", "DoorKey")),
    "three-steps": Ablation({"algorithms.dsac:DSAC._n_step": 3}, ("SimpleSpread",)),
    "fixed-discount": Ablation(
        {"algorithms.return_scale:_LEAST_DISCOUNT": 1.0}, ("SimpleSpread", "Pendulum")
    ),
    "no-novelty": Ablation({"algorithms.dsac:_NOVELTY_WEIGHT": 0.0}, ("Acrobot", "DoorKey")),
    "fresh-noise": Ablation({"algorithms.dsac:DSAC.holds_noise": lambda _: False}, ("LunarLander",)),
    "group-replay": Ablation({"training.auto:_MOST_STEPS_AN_UPDATE": 0.25}, ("SimpleSpread",)),
    "no-race": Ablation({"algorithms.dsac:_RACE_PROGRESS": 0.0}, ("MountainCar",)),
    "narrow-start": Ablation({"algorithms.dsac:_OPENING_STEPS": 1}, ("HalfCheetah",)),
    "no-memory": Ablation({"training.auto:dependence_on_history": lambda *_: None}, ("RepeatFirst",)),
    "flat-boards": Ablation({"config.network:NetworkSettings.convolves": lambda *_: False}, ("DoorKey",)),
    "no-keypoints": Ablation({"nets.shared:_FEATURES_A_KEYPOINT": 10**6}, ("GridWorld",)),
}
