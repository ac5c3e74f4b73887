"""An algorithm for continuous actions: TD3, with a deterministic policy, twin critics and target networks.

    python examples/extending/td3.py

It learns to swing up Pendulum in under a minute. From this folder, a config can name it as `trainer_type: td3:TD3`.
"""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

import sparring
from sparring.extend import (
    ActionDistribution,
    BehaviorSettings,
    BehaviorSpec,
    ConfigError,
    Gaussian,
    OffPolicyAlgorithm,
    Policy,
    TransitionBatch,
)

SCALE = 3  # The game gets a Gaussian's sample clipped to this, and divided by it.


class NoisyPolicy(Policy):
    """One action for each observation, plus noise to explore with. A deterministic evaluation leaves the noise out."""

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        super().__init__(spec, settings.network_settings)
        self.log_std = math.log(SCALE * settings.hyperparameters.exploration_noise)

    def action(self, observations: list[Tensor], masks: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """[N, A] actions from -1 to 1, and the next memory."""
        distribution, memory = super().forward(observations, masks, memory)
        return distribution.gaussian.mean.tanh(), memory

    def forward(
        self, observations: list[Tensor], masks: Tensor, memory: Tensor
    ) -> tuple[ActionDistribution, Tensor]:
        action, memory = self.action(observations, masks, memory)
        return ActionDistribution(Gaussian(SCALE * action, torch.full_like(action, self.log_std)), []), memory


class Critic(nn.Sequential):
    """Q(s, a), with one value for each reward signal."""

    def __init__(self, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        inputs = sum(sensor.shape[0] for sensor in spec.sensors) + spec.continuous
        width, streams = settings.network_settings.hidden_units, len(settings.reward_signals)
        super().__init__(
            nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, streams)
        )

    def forward(self, inputs: list[Tensor], action: Tensor) -> Tensor:
        return super().forward(torch.cat([*inputs, action], dim=1))


class TD3(OffPolicyAlgorithm):
    """Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018)."""

    class Hyperparameters(OffPolicyAlgorithm.Hyperparameters):
        exploration_noise: float = 0.1
        """The deviation of the noise on the actions that are played."""
        target_noise: float = 0.2
        """The deviation of the noise on the target's actions, which smooths the critics."""
        target_noise_clip: float = 0.5
        """The most that this noise may be."""
        policy_delay: int = 2
        """Updates of the critics for each of the policy and the targets."""
        tau: float = 0.005
        """How far the targets move towards their networks each time."""

    @classmethod
    def build_policy(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        if spec.branches or any(len(sensor.shape) > 1 for sensor in spec.sensors):
            raise ConfigError("TD3 needs continuous actions and vector observations. Use sac for this game.")
        return NoisyPolicy(spec, settings)

    def __init__(self, policy: NoisyPolicy, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, rng)
        self.critics = nn.ModuleList(Critic(policy.spec, settings) for _ in range(2))
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.target_policy = copy.deepcopy(policy).requires_grad_(False)
        self.target_policy.inputs = policy.inputs  # A copy's normalisers would stay as they began.
        rate = self.hyperparameters.learning_rate
        self.policy_optimizer = torch.optim.Adam(policy.parameters(), rate, fused=True)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters(), rate, fused=True)

    def update(self, batch: TransitionBatch, step: int) -> dict[str, Tensor]:
        hyper, inputs = self.hyperparameters, self.policy.inputs(batch.observations)
        action, memory = self.policy.action(batch.observations, batch.masks, batch.memory)

        with torch.no_grad():
            next_inputs = self.policy.inputs(batch.next_observations)
            next_action, _ = self.target_policy.action(batch.next_observations, batch.next_masks, memory)
            noise = hyper.target_noise * torch.randn_like(next_action)
            next_action += noise.clamp(-hyper.target_noise_clip, hyper.target_noise_clip)
            futures = [critic(next_inputs, next_action.clamp(-1, 1)) for critic in self.target_critics]
            target = batch.rewards + batch.discounts * torch.minimum(*futures)

        played = Gaussian.for_game(batch.continuous)
        q_loss = sum((critic(inputs, played) - target).square().mean() for critic in self.critics)
        descend(self.critic_optimizer, q_loss)
        if self.updates % hyper.policy_delay:
            return {"Losses/Q Loss": q_loss}

        policy_loss = -self.critics[0](inputs, action).sum(dim=1).mean()
        descend(self.policy_optimizer, policy_loss)
        move_towards(self.target_critics, self.critics, hyper.tau)
        move_towards(self.target_policy, self.policy, hyper.tau)
        return {"Losses/Q Loss": q_loss, "Losses/Policy Loss": policy_loss}


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@torch.no_grad()
def move_towards(target: nn.Module, network: nn.Module, tau: float) -> None:
    for old, new in zip(target.parameters(), network.parameters(), strict=True):
        old.lerp_(new, tau)


SETTINGS = {
    "trainer_type": TD3,
    "max_steps": 20_000,
    "summary_freq": 4000,
    "hyperparameters": {
        "learning_rate": 3e-3,
        "buffer_init_steps": 1000,
        "steps_per_update": 6,
        "n_step": 3,
        "exploration_noise": 0.2,
        "tau": 0.02,
    },
    "network_settings": {"hidden_units": 64, "normalize": True},
    "reward_signals": {"extrinsic": {"gamma": 0.97}},
}

if __name__ == "__main__":
    settings = {"default_settings": SETTINGS, "env_settings": {"num_envs": 8}}
    result = sparring.train("gym:Pendulum-v1", settings, run_id="td3", seed=1, force=True)
    (score,) = sparring.evaluate(result.folder, "gym:Pendulum-v1", episodes=20, deterministic=True).values()
    print(
        f"Mean reward: {score.mean_reward:.0f}; at random, -1,200. The exported model is in {result.folder}."
    )
