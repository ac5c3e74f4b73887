"""What one of DSAC's updates costs, from the networks' sizes. No clock is read, so a seed repeats on any machine.

The rates were measured on one core of an AMD EPYC of 2023.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sparring.algorithms.off_policy import OffPolicyHyperparameters
from sparring.nets.shared import SharedPolicy
from sparring.rewards.streams import RewardStreams

_KERNEL_RATE, _PYTORCH_RATE = 30e6, 20e6  # multiply-adds a millisecond
_VALUE_RATE = 1e6  # inputs a millisecond, of layers that PyTorch runs
_SAMPLING_MS, _PYTORCH_STEP_MS = 0.25, 0.8  # whatever the size
_TRAINING = 3  # passes: one forward, and two back for the weights and the inputs


def update_ms(
    policy: SharedPolicy,
    critics: nn.Module,
    streams: RewardStreams,
    hyper: OffPolicyHyperparameters,
    policy_delay: int,
) -> float:
    """The milliseconds of processor time that an update takes on the fused kernels."""
    # The targets, and the actor that they follow, take one pass. The actor's turn goes through the critics
    # and back, if they read its actions.
    critic_passes = _TRAINING + 1 + (2 / policy_delay if policy.spec.continuous else 0)
    actor = _weights(policy.body.stack) + _weights(policy.heads)
    row = (critic_passes * _weights(critics) + (1 + _TRAINING / policy_delay) * actor) / _KERNEL_RATE
    fixed = _SAMPLING_MS
    if encoding := _encoding_ms(policy):
        # With memory, one pass along a window serves the steps and their successors.
        row += encoding * (_TRAINING + (not policy.memory_size))
        fixed += _PYTORCH_STEP_MS
    for signal in streams.signals.values():  # It rewards each replayed step afresh.
        row += hyper.n_step * _weights(signal) / _PYTORCH_RATE
        fixed += _PYTORCH_STEP_MS
    return fixed + hyper.batch_size * row


def _weights(network: nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters())


def _encoding_ms(policy: SharedPolicy) -> float:
    """One row's way to the state. A convolution uses its weights many times, so a row is put through to see."""
    body, device = policy.body, next(policy.parameters()).device
    costs = [0.0 if body.memory is None else _weights(body.memory) / _PYTORCH_RATE]

    def count(layer: nn.Module, inputs: Sequence[Tensor], output: Tensor) -> None:
        products = output.numel() * layer.get_parameter("weight")[0].numel()
        costs.append(products / _PYTORCH_RATE + inputs[0].numel() / _VALUE_RATE)

    kinds = nn.Linear, nn.Conv1d, nn.Conv2d
    hooks = [each.register_forward_hook(count) for each in body.modules() if isinstance(each, kinds)]
    with torch.no_grad():
        body.perceive([torch.zeros(2, *sensor.shape, device=device) for sensor in policy.spec.sensors])
    for hook in hooks:
        hook.remove()
    return costs[0] + sum(costs[1:]) / 2
