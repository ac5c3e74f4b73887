"""The one place where an accelerator is picked."""

import numpy as np
import torch
from torch import nn

from sparring.config.behavior import BehaviorSettings
from sparring.errors import ConfigError
from sparring.experience.samples import GroupSamples, Samples
from sparring.fast.eager import EagerActor, EagerDescent, Loss
from sparring.fast.eager_sac import EagerSAC, SoftStep
from sparring.fast.fused_actor import FusedActor
from sparring.fast.fused_ppo import FusedPPO
from sparring.fast.fused_sac import FusedSAC
from sparring.fast.lstm import fused_unroll
from sparring.fast.plain import has_images, is_plain, suits_kernels
from sparring.fast.products import is_large, processor_has_bfloat16
from sparring.fast.protocols import Actor, Descent, SamplesT_contra, SoftDescent
from sparring.fast.tower_descent import TowerDescent
from sparring.fast.towers import ActorTower, CriticTower, GroupTower
from sparring.nets.actor_critic import ActorCritic
from sparring.nets.flat import FlatAdam
from sparring.nets.group_critic import GroupCritic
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


def choose_ppo_descent(
    network: ActorCritic, optimizer: FlatAdam, loss: Loss[Samples], settings: BehaviorSettings
) -> Descent[Samples]:
    """The fastest way to minimise PPO's `loss`."""
    policy, critic = network.policy, network.critic
    if not _fusable(policy):
        return choose_descent(network, optimizer, loss)
    bfloat16 = _rounds_on_cpu(policy, settings)
    in_pieces = _has_large_layers(settings) and settings.hyperparameters.batch_size > ActorTower.piece_size
    if is_plain(policy) and not (bfloat16 or in_pieces):
        return FusedPPO(network, optimizer)
    if critic.body is None:
        return TowerDescent([ActorTower(policy, critic)], optimizer, bfloat16)
    return TowerDescent([CriticTower(policy, critic), ActorTower(policy)], optimizer, bfloat16)


def choose_poca_descent(
    policy: Policy,
    critic: GroupCritic,
    optimizer: FlatAdam,
    loss: Loss[GroupSamples],
    settings: BehaviorSettings,
) -> Descent[GroupSamples]:
    """The fastest way to minimise POCA's `loss`."""
    if not _fusable(policy):
        return choose_descent(optimizer.module, optimizer, loss)
    bfloat16 = _rounds_on_cpu(policy, settings)
    return TowerDescent([ActorTower(policy), GroupTower(policy, critic)], optimizer, bfloat16)


def choose_sac_descent(networks: SoftNetworks, step: SoftStep) -> SoftDescent:
    """The fastest way to take SAC's `step`."""
    if is_plain(networks.policy) and _fusable(networks.policy):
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
    return suits_kernels(policy) and next(policy.parameters()).is_cpu


def _rounds_on_cpu(policy: Policy, settings: BehaviorSettings) -> bool:
    """Whether bfloat16 is allowed, is quick on this processor, and has large layers to work on."""
    large = has_images(policy) or _has_large_layers(settings)
    return settings.network_settings.precision == "auto" and large and processor_has_bfloat16()


def _has_large_layers(settings: BehaviorSettings) -> bool:
    width = settings.network_settings.hidden_units
    return is_large(min(settings.hyperparameters.batch_size, ActorTower.piece_size), width, width)
