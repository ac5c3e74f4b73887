"""PPO with one more term in its loss: a penalty on large continuous actions, for gentler control.

    python examples/extending/ppo_extra_loss.py

From this folder, a config can name it as `trainer_type: ppo_extra_loss:GentlePPO`.
"""

from torch import Tensor

import sparring
from sparring.extend import PPO, Coefficients, RolloutBatch


class GentlePPO(PPO):
    class Hyperparameters(PPO.Hyperparameters):
        action_penalty: float = 0.01
        """Weight of the mean square of the policy's continuous actions."""

    def loss(self, batch: RolloutBatch, coefficients: Coefficients) -> tuple[Tensor, dict[str, Tensor]]:
        loss, terms = super().loss(batch, coefficients)
        size = batch.distribution.gaussian.mean.square().mean()
        return loss + self.hyperparameters.action_penalty * size, terms | {"Losses/Action Size": size}


SETTINGS = {
    "trainer_type": GentlePPO,
    "max_steps": 60_000,
    "summary_freq": 10_000,
    "hyperparameters": {"action_penalty": 0.02},
    "network_settings": {"hidden_units": 64, "normalize": True},
}

if __name__ == "__main__":
    settings = {"default_settings": SETTINGS, "preset": "tuned"}
    result = sparring.train("builtin:3DBall", settings, run_id="gentle-ppo", seed=1, force=True)
    (score,) = sparring.evaluate(result.folder, "builtin:3DBall", episodes=20).values()
    print(f"Mean reward: {score.mean_reward:.0f} of 100.")
