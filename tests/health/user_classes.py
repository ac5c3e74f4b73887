"""An algorithm, a reward signal and an engine, as a user might write them."""

import torch

from sparring.extend import Advice, Algorithm, BehaviorSpec, Engine, RewardSignal, Sensor, Settings
from tests.shaped_game import ShapedGame, Side


class Reinforce(Algorithm):
    """It has none of the built-in algorithms' keys, and two of their tags with other meanings."""

    class Hyperparameters(Settings):
        step_size: float = 0.0

    def __init__(self, policy, settings, rng):
        super().__init__(policy, settings, rng)
        self.optimizer = torch.optim.Adam(policy.parameters(), self.hyperparameters.step_size)

    def ready(self, table):
        return table.transitions >= 128

    def update(self, batch, step):
        distribution, _ = self.policy(batch.observations, batch.masks, batch.memory)
        returns = batch.discounted_sum(batch.rewards).sum(dim=1)
        log_prob = distribution.log_prob(batch.continuous, batch.discrete).sum(dim=1)
        loss = -(log_prob * (returns - returns.mean())).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"Mine/Loss": loss, "Policy/Entropy": 0.0, "Policy/Extrinsic Value Estimate": 1e6}


class Searchable(Reinforce):
    sweep_space = {"hyperparameters.step_size": [0.02]}  # noqa: RUF012


class Misspelled(Reinforce):
    sweep_space = {"hyperparameters.stepsize": [0.02]}  # noqa: RUF012


class StayAlive(RewardSignal):
    def reward(self, batch):
        return torch.ones(len(batch))


class Dungeon(Engine):
    """Its game pays nothing."""

    advice = Advice(reward_code="Dungeon.pay")

    def open(self, launch):
        return ShapedGame(Side("Hero", BehaviorSpec((Sensor("eye", (2,)),), branches=(2,)), agents=200))
