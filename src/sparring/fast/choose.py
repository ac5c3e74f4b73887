"""Building an algorithm for training: on which device, and whether anything stands in for its gradient steps."""

import logging
from functools import partial

import numpy as np
import torch
from torch import nn

from sparring.algorithms.base import Accelerator, Algorithm, guard_for, untrained_policy
from sparring.algorithms.dsac import DSAC
from sparring.algorithms.imitation import Cloning
from sparring.algorithms.poca import POCA
from sparring.algorithms.ppo import PPO
from sparring.algorithms.sac import SAC
from sparring.config.behavior import BehaviorSettings
from sparring.errors import ConfigError
from sparring.fast.actors import kernels_match
from sparring.fast.fused_dsac import FusedDSAC
from sparring.fast.fused_ppo import FusedPPO
from sparring.fast.fused_sac import FusedSAC
from sparring.fast.gpu import CudaRecorder, DeviceOptions, OnDevice
from sparring.fast.hardware import choose_device, useful_threads
from sparring.fast.inputs import convolves, is_stock, is_swish_mlp, own_modules, unknown_part
from sparring.fast.layer_kernels import fused_unroll
from sparring.fast.passes import is_large, processor_has_bfloat16
from sparring.fast.restated import changed_for_acting_only, changed_networks, has_own_loop, why_autograd
from sparring.fast.shared import Ranks, SharedSteps
from sparring.fast.towers import ActorTower, Towers
from sparring.fast.trial import why_untrusted
from sparring.nets.flat import FlatAdam
from sparring.nets.layers import Memory
from sparring.nets.policy import Policy
from sparring.spec import BehaviorSpec

logger = logging.getLogger(__name__)

_FIRST_CUDA_WITH_BFLOAT16 = 8  # compute capability
# What several learners keep in step, of PPO and of SAC.
_SHARED_PARTS = {"critic", "optimizer", "critics", "target", "alphas"}
_SHARED_PARTS |= {f"{name} optimizer" for name in ("policy", "critics", "alphas")}


def build_algorithm(
    spec: BehaviorSpec,
    settings: BehaviorSettings,
    rng: np.random.Generator,
    *,
    device: str | None = None,
    autograd: bool = False,
    ranks: Ranks | None = None,
) -> Algorithm:
    """The behavior's algorithm, untrained and ready to learn.

    Args:
        spec: the behavior's sensors and actions.
        settings: its settings, as they are in force.
        rng: for all that the algorithm draws with NumPy.
        device: where to learn; by default wherever is quickest.
        autograd: run the algorithm as it is written, even where a kernel or a CUDA graph could stand in.
        ranks: the processes that share its gradient steps, each of which must make this call.
    """
    if settings.traits.workers:
        if device not in (None, "cpu"):
            raise ConfigError(
                f"{settings.trainer_type} shares its model in main memory, and cannot use {device!r}. Use ppo there."
            )
        device = "cpu"
    policy = _untrained(spec, settings)
    place = choose_device(policy, device if ranks is None else str(ranks.device))
    if (
        ranks is None
        and _needs_trial(policy, settings, place)
        and not _passes_trial(spec, settings, place, autograd)
    ):
        place = torch.device("cpu")
    return _started(policy.to(place), settings, rng, autograd, ranks)


def policy_for_training(
    spec: BehaviorSpec, settings: BehaviorSettings, *, device: str | None = None
) -> Policy:
    """The algorithm's untrained policy, for learning from demonstrations alone."""
    policy = _untrained(spec, settings)
    policy.to(choose_device(policy, device))
    if changed_networks() is None:
        _fuse_memories(policy)
    return policy


def _started(
    policy: Policy,
    settings: BehaviorSettings,
    rng: np.random.Generator,
    autograd: bool,
    ranks: Ranks | None = None,
) -> Algorithm:
    kind = settings.algorithm
    with guard_for(kind):
        algorithm: Algorithm = kind(policy, settings, rng)
        if not hasattr(algorithm, "accelerator"):
            raise ConfigError(
                f"{kind.__name__}.__init__ must begin with super().__init__(policy, settings, rng). Add that line."
            )
        reason = "the settings ask for autograd" if autograd else why_autograd(kind)
        algorithm.start(
            _accelerator(algorithm, reason) if ranks is None else _shared(algorithm, reason, ranks)
        )
    if settings.behavioral_cloning is not None:
        algorithm.add_cloning(Cloning(policy, settings, rng))
    return algorithm


def _needs_trial(policy: Policy, settings: BehaviorSettings, device: torch.device) -> bool:
    """Only the built-in code is known to bear random observations, and to draw no numbers on the device."""
    return device.type != "cpu" and policy.body.is_builtin and why_autograd(settings.algorithm) is None


def _passes_trial(
    spec: BehaviorSpec, settings: BehaviorSettings, device: torch.device, autograd: bool
) -> bool:
    """Whether learning comes out on the device as on the CPU. If not, the log says so."""

    def build(
        place: torch.device | str, as_written: bool, own: BehaviorSettings, rng: np.random.Generator
    ) -> Algorithm:
        return _started(untrained_policy(spec, own).to(place), own, rng, as_written)

    why = why_untrusted(spec, settings, partial(build, device, autograd), partial(build, "cpu", True))
    if why is not None:
        logger.warning(
            "Learning on the CPU and not on %s, because %s. Please report this, with the card and PyTorch's version. "
            "--autograd tries the device without CUDA graphs and bfloat16.",
            device,
            why,
        )
    return why is None


def _untrained(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
    policy = untrained_policy(spec, settings)
    if (warning := changed_for_acting_only()) is not None:
        logger.warning(warning)
    return policy


def _accelerator(algorithm: Algorithm, reason: str | None) -> Accelerator:
    """The fastest way to take its gradient steps. With a `reason` for autograd, it runs as it is written."""
    policy, as_written = algorithm.policy, f"PyTorch on {algorithm.device}"
    if reason is not None:
        return Accelerator(f"{as_written}, since {reason}")
    if isinstance(algorithm, DSAC) and _is_on_cpu(policy) and _has_stock_layers(algorithm):
        _fuse_memories(policy)
        return FusedDSAC(algorithm)
    if isinstance(algorithm, PPO | SAC):
        if not _is_on_cpu(policy):
            return OnDevice(algorithm, _device_options(algorithm))
        if (lack := _beyond_kernels(algorithm)) is None:
            return FusedSAC(algorithm) if isinstance(algorithm, SAC) else _kernels_for(algorithm)
        as_written += f", since no kernel covers {lack}"
    elif algorithm.settings.traits.workers:
        as_written += ", in each worker"
    _fuse_memories(policy, *(part for part in algorithm.parts().values() if isinstance(part, nn.Module)))
    return Accelerator(as_written)


def _has_stock_layers(dsac: DSAC) -> bool:
    """Whether the actor and the critics are as they were built. What encodes their state may be anything."""
    layers = nn.ModuleList([dsac.policy.body.stack, dsac.policy.heads, dsac.critics])
    return is_stock(layers) and all(weight.requires_grad for weight in layers.parameters())


def _beyond_kernels(algorithm: PPO | SAC) -> str | None:
    """What its networks have for which the CPU's kernels would compute something else, if anything."""
    policy, body = algorithm.policy, algorithm.policy.body
    if (part := unknown_part(policy)) is not None:
        return part
    trained = nn.ModuleList(each.module for each in algorithm.parts().values() if isinstance(each, FlatAdam))
    weights = (weight for each in own_modules(trained) for weight in each.parameters(recurse=False))
    if not is_stock(trained, encoders_too=False) or not all(weight.requires_grad for weight in weights):
        return "frozen layers, or a critic that is not the built-in one"
    if isinstance(algorithm, PPO) and {*algorithm.critic.parameters()} & {*policy.parameters()}:
        return "weights that the actor and the critic share"
    if isinstance(algorithm, POCA | SAC) and body.activation != "swish":
        return f"the activation {body.activation}"
    if isinstance(algorithm, SAC) and (
        not is_swish_mlp(body) or body.memory is not None or policy.spec.arguments
    ):
        return "SAC with memory, goals, or sensors other than vectors"
    return None if kernels_match(policy) else "networks whose layers have been changed"


def _kernels_for(ppo: PPO) -> Accelerator:
    """`FusedPPO` for small networks, else `Towers`. Only the latter has the whole gradient for `max_grad_norm`."""
    body, hyper = ppo.policy.body, ppo.hyperparameters
    bfloat16 = _may_use_bfloat16(ppo) and processor_has_bfloat16()
    in_pieces = _has_large_layers(ppo) and hyper.batch_size > ActorTower.piece_size
    small = is_swish_mlp(body) and body.memory is None and not (bfloat16 or in_pieces)
    if small and type(ppo) is PPO and hyper.max_grad_norm is None:
        return FusedPPO(ppo)
    return Towers(ppo, bfloat16, useful_threads(with_pytorch=bfloat16 or not is_swish_mlp(body)))


def _shared(algorithm: Algorithm, reason: str | None, ranks: Ranks) -> Accelerator:
    """Gradient steps that the ranks share. Each differentiates the algorithm's own loss, be it a subclass's."""
    name = type(algorithm).__name__
    if not isinstance(algorithm, PPO | SAC) or has_own_loop(type(algorithm)):
        raise ConfigError(
            f"--learners splits the gradient steps of ppo, poca and sac, and {name} takes its own. Pass --learners 1."
        )
    if extra := algorithm.parts().keys() - _SHARED_PARTS:
        raise ConfigError(
            f"--learners cannot keep {name}'s {min(extra)!r} in step among its processes. "
            "Make it a part of the critic, or pass --learners 1."
        )
    if reason is not None:
        return SharedSteps(algorithm, DeviceOptions(), 1, ranks)
    threaded = _is_on_cpu(algorithm.policy) and _is_all_built_in(algorithm.policy)
    threads = useful_threads(with_pytorch=True) if threaded else 1
    return SharedSteps(algorithm, _device_options(algorithm), threads, ranks)


def _fuse_memories(*networks: nn.Module) -> None:
    """Give each memory on the CPU the quicker way through a window."""
    for module in nn.ModuleList(networks).modules():
        if type(module) is Memory and next(module.parameters()).is_cpu:
            module.use_unroll(fused_unroll)


def _is_all_built_in(policy: Policy) -> bool:
    return unknown_part(policy) is None and policy.body.is_builtin


def _is_on_cpu(policy: Policy) -> bool:
    return next(policy.parameters()).is_cpu


def _device_options(algorithm: Algorithm) -> DeviceOptions:
    """Whether to use CUDA graphs and bfloat16. Not for feature layers or a user's modules: they may read values."""
    policy, device = algorithm.policy, algorithm.device
    if device.type != "cuda" or not _is_all_built_in(policy):
        return DeviceOptions()
    # With memory, minibatches differ in shape. With a thread, CUDA could not sample actions during a recording.
    graphs = not (policy.memory_size or algorithm.settings.threaded)
    native = torch.cuda.get_device_capability(device)[0] >= _FIRST_CUDA_WITH_BFLOAT16
    return DeviceOptions(CudaRecorder(device) if graphs else None, native and _may_use_bfloat16(algorithm))


def _may_use_bfloat16(algorithm: Algorithm) -> bool:
    """Whether bfloat16 is allowed, and has large layers to work on."""
    large = convolves(algorithm.policy) or _has_large_layers(algorithm)
    return large and algorithm.settings.network_settings.precision == "auto"


def _has_large_layers(algorithm: Algorithm) -> bool:
    width = algorithm.settings.network_settings.hidden_units
    return is_large(min(algorithm.hyperparameters.batch_size, ActorTower.piece_size), width, width)
