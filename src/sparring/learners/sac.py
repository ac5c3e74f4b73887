"""Soft actor-critic (Haarnoja et al., 2018) in ML-Agents' form: a state value with a target, and twin Qs."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.config.behavior import BehaviorSettings
from sparring.config.hyperparameters import SACHyperparameters
from sparring.errors import ConfigError
from sparring.experience.replay import Replay
from sparring.experience.table import Experience, Table
from sparring.experience.windows import Minibatch
from sparring.fast.choose import choose_device, choose_unroll
from sparring.learners.protocol import Metrics
from sparring.nets.flat import FlatAdam
from sparring.nets.policy import Policy
from sparring.nets.soft_critics import SoftCritics
from sparring.ops.returns import n_step_returns
from sparring.ops.schedules import LEARNING_RATE_FLOOR, scheduled
from sparring.ops.soft import SoftPolicy, entropy_targets, taken_value
from sparring.rewards.streams import RewardStreams
from sparring.spec import BehaviorSpec
from sparring.steps import Array


class SAC:
    """A `Learner`. Call `replay.reserve()` before it learns."""

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, device: str | None, rng: np.random.Generator
    ) -> None:
        assert isinstance(settings.hyperparameters, SACHyperparameters)
        self._settings, self._hyper, self._rng = settings, settings.hyperparameters, rng
        self._window = settings.network_settings.window
        self.policy = Policy(spec, settings.network_settings, squashed=True)
        self.critics = SoftCritics(spec, settings.network_settings, len(settings.reward_signals))
        self.target = copy.deepcopy(self.critics.value).requires_grad_(False)
        parts = bool(spec.continuous) + len(spec.branches)
        self.alphas = nn.ParameterDict({"log": torch.full((parts,), math.log(self._hyper.init_entcoef))})
        trained = {"policy": self.policy, "critics": self.critics, "alphas": self.alphas}
        self._device = choose_device(self.policy, device)
        choose_unroll(nn.ModuleList([*trained.values(), self.target]).to(self._device))
        self._optimizers = {name: FlatAdam(module) for name, module in trained.items()}
        self.replay = Replay(spec, self.policy.memory_size, self._hyper.buffer_size)
        self.method = f"PyTorch on {self._device}"
        self.streams = RewardStreams(settings.reward_signals, self.policy, rng)
        self.optimizers = [*self._optimizers.values(), *self.streams.optimizers.values()]
        self.updates = 0
        self._unspent_steps = self._unspent_reward_steps = 0.0

    def ready(self, table: Table) -> bool:
        return table.transitions >= self._hyper.steps_per_update - self._unspent_steps

    def learn(self, experience: Experience, step: int) -> Metrics:
        hyper, steps = self._hyper, len(experience.transitions())
        metrics = self._store(experience)
        # By what is stored and not by the step, so that a resume without its replay warms up again.
        if len(self.replay) < min(max(hyper.buffer_init_steps, hyper.batch_size), hyper.buffer_size):
            return metrics
        updates, self._unspent_steps = divmod(self._unspent_steps + steps, hyper.steps_per_update)
        progress = step / self._settings.max_steps
        rate = scheduled(hyper.learning_rate_schedule, hyper.learning_rate, LEARNING_RATE_FLOOR, progress)
        for _ in range(int(updates)):
            figures = self.update(rate)
            metrics |= {tag: metrics.get(tag, 0.0) + figure / updates for tag, figure in figures.items()}
        return metrics | self._train_reward_models(steps) | {"Policy/Learning Rate": rate}

    def update(self, learning_rate: float) -> Metrics:
        """One gradient step of every network."""
        losses, figures = self.losses(self._sample())
        # The policy's loss runs through the critics, so they must not move before it has its gradient.
        for name, optimizer in self._optimizers.items():
            optimizer.descend(losses[name], learning_rate)
        self._move_target()
        self.updates += 1
        return figures

    def losses(self, chains: Array) -> tuple[dict[str, Tensor], Metrics]:
        """Each optimiser's loss, and figures to report, on [W, L + n_step] chains of replayed rows."""
        rows, spec, critics = self.replay.rows, self.policy.spec, self.critics
        batch = Minibatch(_transitions(chains)[:, : self._window], self._device)
        inputs = self.policy.inputs([batch.steps(sensor) for sensor in rows.observations])
        masks = batch.steps(rows.masks)
        windows = batch.starts(rows.memory), batch.filled
        now = SoftPolicy.draw(self.policy.over_windows(inputs, masks, *windows))
        taken, choices = batch.steps(rows.continuous).tanh(), batch.steps(rows.discrete)
        q1_taken, q1_now = critics.q1(inputs, *windows, [taken, now.action])
        q2_taken, q2_now = critics.q2(inputs, *windows, [taken, now.action.detach()])
        value, log_alpha = critics.value(inputs, *windows), self.alphas["log"]
        alpha, target = log_alpha.detach().exp(), self.q_targets(chains)

        q1, q2 = (
            0.5 * F.mse_loss(taken_value(q, choices, spec.branches), target) for q in (q1_taken, q2_taken)
        )
        with torch.no_grad():
            soft_value = now.state_value(q1_now, q2_now, alpha)
            surplus = (now.entropy - entropy_targets(spec.continuous, spec.branches, masks)).mean(dim=0)
        value_loss, policy_loss = 0.5 * F.mse_loss(value, soft_value), now.loss(q1_now, alpha)
        figures = {
            "Losses/Policy Loss": policy_loss.item(),
            "Losses/Value Loss": value_loss.item(),
            "Losses/Q1 Loss": q1.item(),
            "Losses/Q2 Loss": q2.item(),
            "Policy/Entropy": now.entropy.sum(dim=1).mean().item(),
            **self.streams.tags("Policy/{} Value", value.numpy(force=True)),
            **_alpha_tags(alpha.tolist(), spec),
        }
        losses = {"policy": policy_loss, "critics": q1 + q2 + value_loss, "alphas": log_alpha @ surplus}
        return losses, figures

    @torch.no_grad()
    def q_targets(self, chains: Array) -> Tensor:
        """[N, S] up to `n_step` rewards, then the target's value of the row that they lead to."""
        rows, steps = self.replay.rows, _transitions(chains)
        rewards, discounts = np.zeros((2, *steps.shape, len(self.streams)), np.float32)
        rewards[steps >= 0], discounts[steps >= 0] = self.streams.for_agents(rows, steps[steps >= 0])
        earned, weight, landing = n_step_returns(rewards, discounts, steps >= 0, self._window)
        window = (steps[:, : self._window] >= 0).nonzero()[0]
        if self.policy.memory_size:  # The target has to live through the window too.
            place = (chains >= 0).cumsum().reshape(chains.shape) - 1
            future = self._target_values(chains)[place[window, landing]]
        else:
            future = self._target_values(chains[window, landing][:, None])
        return torch.from_numpy(earned + weight * future).to(self._device)

    def state_dict(self) -> dict[str, Any]:
        return {
            name: part.state_dict() for name, part in self._saved_parts().items()
        } | self.streams.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._saved_parts().items():
            part.load_state_dict(state[name])
        self.streams.load_state_dict(state)

    def _saved_parts(self) -> dict[str, nn.Module | FlatAdam]:
        optimizers = {f"{name} optimizer": optimizer for name, optimizer in self._optimizers.items()}
        return {"critics": self.critics, "target": self.target, "alphas": self.alphas, **optimizers}

    def _store(self, experience: Experience) -> Metrics:
        """Rewards are worked out afresh whenever a step is replayed. These ones are only for the report."""
        transitions = experience.transitions()
        self.policy.inputs.observe(experience.observations, transitions)
        self.replay.add(experience)
        if not self.streams.models:
            return {}
        self.streams.observe(experience, transitions)
        return self.streams.episode_rewards(experience, self.streams.for_agents(experience, transitions)[0])

    def _train_reward_models(self, steps: int) -> Metrics:
        owed, each = self._unspent_reward_steps + steps, self._hyper.reward_signal_steps_per_update
        updates, self._unspent_reward_steps = divmod(owed, each)
        draws = (self.replay.sample(self._hyper.batch_size, 1, self._rng) for _ in range(int(updates)))
        return self.streams.learn(self.replay.rows, draws)

    def _sample(self) -> Array:
        windows = max(min(self._hyper.batch_size, self._hyper.buffer_size) // self._window, 1)
        starts = self.replay.sample(windows, self._window, self._rng)
        if not len(starts):
            raise ConfigError(
                f"buffer_size is {self._hyper.buffer_size}: too small to hold a sequence with its outcome for "
                "this many agents. Raise it to many times the number of agents times sequence_length."
            )
        return self.replay.follow(starts, self._window + self._hyper.n_step)

    def _target_values(self, chains: Array) -> Array:
        rows, batch = self.replay.rows, Minibatch(chains, self._device)
        inputs = self.policy.inputs([batch.steps(sensor) for sensor in rows.observations])
        return self.target(inputs, batch.starts(rows.memory), batch.filled).numpy(force=True)

    @torch.no_grad()
    def _move_target(self) -> None:
        for target, value in zip(self.target.parameters(), self.critics.value.parameters(), strict=True):
            target.lerp_(value, self._hyper.tau)


def _transitions(chains: Array) -> Array:
    """The rows that have a successor in their chain, and -1 elsewhere. One column shorter."""
    return np.where(chains[:, 1:] >= 0, chains[:, :-1], -1)


def _alpha_tags(alphas: list[float], spec: BehaviorSpec) -> Metrics:
    tags = {"Policy/Continuous Entropy Coeff": alphas.pop(0)} if spec.continuous else {}
    return tags | ({"Policy/Discrete Entropy Coeff": sum(alphas) / len(alphas)} if alphas else {})
