"""Train with Stable-Baselines3's defaults, or score the result as `sparring eval` does.

    python -m benchmarks.suite.sb3 {train,eval} {PPO,SAC,DQN} TASK SEED COUNT MODEL

COUNT is of steps to train, or of episodes to score.
"""

import importlib
import json
import sys

import gymnasium
import stable_baselines3
import torch
from gymnasium.wrappers import FlattenObservation
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.suite.tasks import TASKS

_SCORED_AT_ONCE = 8


def make(task: str) -> gymnasium.Env:
    """Flattened, since `CnnPolicy` refuses small grids, and `MlpPolicy` would divide MiniGrid's codes by 255."""
    name = TASKS[task].env.removeprefix("gym:")
    module, _, last = name.rpartition(":")
    if name.startswith("MinAtar/"):
        importlib.import_module("minatar.gym").register_envs()
    factory = getattr(importlib.import_module(module), last, None) if module else None
    return Monitor(FlattenObservation(factory() if factory else gymnasium.make(name)))


def train(algorithm: str, task: str, seed: int, steps: int, file: str) -> None:
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", make(task), seed=seed, device="cpu")
    print(f"{task} learns with {algorithm}.", flush=True)
    model.learn(steps).save(file)


def score(algorithm: str, task: str, seed: int, episodes: int, file: str) -> None:
    """Actions are sampled. DQN has no distribution, only exploration, so it acts greedily."""
    games = DummyVecEnv([lambda: make(task)] * _SCORED_AT_ONCE)
    model = getattr(stable_baselines3, algorithm).load(file, games, device="cpu")
    model.set_random_seed(seed)
    mean, _ = evaluate_policy(model, games, episodes, deterministic=algorithm == "DQN")
    print(json.dumps({task: {"mean_reward": float(mean), "mean_group_reward": 0.0}}))


def main(command: str, algorithm: str, task: str, seed: str, count: str, file: str) -> None:
    torch.set_num_threads(1)  # On busy cores, more make it ten times slower.
    {"train": train, "eval": score}[command](algorithm, task, int(seed), int(count), file)


if __name__ == "__main__":
    main(*sys.argv[1:])
