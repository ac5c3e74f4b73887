"""The batch of transitions from which a user's algorithm learns. `N` counts rows and `S` reward streams."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparring.experience.table import Experience
from sparring.ops.returns import discounted_sum
from sparring.steps import DECIDING, Array


@dataclass(frozen=True)
class TransitionBatch:
    """N transitions, as tensors on the algorithm's device. `A` counts continuous actions and `B` branches."""

    observations: list[Tensor]  # a sensor: [N, *shape], raw, as a policy takes them
    masks: Tensor  # [N, sum of branch sizes] true where allowed
    memory: Tensor  # [N, memory size] the policy's, before it acted
    continuous: Tensor  # [N, A] as the policy sampled them
    discrete: Tensor  # [N, B]
    log_prob: Tensor  # [N, A + B] under the policy that acted
    rewards: Tensor  # [N, S] times their strengths
    discounts: Tensor  # [N, S] of the next observation's value: gamma, or 0 where the episode has terminated
    next_observations: list[Tensor]
    next_masks: Tensor  # all true where the episode has ended
    successor: Array  # [N] the place of the same episode's next transition, or -1 if the batch lacks it

    @classmethod
    def gather(
        cls,
        experience: Experience,
        rows: Array,
        next_rows: Array,
        rewards: Array,
        discounts: Array,
        successor: Array,
        device: torch.device,
    ) -> Self:
        def tensor(values: Array) -> Tensor:
            return torch.from_numpy(values).to(device)

        ended = experience.ending[next_rows, None] != DECIDING
        return cls(
            observations=[tensor(sensor[rows]) for sensor in experience.observations],
            masks=tensor(experience.masks[rows]),
            memory=tensor(experience.memory[rows]),
            continuous=tensor(experience.continuous[rows]),
            discrete=tensor(experience.discrete[rows]),
            log_prob=tensor(experience.log_prob[rows]),
            rewards=tensor(rewards),
            discounts=tensor(discounts),
            next_observations=[tensor(sensor[next_rows]) for sensor in experience.observations],
            next_masks=tensor(experience.masks[next_rows] | ended),
            successor=successor,
        )

    def discounted_sum(self, terms: Tensor, lambd: float = 1.0) -> Tensor:
        """[N, S] each of the [N, S] terms plus its episode's later ones in the batch, decaying by `lambd * gamma`.

        Rewards give returns, and TD errors give GAE. The result has no gradient.
        """
        if terms.shape not in (self.rewards.shape, (len(self.rewards), 1)):
            raise ValueError(
                f"discounted_sum takes terms in the shape of batch.rewards, {list(self.rewards.shape)}, "
                f"not {list(terms.shape)}"
            )
        decay = self.discounts.numpy(force=True) * np.float32(lambd)
        each = terms.float().expand_as(self.rewards).contiguous().numpy(force=True)
        return torch.from_numpy(discounted_sum(each, decay, self.successor)).to(terms.device)
