"""A reward signal of your own: a count-based bonus that opens a lock which random play never does.

Run it with `python reward_signal.py`. In YAML, the same stream is written

    reward_signals:
      extrinsic: {}
      novelty: {module: "reward_signal:CountBonus", strength: 0.5, exponent: 1}
"""

import gymnasium
import numpy as np
import torch

import sparring
from sparring.extend import BehaviorSpec, RewardSignal, Transitions


class CountBonus(RewardSignal):
    """Pays `1 / visits ** exponent` for reaching a state. The game's one sensor must be one-hot."""

    class Settings(RewardSignal.Settings):
        exponent: float = 0.5
        """How quickly the bonus fades."""

    def __init__(self, spec: BehaviorSpec, settings: Settings, rng: np.random.Generator) -> None:
        super().__init__(spec, settings, rng)
        self.register_buffer("visits", torch.zeros(spec.sensors[0].shape))  # Checkpoints keep buffers.

    def observe(self, batch: Transitions) -> None:
        self.visits += batch.next_observations[0].sum(dim=0)

    def reward(self, batch: Transitions) -> torch.Tensor:
        visits = batch.next_observations[0] @ self.visits
        return visits.clamp(min=1) ** -self.settings.exponent


class CombinationLock(gymnasium.Env):
    """Entering the whole code pays 1, and one wrong digit ends the episode. Guessing works once in a million."""

    CODE = (2, 0, 3, 3, 1, 0, 2, 1, 1, 3)
    observation_space = gymnasium.spaces.Box(0, 1, (len(CODE) + 1,))
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        self.entered = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple:
        wrong = action != self.CODE[self.entered]
        self.entered = 0 if wrong else self.entered + 1
        opened = self.entered == len(self.CODE)
        return self._observation(), float(opened), bool(wrong or opened), False, {}

    def _observation(self) -> np.ndarray:
        return np.eye(len(self.CODE) + 1, dtype=np.float32)[self.entered]


SETTINGS = {
    "env_settings": {"num_envs": 16},
    "default_settings": {
        "max_steps": 12_000,
        "summary_freq": 2_000,
        "hyperparameters": {"batch_size": 64, "buffer_size": 256, "learning_rate": 3e-3},
        "network_settings": {"hidden_units": 32},
        "reward_signals": {
            "extrinsic": {},
            "novelty": {"module": CountBonus, "strength": 0.5, "exponent": 1},
        },
    },
}

if __name__ == "__main__":
    result = sparring.train(CombinationLock, SETTINGS, run_id="lock", seed=1, force=True)
    for score in sparring.evaluate(result.folder, CombinationLock).values():
        print(f"The lock opens in {score.mean_reward:.0%} of episodes.")
