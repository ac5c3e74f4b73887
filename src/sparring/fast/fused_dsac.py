"""DSAC's gradient step with an explicit backward pass. It restates `DSAC.optimize`, with the same letters.

Memory, and encoders other than a board's, stay with PyTorch: they give the states, and get the critics' gradients
at them back.
"""

import math
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sparring.algorithms.base import Accelerator
from sparring.algorithms.dsac import (
    ATOMS,
    DSAC,
    ENCODER_RATE,
    ActorReport,
    DSACSample,
    ReturnCritic,
    UpdateResult,
)
from sparring.fast import dsac_kernels as kernels
from sparring.fast.boards import ExplicitEncoder
from sparring.fast.inputs import TensorInputs, is_stock
from sparring.fast.layer_kernels import adam
from sparring.fast.normalized_mlp import ExplicitMLP
from sparring.nets.flat import FlatAdam
from sparring.nets.policy import LOG_STD_RANGE, Policy
from sparring.ops.distributions import FORBIDDEN_LOGIT, HALF_LOG_TAU
from sparring.steps import Array

_ATOMS = np.linspace(-1, 1, ATOMS, dtype=np.float32)
_TINY = np.float32(1e-30)  # keeps a logarithm finite


class _Draw(NamedTuple):
    """The policy's distribution, and an action from it."""

    logits: Array  # [N, K] masked
    raw_log_std: Array  # [N, A] before it is clamped
    scaled_noise: Array  # [N, A]
    unsquashed: Array  # [N, A]
    continuous: Array  # [N, A]
    choices: Array  # [N, B]


class FusedDSAC(Accelerator):
    """`DSAC.optimize` on the CPU, with any encoders and memory."""

    def __init__(self, dsac: DSAC) -> None:
        self._dsac, policy, optimizers = dsac, dsac.policy, dsac.optimizer
        explicit = ExplicitEncoder.covers(policy) and all(each.requires_grad for each in policy.parameters())
        super().__init__("fused CPU kernels" if explicit else "PyTorch's encoders and fused CPU kernels")
        self._encoder = ExplicitEncoder(policy, optimizers.get("state")) if explicit else None
        self._tensors = TensorInputs(policy) if is_stock(policy) else None
        heads = [*filter(None, [policy.heads.output, policy.heads.spread])]
        self._actor = ExplicitMLP(policy.body.stack, heads, optimizers["actor"])
        self._critics = [_explicit(each, optimizers["critics"]) for each in dsac.critics]
        self._targets = [_explicit(each, None) for each in dsac.targets]
        self._continuous, edges = policy.spec.continuous, np.cumsum((0, *policy.spec.branches))
        self._branches = [slice(*pair) for pair in pairwise(edges.tolist())]
        self._buffers = {
            name: [part.numpy() for part in (each.values, each.gradients, each.means, each.squares)]
            for name, each in optimizers.items()
        }

    def inputs(self, policy: Policy, observations: list[Array]) -> list[Tensor]:
        return super().inputs(policy, observations) if self._tensors is None else self._tensors(observations)

    def optimize(self, sample: DSACSample[Array], learning_rate: float, with_actor: bool) -> UpdateResult:
        dsac, encodes = self._dsac, "state" in self._dsac.optimizer
        if self._encoder is None:
            encoded, next_encoded = dsac.states(sample)
            states, next_states = encoded.detach().contiguous().numpy(), next_encoded.contiguous().numpy()
        else:
            sensors, later = dsac.replay.rows.observations, sample.chains.take(sample.next_places)
            next_states = self._encoder.forward([sensor.take(later, 0) for sensor in sensors])
            states = self._encoder.forward([sensor.take(sample.steps, 0) for sensor in sensors])
        targets, loss = self._return_targets(sample, next_states), 0.0
        outputs, d_states = self._outputs(self._critics, states, sample.continuous), []
        for critic, output in zip(self._critics, outputs, strict=True):
            returns = _returns(output, sample.choices)
            loss -= np.vdot(targets, np.log(returns + _TINY)) / len(states)
            d_output = _to_outputs((returns - targets) / np.float32(len(states)), sample.choices, output)
            wanted = slice(states.shape[1]) if encodes else None
            d_states.append(critic.backward([d_output], store=True, inputs=wanted))
        report = self._differentiate_actor(sample, states, outputs[0]) if with_actor else None
        if with_actor:
            self._descend("actor", [self._actor], learning_rate)
        self._descend("critics", self._critics, learning_rate)
        if encodes and self._encoder is not None:
            self._encoder.backward(reduce(np.add, d_states))
            self._descend("state", self._encoder.dense_layers, ENCODER_RATE * learning_rate)
        elif encodes:
            dsac.step_encoders(encoded, torch.from_numpy(reduce(np.add, d_states)), learning_rate)
        return UpdateResult(float(loss), float((targets @ _ATOMS).sum()) / len(states), report)

    def _return_targets(self, sample: DSACSample[Array], next_states: Array) -> Array:
        draw = self._draw(next_states, sample.next_masks, sample.normal[1], sample.gumbel[1])
        outputs = self._outputs(self._targets, next_states, draw.continuous)
        lower, *others = (_returns(output, draw.choices) for output in outputs)
        for other in others:
            np.copyto(lower, other, where=(other @ _ATOMS < lower @ _ATOMS)[:, None])
        return kernels.project(lower, sample.rewards, sample.discounts)

    def _differentiate_actor(self, sample: DSACSample[Array], states: Array, outputs: Array) -> ActorReport:
        """Store the actor's gradients. The first critic's `outputs` serve again unless they depend on the action."""
        draw, count = self._draw(states, sample.masks, sample.normal[0], sample.gumbel[0]), len(states)
        alpha, discrete_alpha = np.exp(self._dsac.alphas.log).astype(np.float32)
        d_output = np.empty((count, self._continuous + draw.logits.shape[1]), np.float32)
        d_heads, sums = [d_output], np.zeros(len(ActorReport._fields))
        if self._continuous:
            (outputs,) = self._outputs(self._critics[:1], states, draw.continuous)
            value, d_value = self._value(outputs, draw.choices)
            log_std, size = draw.raw_log_std.clip(*LOG_STD_RANGE), np.abs(draw.unsquashed)
            log_slope = 2 * (math.log(2) - size - np.log1p(np.exp(-2 * size)))  # of tanh
            entropy = (0.5 * np.square(sample.normal[0]) + log_std + HALF_LOG_TAU + log_slope).sum()
            d_mean = d_value * (np.square(draw.continuous) - 1) / alpha + 2 * draw.continuous
            d_output[:, : self._continuous] = d_mean
            d_heads.append((d_mean * draw.scaled_noise - 1) * (log_std == draw.raw_log_std))
            sums[:2] = -value / alpha - entropy, entropy
        for at, own in enumerate(self._branches):
            values = self._choice_values(outputs, np.delete(draw.choices, at, axis=1), own)
            wanted = _softmax(_masked(values / discrete_alpha, sample.masks[:, own]))
            policy = _softmax(draw.logits[:, own].copy())
            d_output[:, self._continuous :][:, own] = (policy - wanted) * sample.masks[:, own]
            log_wanted, log_policy = np.log(wanted + _TINY), np.log(policy + _TINY)
            sums -= np.array(
                [np.vdot(wanted, log_policy), 0, np.vdot(wanted, log_wanted), np.vdot(policy, log_policy)]
            )
        self._actor.backward([each / np.float32(count) for each in d_heads], store=True, inputs=None)
        return ActorReport(*(sums / count).tolist())

    def _value(self, outputs: Array, choices: Array) -> tuple[float, Array]:
        """The sum over rows of the first critic's value, and its [N, A] gradients at the continuous actions."""
        returns = _returns(outputs, choices)
        values = returns @ _ATOMS
        d_output = _to_outputs(returns * (_ATOMS - values[:, None]), choices, outputs)
        actions = slice(-self._continuous, None)
        return values.sum(), self._critics[0].backward([d_output], store=False, inputs=actions)

    @staticmethod
    def _choice_values(outputs: Array, others: Array, own: slice) -> Array:
        """[N, choices] the value of each choice of one branch, beside the `others` that were made."""
        logits = kernels.chosen(outputs, others)[:, None] + outputs[:, 1:][:, own]
        return (_softmax(logits.reshape(-1, ATOMS)) @ _ATOMS).reshape(len(others), -1)

    def _draw(self, states: Array, masks: Array, normal: Array, gumbel: Array) -> _Draw:
        output, *spread = self._actor.forward(states)
        logits, choices = (
            output[:, self._continuous :],
            np.empty((len(states), len(self._branches)), np.int64),
        )
        if self._branches:
            logits = _masked(logits, masks)
            for at, own in enumerate(self._branches):
                choices[:, at] = own.start + (logits[:, own] + gumbel[:, own]).argmax(axis=1)
        if not spread:
            return _Draw(logits, normal, normal, normal, normal, choices)
        scaled_noise = np.exp(spread[0].clip(*LOG_STD_RANGE)) * normal
        unsquashed = output[:, : self._continuous] + scaled_noise
        return _Draw(logits, spread[0], scaled_noise, unsquashed, np.tanh(unsquashed), choices)

    def _outputs(self, critics: list[ExplicitMLP], states: Array, continuous: Array) -> list[Array]:
        """[N, 1 + K, Z] for each critic."""
        inputs = np.concatenate([states, continuous], axis=1) if self._continuous else states
        return [critic.forward(inputs)[0].reshape(len(states), -1, ATOMS) for critic in critics]

    def _descend(self, name: str, networks: list[ExplicitMLP], learning_rate: float) -> None:
        optimizer, (values, gradients, means, squares) = self._dsac.optimizer[name], self._buffers[name]
        if finite := math.isfinite(gradients @ gradients):
            adam(values, gradients, means, squares, optimizer.steps + 1, float(learning_rate))
        optimizer.count(finite, not finite)
        for network in networks:
            network.normalize_rows()


def _explicit(critic: nn.Module, optimizer: FlatAdam | None) -> ExplicitMLP:
    assert isinstance(critic, ReturnCritic)
    return ExplicitMLP(critic.stack, [critic.heads], optimizer)


def _softmax(logits: Array) -> Array:
    kernels.softmax(logits)
    return logits


def _returns(outputs: Array, choices: Array) -> Array:
    """[N, Z] probabilities."""
    return _softmax(kernels.chosen(outputs, choices))


def _to_outputs(d_logits: Array, choices: Array, outputs: Array) -> Array:
    return kernels.chosen_backward(d_logits, choices, outputs.shape[1]).reshape(len(outputs), -1)


def _masked(logits: Array, allowed: Array) -> Array:
    return np.where(allowed, logits, np.float32(FORBIDDEN_LOGIT))
