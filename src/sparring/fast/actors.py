"""Ways to act with a policy, and the choice among them."""

import copy
from contextlib import nullcontext
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from sparring.algorithms.dsac import DSAC
from sparring.experience.table import Decisions
from sparring.fast.boards import ExplicitEncoder
from sparring.fast.head_kernels import choose_continuous, choose_discrete, choose_squashed
from sparring.fast.inputs import VectorInputs, has_images, has_swish_stack, is_swish_mlp, unknown_part
from sparring.fast.layer_kernels import affine, lstm_step, swish_layer
from sparring.fast.normalized_mlp import ExplicitMLP
from sparring.fast.perception import Perception
from sparring.fast.restated import changed_networks, why_autograd
from sparring.nets.custom import UserCode
from sparring.nets.layers import MLP, Memory
from sparring.nets.policy import ActionHeads, Policy
from sparring.nets.shared import SharedPolicy
from sparring.ops.distributions import ActionDistribution
from sparring.steps import Actions, Array

_MOST_WEIGHTS_TO_COPY = 2_000_000
_PROBE_ROWS, _PROBE_TOLERANCE = 4, 1e-3


class Actor(Protocol):
    """Acts with a policy's current weights."""

    name: str

    def __call__(self, observations: list[Array], masks: Array, memory: Array) -> Decisions:
        """Decide for D agents, given their columns of `Steps` and their [D, M] memories."""


class PolicyActor(Actor, Protocol):
    """An actor whose discrete choices can be steered."""

    def __call__(
        self, observations: list[Array], masks: Array, memory: Array, uniform: Array | None = None
    ) -> Decisions:
        """Any [D, branches] `uniform` numbers take the place of its own: each choice is that quantile of its branch."""


def choose_actor(policy: Policy, deterministic: bool, rng: np.random.Generator) -> PolicyActor:
    """The fastest way to act with this policy. A small one acts on the CPU, wherever it learns."""
    on_cpu = next(policy.parameters()).is_cpu
    if (
        type(policy) is SharedPolicy
        and on_cpu
        and ExplicitEncoder.covers(policy)
        and why_autograd(DSAC) is None
    ):
        return SharedActor(policy, deterministic, rng)
    if unknown_part(policy) is not None:
        return TorchActor(policy, deterministic)
    if not on_cpu:
        small = (
            policy.body.is_builtin
            and not has_images(policy)
            and sum(map(torch.numel, policy.parameters())) <= _MOST_WEIGHTS_TO_COPY
        )
        return CopyActor(policy, deterministic, rng) if small else TorchActor(policy, deterministic)
    if changed_networks() is None and kernels_match(policy):
        return FusedActor(policy, deterministic, rng)
    return TorchActor(policy, deterministic)


def kernels_match(policy: Policy) -> bool:
    """Whether the kernels decide as a policy on the CPU does, on a few random rows.

    Fingerprints show changes to what a network computes. This shows changes to the layers that it is built of.
    """
    # A user's module may not bear made-up rows. Kernels run only what follows it.
    if not (body := policy.body).is_builtin:
        later = nn.ModuleList(each for each in (body.stack, body.memory, policy.heads) if each is not None)
        known = nn.ModuleList, MLP, ActionHeads, Memory, nn.Linear, nn.LSTM
        return all(type(each) in known for each in later.modules())
    spec, rng = policy.spec, np.random.default_rng(0)
    observations = [
        rng.uniform(0, 255 if each.dtype == "uint8" else 4, (_PROBE_ROWS, *each.shape)).astype(each.dtype)
        for each in spec.sensors
    ]
    masks = np.ones((_PROBE_ROWS, sum(spec.branches)), np.bool_)
    memory = rng.random((_PROBE_ROWS, policy.memory_size), np.float32)
    theirs = TorchActor(policy, True)(observations, masks, memory)
    try:
        ours = FusedActor(policy, True, rng)(observations, masks, memory)
    except (AttributeError, TypeError, ValueError):  # A layer has other parameters than the kernels take.
        return False
    pairs = zip((ours.actions.continuous, *ours[1:]), (theirs.actions.continuous, *theirs[1:]), strict=True)
    return all(np.allclose(*pair, _PROBE_TOLERANCE, _PROBE_TOLERANCE, equal_nan=True) for pair in pairs)


class TorchActor:
    """Calls the policy, so it runs any network on any device."""

    def __init__(self, policy: Policy, deterministic: bool) -> None:
        self._policy, self._deterministic = policy, deterministic
        self._guard = (
            nullcontext() if type(policy) is Policy else UserCode(f"{type(policy).__name__}.forward")
        )
        self._device = next(policy.parameters()).device
        self.name = f"PyTorch on {self._device}"

    @torch.inference_mode()
    def __call__(
        self, observations: list[Array], masks: Array, memory: Array, uniform: Array | None = None
    ) -> Decisions:
        *sensors, allowed, before = (
            torch.asarray(column, device=self._device, copy=None if column.flags.writeable else True)
            for column in (*observations, masks, memory)
        )
        with self._guard:
            distribution, after = self._policy(sensors, allowed, before)
        continuous, discrete = distribution.choose(self._deterministic)
        if uniform is not None and not self._deterministic:
            discrete = _quantiles(
                distribution, torch.asarray(uniform, dtype=torch.float32, device=self._device)
            )
        log_prob = distribution.log_prob(continuous, discrete)
        actions = Actions(distribution.for_game(continuous).numpy(force=True), discrete.numpy(force=True))
        return Decisions(actions, *(part.numpy(force=True) for part in (continuous, log_prob, after)))


class FusedActor:
    """Acts on the CPU with BLAS products and compiled kernels. It reads the weights through NumPy views.

    Encoders are left to PyTorch, and so are hidden layers other than a stack of Swish layers.
    """

    def __init__(self, policy: Policy, deterministic: bool, rng: np.random.Generator) -> None:
        self._body = body = policy.body
        self._vectors = VectorInputs(policy) if is_swish_mlp(body) else None
        self._perception = Perception(policy, body.encoder if has_swish_stack(body) else body)
        self.name = "PyTorch's encoders and " * (self._vectors is None) + "fused CPU kernels"
        self._policy, self._head_weight = policy, policy.heads.output.weight
        self._view_weights()
        self._continuous = policy.spec.continuous
        self._branches = np.array(policy.spec.branches, np.int64)
        self._components = policy.spec.components
        self._deterministic = deterministic
        self._rng = rng

    def __call__(
        self, observations: list[Array], masks: Array, memory: Array, uniform: Array | None = None
    ) -> Decisions:
        if self._head_weight.data_ptr() != self._address:
            self._view_weights()
        units = self._perceive(observations)
        if self._lstm is not None:
            units, memory = self._lstm_step(units, memory, *self._lstm)
        outputs = affine(units, *self._heads)

        count = len(outputs)
        log_prob = np.empty((count, self._components), np.float32)
        continuous = for_game = outputs[:, :0]
        discrete = np.empty((count, 0), np.int64)
        if self._log_std is not None:
            continuous, for_game = choose_continuous(outputs, self._log_std, self._noise(count), log_prob)
        elif self._spread is not None:
            spread = affine(units, *self._spread)
            continuous, for_game = choose_squashed(outputs, spread, self._noise(count), log_prob)
        if len(self._branches):
            uniform = self._rng.random((count, len(self._branches))) if uniform is None else uniform
            masks = np.ascontiguousarray(masks)
            discrete = choose_discrete(outputs, masks, self._branches, uniform, self._deterministic, log_prob)
        return Decisions(Actions(for_game, discrete), continuous, log_prob, memory)

    def _view_weights(self) -> None:
        """Take NumPy views of the weights. They move to a new optimiser, or by `vector_to_parameters`."""
        body, heads = self._body, self._policy.heads
        self._address = self._head_weight.data_ptr()
        self._layers = [_views(layer) for layer in body.stack.layers] if has_swish_stack(body) else []
        self._lstm = None if body.memory is None else _views(body.memory)
        self._heads = _views(heads.output)
        self._log_std = None if heads.log_std is None else heads.log_std.detach().numpy()
        self._spread = None if heads.spread is None else _views(heads.spread)

    def _perceive(self, observations: list[Array]) -> Array:
        units = (self._vectors or self._perception.forward)(observations)
        if not self._body.is_builtin and not np.isfinite(units).all():
            self._body.check_finite(torch.from_numpy(units))
        for weight, bias in self._layers:
            units = swish_layer(units, weight, bias)
        return units

    @staticmethod
    def _lstm_step(units: Array, memory: Array, *lstm: Array) -> tuple[Array, Array]:
        """`Memory.step`: the [N, H] output and the [N, 2H] memories that follow."""
        input_weight, state_weight, input_bias, state_bias = lstm
        width = state_weight.shape[1]
        gates = affine(units, input_weight, input_bias)
        gates += affine(memory[:, :width].copy(), state_weight, state_bias)
        after = lstm_step(gates, np.ascontiguousarray(memory))
        return after[:, :width].copy(), after

    def _noise(self, count: int) -> Array:
        shape = count, self._continuous
        if self._deterministic:
            return np.zeros(shape, np.float32)
        return self._rng.standard_normal(shape, np.float32)


class SharedActor(FusedActor):
    """Acts likewise with a `SharedPolicy` that an `ExplicitEncoder` covers."""

    _policy: SharedPolicy

    def __init__(self, policy: SharedPolicy, deterministic: bool, rng: np.random.Generator) -> None:
        super().__init__(policy, deterministic, rng)
        self.name = "fused CPU kernels"

    def _view_weights(self) -> None:
        super()._view_weights()
        self._encoder, self._stack = (
            ExplicitEncoder(self._policy),
            ExplicitMLP(self._policy.body.stack, [], None),
        )

    def _perceive(self, observations: list[Array]) -> Array:
        return self._stack.hidden(self._encoder.forward(observations))


class CopyActor:
    """Acts for a small policy on a GPU, where a decision would wait longer for transfers than for sums.

    It acts with a copy on the CPU, which it refreshes when PyTorch has counted a change to the original.
    """

    def __init__(self, policy: Policy, deterministic: bool, rng: np.random.Generator) -> None:
        self._policy, self._copy = policy, copy.deepcopy(policy).cpu()
        self._watched = [*policy.parameters(), *policy.buffers()]
        self._changes = self._count_changes()
        self._actor = choose_actor(self._copy, deterministic, rng)
        self.name = f"{self._actor.name} on a copy"

    def __call__(
        self, observations: list[Array], masks: Array, memory: Array, uniform: Array | None = None
    ) -> Decisions:
        if (changes := self._count_changes()) != self._changes:
            self._copy.load_state_dict(self._policy.state_dict())
            self._changes = changes
        return self._actor(observations, masks, memory, uniform)

    def _count_changes(self) -> int:
        return sum(tensor._version for tensor in self._watched)


def _quantiles(distribution: ActionDistribution, uniform: Tensor) -> Tensor:
    """[N, B] each branch's first choice whose cumulative probability reaches its share of the total, from [N, B]."""
    choices = []
    for branch, share in zip(distribution.branches, uniform.unbind(dim=1), strict=True):
        cumulative = branch.logits.softmax(dim=1).cumsum(dim=1)
        # Above 0 and within the total, so that it never falls on a forbidden choice at either end.
        wanted = share.clamp(min=torch.finfo().tiny)[:, None] * cumulative[:, -1:]
        choices.append((cumulative < wanted).sum(dim=1))
    return torch.stack(choices, dim=1)


def _views(layer: nn.Module) -> list[Array]:
    return [parameter.detach().numpy() for parameter in layer.parameters()]
