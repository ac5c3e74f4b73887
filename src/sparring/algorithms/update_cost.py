"""What one of DSAC's updates costs, from the networks' sizes. No clock is read, so a seed repeats on any machine.

The rates were fitted on one core of a Xeon of 2023, which multiplied small matrices at 85 GFLOP/s.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sparring.config.behavior import BehaviorSettings
from sparring.nets.boards import BoardConvolution
from sparring.nets.shared import SharedPolicy
from sparring.rewards.streams import RewardStreams

# A millisecond's worth of multiply-adds, of weights to optimise, and of observed values to fetch and scale.
_PRODUCTS, _WEIGHTS, _VALUES = 35e6, 6e5, 1.5e6
_UPDATE_MS, _PYTORCH_STEP_MS, _MEMORY_MS = 0.4, 3.0, 0.3  # whatever the size
_OCCUPIED = 0.25  # about this share of a board's planes is not 0
_TRAINING = 3  # passes: one forward, and two back for the weights and the inputs


def update_ms(
    policy: SharedPolicy,
    critics: nn.Module,
    streams: RewardStreams,
    settings: BehaviorSettings,
    policy_delay: int,
) -> float:
    """The milliseconds of processor time that an update takes on the fused kernels."""
    hyper: Any = settings.hyperparameters
    # The targets, and the actor that they follow, take one pass. The actor's turn goes through one of two critics
    # and back, if they read its actions.
    critic_passes = _TRAINING + 1 + bool(policy.spec.continuous) / policy_delay
    actor = _weights(policy.body.stack) + _weights(policy.heads)
    products = critic_passes * _weights(critics) + (1 + _TRAINING / policy_delay) * actor
    encoding, in_pytorch = _encoding(policy)
    products += (_TRAINING + 1) * encoding
    products += sum(
        hyper.n_step * _weights(each) for each in streams.signals.values()
    )  # Rewards are paid afresh.
    values = 2 * sum(math.prod(sensor.shape) for sensor in policy.spec.sensors)
    fixed = (
        _UPDATE_MS + _MEMORY_MS * bool(policy.memory_size) + (_weights(policy) + _weights(critics)) / _WEIGHTS
    )
    fixed += _PYTORCH_STEP_MS * (
        in_pytorch + len(streams.signals) + (settings.behavioral_cloning is not None)
    )
    return fixed + hyper.batch_size * (products / _PRODUCTS + values / _VALUES)


def _weights(network: nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters())


def _encoding(policy: SharedPolicy) -> tuple[float, bool]:
    """The multiply-adds on one row's way to the state, and whether PyTorch has to do them.

    A convolution uses its weights many times, so rows are put through to see.
    """
    body, device = policy.body, next(policy.parameters()).device
    recurrent = 0 if body.memory is None else _weights(body.memory)
    boards = [each.convolution for each in body.modules() if isinstance(each, BoardConvolution)]
    products: dict[nn.Module, float] = {}

    def count(layer: nn.Module, _: Sequence[Tensor], output: Tensor) -> None:
        share = _OCCUPIED if layer in boards and not recurrent else 1
        products[layer] = share * output.numel() / 2 * layer.get_parameter("weight")[0].numel()

    kinds = nn.Linear, nn.Conv1d, nn.Conv2d
    hooks = [each.register_forward_hook(count) for each in body.modules() if isinstance(each, kinds)]
    with torch.no_grad():
        body.perceive(
            policy.inputs([torch.zeros(2, *each.shape, device=device) for each in policy.spec.sensors])
        )
    for hook in hooks:
        hook.remove()
    return sum(products.values()) + recurrent, len(products) > 2 * len(
        boards
    )  # Each board has a dense layer too.
