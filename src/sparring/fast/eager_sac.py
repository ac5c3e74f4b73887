"""SAC's gradient steps in plain PyTorch. `N` counts the real steps of `W` windows, and `S` reward streams."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sparring.experience.replay import Replayed
from sparring.experience.table import Experience
from sparring.experience.windows import Minibatch


class Windows(NamedTuple):
    """What a network reads of some windows."""

    observations: list[Tensor]  # a sensor: [steps, *shape], raw
    memory: Tensor  # [W, M] at each one's start
    filled: Tensor  # [W, longest window]

    @classmethod
    def read(cls, rows: Experience, batch: Minibatch) -> Self:
        observations = [batch.steps(sensor) for sensor in rows.observations]
        return cls(observations, batch.starts(rows.memory), batch.filled)


class SoftBatch(NamedTuple):
    """`Replayed` as tensors on the device. Without memory, their shapes never change."""

    now: Windows
    masks: Tensor
    continuous: Tensor  # [N, A] as the policy sampled them
    discrete: Tensor
    noise: Tensor  # [N, A]
    earned: Tensor  # [N, S]
    weight: Tensor  # [N, S]
    later: Windows  # for the target to value
    landing: Tensor  # [N] the step of `later` whose value follows each one's rewards

    @classmethod
    def gather(cls, draw: Replayed, device: torch.device) -> Self:
        rows, chains = draw.rows, draw.chains
        if rows.memory.shape[1]:  # The target has to live through the window too.
            later, landing = chains, (chains >= 0).cumsum()[draw.landing] - 1
        else:
            later, landing = chains.take(draw.landing)[:, None], np.arange(len(draw.landing))
        now = Minibatch(draw.windows, device)
        return cls(
            now=Windows.read(rows, now),
            masks=now.steps(rows.masks),
            continuous=now.steps(rows.continuous),
            discrete=now.steps(rows.discrete),
            noise=now.tensor(draw.noise),
            earned=now.tensor(draw.earned),
            weight=now.tensor(draw.weight),
            later=Windows.read(rows, Minibatch(later, device)),
            landing=now.tensor(landing),
        )


# Takes one gradient step at a learning rate, and returns its figures.
SoftStep = Callable[[SoftBatch, float], Tensor]


class EagerSAC:
    """A `SoftDescent` that calls the learner's own step. It reads the figures once, after the last."""

    def __init__(self, step: SoftStep, device: torch.device) -> None:
        self._step, self._device = step, device
        self.name = f"PyTorch on {device}"

    def __call__(self, draws: Iterable[Replayed], learning_rate: float) -> list[float]:
        sums = torch.zeros((), device=self._device)
        for draw in draws:
            sums = sums + self._step(SoftBatch.gather(draw, self._device), learning_rate)
        return sums.tolist()
