"""The one place where an accelerator is picked."""

import logging
import shutil

import numpy as np
import torch
from torch import nn

from sparring.config.behavior import BehaviorSettings
from sparring.config.hyperparameters import POCAHyperparameters
from sparring.errors import ConfigError
from sparring.experience.resident import Resident
from sparring.experience.samples import EitherSamples, GroupSamples, Samples
from sparring.fast.copy_actor import CopyActor
from sparring.fast.device import Acceleration, DeviceDescent, DeviceSAC
from sparring.fast.eager import EagerActor, EagerDescent, Loss
from sparring.fast.eager_sac import EagerSAC, SoftStep
from sparring.fast.fused_actor import FusedActor
from sparring.fast.fused_ppo import FusedPPO
from sparring.fast.fused_sac import FusedSAC
from sparring.fast.graphs import CudaRecorder
from sparring.fast.lstm import fused_unroll
from sparring.fast.plain import has_images, is_dense, is_plain, suits_kernels
from sparring.fast.products import is_large, processor_has_bfloat16
from sparring.fast.protocols import Actor, Descent, SoftDescent
from sparring.fast.ranks import Ranks
from sparring.fast.shared import SharedDescent, SharedSAC
from sparring.fast.threads import Crew, useful_threads
from sparring.fast.tower_descent import TowerDescent
from sparring.fast.towers import ActorTower, CriticTower, GroupTower, Tower
from sparring.nets.actor_critic import ActorCritic
from sparring.nets.flat import FlatAdam
from sparring.nets.group_critic import GroupCritic
from sparring.nets.memory import Memory
from sparring.nets.policy import Policy
from sparring.nets.soft_critics import SoftNetworks

logger = logging.getLogger(__name__)

_WIDE = 256  # hidden units, from which a network with memory is worth a GPU
_MOST_WEIGHTS_TO_COPY = 2_000_000
_FIRST_CUDA_WITH_BFLOAT16 = 8  # compute capability
_INSTALL_CUDA = "Install a CUDA build of PyTorch that suits the card and its driver (docs/install.md, https://pytorch.org)"


def choose_device(policy: Policy, requested: str | None) -> torch.device:
    """Where to learn: on the device asked for. Otherwise on CUDA if it works, unless the network is small."""
    if requested is not None:
        return usable_device(requested)
    small = is_plain(policy) or (is_dense(policy.body) and policy.body.stack.width < _WIDE)
    if small and _lacks_cuda_for_the_card():
        logger.info(
            "PyTorch was built without CUDA. A network this small learns on the CPU anyway. For larger ones: %s.",
            _INSTALL_CUDA,
        )
    return torch.device("cuda" if not small and _cuda_works() else "cpu")


def choose_devices(learners: int, requested: str | None) -> list[torch.device]:
    """One for each rank: GPUs in a row from the one asked for, or else the CPU for all."""
    first = usable_device(requested or ("cuda" if _cuda_works() else "cpu"))
    if first.type == "cpu":
        return [first] * learners
    if first.type != "cuda" or not torch.distributed.is_nccl_available():
        raise ConfigError(
            f"Several learners cannot share the device {first}: that takes CUDA and NCCL, which PyTorch has on "
            "Linux only. Pass --learners 1, or --torch-device cpu."
        )
    start, count = first.index or 0, torch.cuda.device_count()
    if start + learners > count:
        raise ConfigError(
            f"--learners {learners} needs the GPUs cuda:{start} to cuda:{start + learners - 1}, but PyTorch sees "
            f"{count}. Lower --learners, or check CUDA_VISIBLE_DEVICES."
        )
    return [torch.device("cuda", start + rank) for rank in range(learners)]


def usable_device(name: str) -> torch.device:
    """The named device, once it has done a sum."""
    if failure := _failure_on(name):
        remedy = _INSTALL_CUDA if name.startswith("cuda") else "Install a build of PyTorch for that device"
        raise ConfigError(
            f"PyTorch cannot use the device {name!r}: {failure}. {remedy}, or pass --torch-device cpu."
        )
    return torch.device(name)


def _failure_on(device: str) -> str | None:
    """Why a device cannot be used. A GPU that this build has no code for holds tensors, and fails at a kernel."""
    try:
        one = torch.zeros(1, 1, device=device) + 1
        (one @ one).cpu()
    except Exception as error:  # The type depends on the back end and on how PyTorch was built.
        return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
    return None


def _cuda_works() -> bool:
    """If there is an NVIDIA card that cannot be used, the log says why."""
    if torch.cuda.is_available():
        if (failure := _failure_on("cuda")) is None:
            return True
        reason = f"PyTorch sees a GPU but cannot compute on it: {failure}"
    elif _lacks_cuda_for_the_card():
        reason = f"this machine has an NVIDIA driver, but PyTorch {torch.__version__} was built without CUDA"
    else:
        return False
    logger.warning(
        "Learning on the CPU, because %s. %s. --torch-device cpu silences this.", reason, _INSTALL_CUDA
    )
    return False


def _lacks_cuda_for_the_card() -> bool:
    """PyPI's wheel for Windows has none."""
    return torch.version.cuda is None and shutil.which("nvidia-smi") is not None


def choose_actor(policy: Policy, deterministic: bool, rng: np.random.Generator) -> Actor:
    """The fastest way to act with this policy. A small one acts on the CPU, wherever it learns."""
    if suits_kernels(policy):
        if _is_on_cpu(policy):
            return FusedActor(policy, deterministic, rng)
        if not has_images(policy) and sum(map(torch.numel, policy.parameters())) <= _MOST_WEIGHTS_TO_COPY:
            return CopyActor(policy, deterministic, rng)
    return EagerActor(policy, deterministic)


def choose_ppo_descent(
    network: ActorCritic,
    optimizer: FlatAdam,
    loss: Loss[Samples],
    resident: Resident,
    settings: BehaviorSettings,
    ranks: Ranks | None = None,
) -> Descent[Samples]:
    """The fastest way to minimise PPO's `loss`."""
    policy, critic = network.policy, network.critic
    if (descent := _autograd_descent(policy, optimizer, loss, resident, settings, ranks)) is not None:
        return descent
    bfloat16 = _rounds_on_cpu(policy, settings)
    in_pieces = _has_large_layers(settings) and settings.hyperparameters.batch_size > ActorTower.piece_size
    if is_plain(policy) and not (bfloat16 or in_pieces):
        return FusedPPO(network, optimizer)
    if critic.body is None:
        return _tower_descent([ActorTower(policy, critic)], policy, optimizer, bfloat16)
    return _tower_descent([CriticTower(policy, critic), ActorTower(policy)], policy, optimizer, bfloat16)


def choose_poca_descent(
    policy: Policy,
    critic: GroupCritic,
    optimizer: FlatAdam,
    loss: Loss[GroupSamples],
    resident: Resident,
    settings: BehaviorSettings,
    ranks: Ranks | None = None,
) -> Descent[GroupSamples]:
    """The fastest way to minimise POCA's `loss`."""
    if (descent := _autograd_descent(policy, optimizer, loss, resident, settings, ranks)) is not None:
        return descent
    hyper = settings.hyperparameters
    assert isinstance(hyper, POCAHyperparameters)
    towers: list[Tower] = [ActorTower(policy), GroupTower(policy, critic, hyper.clips_baseline)]
    return _tower_descent(towers, policy, optimizer, _rounds_on_cpu(policy, settings))


def choose_sac_descent(
    networks: SoftNetworks, step: SoftStep, settings: BehaviorSettings, ranks: Ranks | None = None
) -> SoftDescent:
    """The fastest way to take SAC's `step`."""
    policy = networks.policy
    if ranks is not None:
        return SharedSAC(step, networks, _shared_acceleration(policy, settings), ranks)
    if not _is_on_cpu(policy):
        return DeviceSAC(step, list(networks.optimizers.values()), _acceleration(policy, settings))
    if is_plain(policy) and suits_kernels(policy) and not policy.spec.arguments:
        return FusedSAC(networks)
    choose_unroll(nn.ModuleList([policy, networks.critics, networks.target.network]))
    return EagerSAC(step, torch.device("cpu"))


def choose_unroll(network: nn.Module) -> None:
    """Give each memory in the network the fastest way through a window."""
    for module in network.modules():
        if isinstance(module, Memory) and next(module.parameters()).is_cpu:
            module.unroll = fused_unroll


def choose_crew(policy: Policy) -> Crew:
    """Threads for PyTorch to value the parts of a table on."""
    return Crew(useful_threads(with_pytorch=True) if _is_on_cpu(policy) and suits_kernels(policy) else 1)


def _tower_descent(towers: list[Tower], policy: Policy, optimizer: FlatAdam, bfloat16: bool) -> TowerDescent:
    threads = useful_threads(with_pytorch=bfloat16 or not is_dense(policy.body))
    return TowerDescent(towers, optimizer, bfloat16, threads)


def _autograd_descent(
    policy: Policy,
    optimizer: FlatAdam,
    loss: Loss[EitherSamples],
    resident: Resident,
    settings: BehaviorSettings,
    ranks: Ranks | None,
) -> Descent[EitherSamples] | None:
    """The way to minimise any `loss` where the CPU's kernels do not apply. None where they do."""
    if ranks is not None:
        return SharedDescent(loss, optimizer, resident, _shared_acceleration(policy, settings), ranks)
    if not _is_on_cpu(policy):
        return DeviceDescent(loss, optimizer, resident, _acceleration(policy, settings))
    if suits_kernels(policy):
        return None
    choose_unroll(optimizer.module)
    return EagerDescent(loss, optimizer)


def _is_on_cpu(policy: Policy) -> bool:
    return next(policy.parameters()).is_cpu


def _acceleration(policy: Policy, settings: BehaviorSettings) -> Acceleration:
    """Feature layers wait for the device, and a user's encoder may: neither gets a graph, or bfloat16."""
    device = next(policy.parameters()).device
    if device.type != "cuda" or not suits_kernels(policy):
        return Acceleration(None, bfloat16=False)
    # With memory, minibatches differ in shape. With a thread, CUDA could not sample actions during a recording.
    graphs = not (policy.memory_size or settings.threaded)
    native = torch.cuda.get_device_capability(device)[0] >= _FIRST_CUDA_WITH_BFLOAT16
    return Acceleration(CudaRecorder(device) if graphs else None, native and _may_round(policy, settings))


def _shared_acceleration(policy: Policy, settings: BehaviorSettings) -> Acceleration:
    """A step that waits for other processes cannot be recorded."""
    return _acceleration(policy, settings)._replace(recorder=None)


def _rounds_on_cpu(policy: Policy, settings: BehaviorSettings) -> bool:
    return _may_round(policy, settings) and processor_has_bfloat16()


def _may_round(policy: Policy, settings: BehaviorSettings) -> bool:
    """Whether bfloat16 is allowed, and has large layers to work on."""
    large = has_images(policy) or _has_large_layers(settings)
    return large and settings.network_settings.precision == "auto"


def _has_large_layers(settings: BehaviorSettings) -> bool:
    width = settings.network_settings.hidden_units
    return is_large(min(settings.hyperparameters.batch_size, ActorTower.piece_size), width, width)
