"""One training run on Gymnasium, by Sparring or a peer. The game keeps the clock and the score.

    python -m benchmarks.speed.gym {Sparring,SB3,SBX,RLtools} {ppo,sac} SEED

It imports only the trainer that it is asked for, so each can have an environment of its own.
"""

import importlib
import json
import sys
import tempfile
import time
from dataclasses import dataclass, field
from typing import Any

import gymnasium

PACKAGES = {"SB3": "stable_baselines3", "SBX": "sbx"}


@dataclass
class Work:
    game: str
    copies: int
    first: int  # The clock runs from this step, after an update has compiled what it needs,
    last: int  # to this one, a whole number of updates later.
    ours: dict[str, Any]
    theirs: dict[str, Any]  # the same settings


WORK = {
    "ppo": Work(
        "CartPole-v1",
        copies=12,
        first=18_000,
        last=198_000,
        ours={
            "time_horizon": 1000,
            "hyperparameters": {
                "batch_size": 64,
                "buffer_size": 12_000,
                "learning_rate_schedule": "constant",
            },
            "network_settings": {"hidden_units": 128},
        },
        theirs={
            "n_steps": 1000,
            "batch_size": 64,
            "n_epochs": 3,
            "ent_coef": 0.005,
            "policy_kwargs": {"net_arch": {"pi": [128, 128], "vf": [128, 128]}},
        },
    ),
    "sac": Work(
        "Pendulum-v1",
        copies=1,
        first=1000,
        last=12_000,
        ours={
            "trainer_type": "sac",
            "hyperparameters": {"batch_size": 128, "learning_rate": 1e-3, "buffer_init_steps": 200},
            "network_settings": {"hidden_units": 64},
        },
        theirs={
            "batch_size": 128,
            "buffer_size": 50_000,
            "learning_rate": 1e-3,
            "learning_starts": 200,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    ),
}


@dataclass
class Score:
    """Shared by all copies of the game."""

    work: Work
    steps: int = 0
    times: list[float] = field(default_factory=list)
    late_returns: list[float] = field(default_factory=list)  # of the last tenth of the steps


class Scored(gymnasium.Wrapper):
    def __init__(self, score: Score) -> None:
        super().__init__(gymnasium.make(score.work.game))
        self._score, self._earned = score, 0.0

    def step(self, action: Any) -> Any:
        outcome, score = self.env.step(action), self._score
        score.steps += 1
        self._earned += outcome[1]
        if score.steps in (score.work.first, score.work.last):
            score.times.append(time.perf_counter())
        if outcome[2] or outcome[3]:
            if 0.9 * score.work.last < score.steps <= score.work.last:
                score.late_returns.append(float(self._earned))
            self._earned = 0.0
        return outcome


def train_ours(score: Score, seed: int) -> None:
    import sparring

    work = score.work
    behavior = work.ours | {"max_steps": work.last + work.copies}
    settings = {"env_settings": {"num_envs": work.copies}, "default_settings": behavior}
    with tempfile.TemporaryDirectory() as scratch:
        sparring.train(lambda: Scored(score), settings, results_dir=scratch, seed=seed, verbose=False)


def train_theirs(package: str, algorithm: str, score: Score, seed: int) -> None:
    import torch
    from stable_baselines3.common.vec_env import DummyVecEnv

    torch.set_num_threads(1)  # as Sparring has here; more only slow networks this small down
    games = DummyVecEnv([lambda: Scored(score)] * score.work.copies)
    trainer = getattr(importlib.import_module(package), algorithm.upper())
    trainer("MlpPolicy", games, seed=seed, **score.work.theirs).learn(score.work.last)


def train_rltools(score: Score, seed: int) -> None:
    """It compiles C++ for the game before the clock starts. Its layers are 2 x 64 by default."""
    from rltools import SAC

    def make() -> gymnasium.Env:
        game = gymnasium.wrappers.RescaleAction(Scored(score), -1, 1)
        game.reset(seed=seed)
        return game

    theirs = score.work.theirs
    state = SAC(
        make,
        enable_evaluation=False,
        ACTOR_BATCH_SIZE=theirs["batch_size"],
        CRITIC_BATCH_SIZE=theirs["batch_size"],
        N_WARMUP_STEPS=theirs["learning_starts"],
        OPTIMIZER_ALPHA=theirs["learning_rate"],
        STEP_LIMIT=theirs["buffer_size"],
    ).State(seed)
    while score.steps < score.work.last:
        state.step()


def main(trainer: str, algorithm: str, seed: str) -> None:
    score = Score(work := WORK[algorithm])
    if trainer in PACKAGES:
        train_theirs(PACKAGES[trainer], algorithm, score, int(seed))
    elif trainer == "RLtools":
        train_rltools(score, int(seed))
    else:
        train_ours(score, int(seed))
    speed = (work.last - work.first) / (score.times[1] - score.times[0])
    print(json.dumps({"speed": speed, "reward": sum(score.late_returns) / len(score.late_returns)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
