"""An algorithm of your own: double Q-learning with a replay buffer, a target network and Boltzmann exploration.

    python examples/extending/q_learning.py

It solves CartPole in under a minute. From this folder, a config can name it as `trainer_type: q_learning:QLearning`.
Checkpoints, --resume, the ONNX export and `sparring eval` need nothing further.
"""

import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

import sparring
from sparring.extend import (
    ActionDistribution,
    BehaviorSettings,
    BehaviorSpec,
    Categorical,
    ConfigError,
    OffPolicyAlgorithm,
    Policy,
    TransitionBatch,
)


class QPolicy(Policy):
    """Reads the usual policy's logits as action values, and acts by their softmax at a temperature."""

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        super().__init__(spec, settings.network_settings)
        # A buffer, so that it goes wherever the weights go: to checkpoints, workers and the exported model.
        self.register_buffer("temperature", torch.ones(1))

    def q_values(self, observations: list[Tensor], masks: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """[N, actions] values, hugely negative where an action is masked, and the next memory."""
        distribution, memory = super().forward(observations, masks, memory)
        return distribution.branches[0].logits, memory

    def forward(
        self, observations: list[Tensor], masks: Tensor, memory: Tensor
    ) -> tuple[ActionDistribution, Tensor]:
        values, memory = self.q_values(observations, masks, memory)
        return ActionDistribution(None, [Categorical(values / self.temperature)]), memory


class QLearning(OffPolicyAlgorithm):
    """The base class keeps the replay buffer, and calls `update` with a sample of it."""

    class Hyperparameters(OffPolicyAlgorithm.Hyperparameters):
        """These join batch_size, buffer_size, learning_rate, steps_per_update, n_step and the like."""

        target_interval: int = 50
        """Updates between copies of the network to its target."""
        final_temperature: float = 0.02
        """The temperature falls from 1 to this."""
        exploration_steps: int = 10_000
        """Steps over which it falls."""

    @classmethod
    def build_policy(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        if spec.continuous or len(spec.branches) != 1:
            raise ConfigError(
                "Q-learning needs one discrete action and no continuous ones. Use sac for this game."
            )
        return QPolicy(spec, settings)

    def __init__(self, policy: QPolicy, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, rng)
        # Modules and optimisers that are attributes are saved and restored with the run.
        self.target = copy.deepcopy(policy).requires_grad_(False)
        self.optimizer = torch.optim.Adam(
            policy.parameters(), lr=self.hyperparameters.learning_rate, fused=True
        )

    def update(self, batch: TransitionBatch, step: int) -> dict[str, Tensor]:
        hyper = self.hyperparameters
        values, next_memory = self.policy.q_values(batch.observations, batch.masks, batch.memory)
        taken = values.gather(1, batch.discrete)

        with torch.no_grad():  # The network picks the next action, and the target values it.
            after = batch.next_observations, batch.next_masks, next_memory
            best = self.policy.q_values(*after)[0].argmax(dim=1, keepdim=True)
            future = self.target.q_values(*after)[0].gather(1, best)
            # There is a column for each reward signal. One Q learns their sum, at the first one's discount.
            target = batch.rewards.sum(dim=1, keepdim=True) + batch.discounts[:, :1] * future

        loss = F.mse_loss(taken, target)
        self.optimizer.param_groups[0]["lr"] = hyper.learning_rate * max(
            1 - step / self.settings.max_steps, 0
        )
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

        if self.updates % hyper.target_interval == 0:
            self.target.load_state_dict(self.policy.state_dict())
        self.policy.temperature.fill_(hyper.final_temperature ** min(step / hyper.exploration_steps, 1))
        return {
            "Losses/Q Loss": loss,
            "Policy/Q Value": taken.mean(),
            "Policy/Temperature": self.policy.temperature,
        }


SETTINGS = {
    "trainer_type": QLearning,
    "max_steps": 60_000,
    "summary_freq": 10_000,
    "hyperparameters": {
        "learning_rate": 2e-3,
        "buffer_init_steps": 500,
        "steps_per_update": 8,
        "n_step": 10,
        "save_replay_buffer": True,
    },
    "network_settings": {"hidden_units": 64, "normalize": True},
    "reward_signals": {"extrinsic": {"strength": 0.1}},
}

if __name__ == "__main__":
    settings = {"default_settings": SETTINGS, "env_settings": {"num_envs": 8}}
    result = sparring.train("gym:CartPole-v1", settings, run_id="q-learning", seed=1, force=True)
    (score,) = sparring.evaluate(result.folder, "gym:CartPole-v1", episodes=20, deterministic=True).values()
    print(f"Mean reward: {score.mean_reward:.0f} of 500. The exported model is in {result.folder}.")
