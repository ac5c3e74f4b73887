"""The one place where an accelerator is picked."""

import numpy as np
import torch
from torch import nn

from sparring.errors import ConfigError
from sparring.experience.samples import Samples
from sparring.fast.eager import EagerActor, EagerDescent, Loss
from sparring.fast.eager_sac import EagerSAC, SoftStep
from sparring.fast.fused_actor import FusedActor
from sparring.fast.fused_ppo import FusedPPO
from sparring.fast.fused_sac import FusedSAC
from sparring.fast.lstm import fused_unroll
from sparring.fast.plain import is_plain
from sparring.fast.protocols import Actor, Descent, SamplesT_contra, SoftDescent
from sparring.nets.actor_critic import ActorCritic
from sparring.nets.flat import FlatAdam
from sparring.nets.memory import Memory
from sparring.nets.policy import Policy
from sparring.nets.soft_critics import SoftNetworks


def choose_device(policy: Policy, requested: str | None) -> torch.device:
    """The device asked for. Otherwise CUDA if there is one, unless the fused CPU path covers the policy."""
    if requested is None:
        return torch.device("cuda" if not is_plain(policy) and torch.cuda.is_available() else "cpu")
    return usable_device(requested)


def usable_device(name: str) -> torch.device:
    """The named device, once it has held a tensor."""
    try:
        torch.zeros(1, device=name).cpu()
    except Exception as error:  # The type depends on the back end and on how PyTorch was built.
        raise ConfigError(
            f"PyTorch cannot use the device {name!r}: {str(error).splitlines()[0]} "
            "Pass --torch-device cpu, or install a build of PyTorch for that device."
        ) from error
    return torch.device(name)


def choose_actor(policy: Policy, deterministic: bool, rng: np.random.Generator) -> Actor:
    """The fastest way to act with this policy."""
    return FusedActor(policy, deterministic, rng) if _fusable(policy) else EagerActor(policy, deterministic)


def choose_ppo_descent(network: ActorCritic, optimizer: FlatAdam, loss: Loss[Samples]) -> Descent[Samples]:
    """The fastest way to minimise PPO's `loss`."""
    return (
        FusedPPO(network, optimizer) if _fusable(network.policy) else choose_descent(network, optimizer, loss)
    )


def choose_sac_descent(networks: SoftNetworks, step: SoftStep) -> SoftDescent:
    """The fastest way to take SAC's `step`."""
    if _fusable(networks.policy):
        return FusedSAC(networks)
    choose_unroll(nn.ModuleList([networks.policy, networks.critics, networks.target.network]))
    return EagerSAC(step, next(networks.policy.parameters()).device)


def choose_descent(
    network: nn.Module, optimizer: FlatAdam, loss: Loss[SamplesT_contra]
) -> Descent[SamplesT_contra]:
    """The fastest way to minimise any `loss`."""
    choose_unroll(network)
    return EagerDescent(loss, optimizer)


def choose_unroll(network: nn.Module) -> None:
    """Give each memory in the network the fastest way through a window."""
    for module in network.modules():
        if isinstance(module, Memory) and next(module.parameters()).is_cpu:
            module.unroll = fused_unroll


def _fusable(policy: Policy) -> bool:
    return is_plain(policy) and next(policy.parameters()).device.type == "cpu"
