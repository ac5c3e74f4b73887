"""Soft actor-critic (Haarnoja et al., 2018) in ML-Agents' form: a state value with a target, and twin Qs."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.algorithms.base import Algorithm
from sparring.algorithms.common import Parts, learning_rate_at, load_state, state_of
from sparring.algorithms.protocol import Metrics
from sparring.config.behavior import BehaviorSettings
from sparring.config.hyperparameters import SACHyperparameters
from sparring.errors import ConfigError
from sparring.experience.replay import Replay, Replayed, transitions_in
from sparring.experience.table import Experience, Table
from sparring.fast.choose import choose_device, choose_sac_descent
from sparring.fast.eager_sac import SoftBatch
from sparring.fast.ranks import Ranks
from sparring.nets.flat import FlatAdam
from sparring.nets.policy import Policy
from sparring.nets.soft_critics import SoftCritics, SoftNetworks, Target
from sparring.ops.distributions import ActionDistribution
from sparring.ops.returns import n_step_returns
from sparring.ops.soft import FIGURES, SoftPolicy, activity, entropy_targets, explained_variance, taken_value
from sparring.rewards.streams import RewardStreams
from sparring.spec import BehaviorSpec
from sparring.steps import Array


class SAC(Algorithm):
    """A `Learner`. Call `replay.reserve()` before it learns."""

    Hyperparameters = SACHyperparameters
    sweep_space = {
        "hyperparameters.learning_rate": {"low": 0.0001, "high": 0.003, "log": True},
        "hyperparameters.batch_size": [64, 128, 256, 512],
        "hyperparameters.tau": {"low": 0.002, "high": 0.05, "log": True},
        "hyperparameters.init_entcoef": {"low": 0.01, "high": 1.0, "log": True},
        "hyperparameters.steps_per_update": [2, 5, 10, 20],
        "hyperparameters.n_step": [1, 3, 5],
        "reward_signals.extrinsic.gamma": [0.9, 0.95, 0.99, 0.995],
        "network_settings.hidden_units": [64, 128, 256],
        "network_settings.normalize": [False, True],
    }  # noqa: RUF012
    NOT_CAPTURED = ("networks", "_descent", "_tags", "_takes")

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        device: str | None,
        rng: np.random.Generator,
        ranks: Ranks | None = None,
    ) -> None:
        assert isinstance(settings.hyperparameters, SACHyperparameters)
        self._settings, self._hyper, self._rng = settings, settings.hyperparameters, rng
        self._window = settings.network_settings.window
        self.policy = Policy(spec, settings.network_settings, squashed=True)
        self.critics = SoftCritics(spec, settings.network_settings, len(settings.reward_signals))
        parts = bool(spec.continuous) + len(spec.branches)
        self.alphas = nn.ParameterDict({"log": torch.full((parts,), math.log(self._hyper.init_entcoef))})
        trained = {"policy": self.policy, "critics": self.critics, "alphas": self.alphas}
        self._device = choose_device(self.policy, device)
        # [functions, B] which branches each function takes, its own included
        takes = [[at in (0, *taken) for at in range(len(spec.branches))] for taken in spec.arguments]
        self._takes = torch.tensor(takes, device=self._device) if takes else None
        self._optimizers = {name: FlatAdam(module.to(self._device)) for name, module in trained.items()}
        target = Target(self.critics, self._optimizers["critics"], self._hyper.tau)
        self.target = target.network
        self.networks = SoftNetworks(self.policy, self.critics, target, self._optimizers)
        self._descent = choose_sac_descent(self.networks, self.step, settings, ranks)
        self.method = self._descent.name
        self.replay = Replay(spec, self.policy.memory_size, self._hyper.buffer_size)
        self.streams = RewardStreams(settings.reward_signals, self.policy, rng)
        self.optimizers = [*self._optimizers.values(), *self.streams.optimizers.values()]
        self._tags = [*FIGURES, *(f"Policy/{name.capitalize()} Value" for name in self.streams.names)]
        self.updates = 0
        self._unspent_steps = self._unspent_reward_steps = 0.0
        _compile_replay(spec)

    def ready(self, table: Table) -> bool:
        return table.transitions >= self._hyper.steps_per_update - self._unspent_steps

    def learn(self, experience: Experience, step: int) -> Metrics:
        hyper, transitions = self._hyper, experience.transitions()
        metrics, steps = self._store(experience, transitions), len(transitions)
        # By what is stored and not by the step, so that a resume without its replay warms up again.
        if len(self.replay) < min(max(hyper.buffer_init_steps, hyper.batch_size), hyper.buffer_size):
            return metrics
        updates, self._unspent_steps = divmod(self._unspent_steps + steps, hyper.steps_per_update)
        rate = learning_rate_at(step, self._settings)
        if updates:
            metrics |= self.update(rate, int(updates))
        return metrics | self._train_reward_models(steps) | {"Policy/Learning Rate": rate}

    def update(self, learning_rate: float, count: int = 1) -> Metrics:
        """Take `count` gradient steps of every network. Returns the means of their figures."""
        sums = self._descent((self.replayed(self._sample()) for _ in range(count)), learning_rate)
        self.updates += count
        means, named = [total / count for total in sums], len(self._tags)
        return dict(zip(self._tags, means, strict=False)) | _alpha_tags(means[named:], self.policy.spec)

    def replayed(self, chains: Array) -> Replayed:
        """Work out the rewards along [W, L + n_step] chains of replayed rows."""
        rows, (padded, steps) = self.replay.rows, transitions_in(chains)
        earned, weight, landing = n_step_returns(*self.streams.for_agents(rows, steps), chains, self._window)
        noise = self._rng.standard_normal((len(landing), self.policy.spec.continuous), np.float32)
        return Replayed(rows, chains, padded[:, : self._window], earned, weight, landing, noise)

    def step(self, batch: SoftBatch, learning_rate: float) -> Tensor:
        """One gradient step, which `fast/fused_sac.py` restates. Returns the figures that `ops/soft.py` lists."""
        losses, figures, levels = self.losses(batch)
        # The policy's loss runs through the critics, so they must not move before it has its gradient.
        for name, optimizer in self._optimizers.items():
            optimizer.descend(losses[name], learning_rate)
        self.networks.target.move()
        return torch.cat([figures, self._optimizers["policy"].gradients.norm()[None], levels])

    def losses(self, batch: SoftBatch) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """Each optimiser's loss; the figures before the gradient's norm; and those after it."""
        spec, critics = self.policy.spec, self.critics
        inputs, windows = self.policy.inputs(batch.now.observations), (batch.now.memory, batch.now.filled)
        distribution = self.policy.over_windows(inputs, batch.masks, *windows)
        was_active, active = self._activities(batch, distribution)
        now = SoftPolicy.draw(distribution, batch.noise, active)
        taken = batch.continuous.tanh()
        q1_all, q1_now = critics.q1(inputs, *windows, [taken, now.action])
        q2_all, q2_now = critics.q2(inputs, *windows, [taken, now.action.detach()])
        q1, q2 = (taken_value(q, batch.discrete, spec.branches, was_active) for q in (q1_all, q2_all))
        value, log_alpha = critics.value(inputs, *windows), self.alphas["log"]
        alpha, target = log_alpha.detach().exp(), self.q_targets(batch)

        with torch.no_grad():
            soft_value = now.state_value(q1_now, q2_now, alpha)
            entropy = now.entropy.mean(dim=0)
            wanted = entropy_targets(spec.continuous, spec.branches, batch.masks, active)
            surplus = entropy - wanted.mean(dim=0)
        q1_loss, q2_loss = 0.5 * F.mse_loss(q1, target), 0.5 * F.mse_loss(q2, target)
        value_loss, policy_loss = 0.5 * F.mse_loss(value, soft_value), now.loss(q1_now, alpha)
        critics_loss = q1_loss + q2_loss + value_loss
        losses = {"policy": policy_loss, "critics": critics_loss, "alphas": log_alpha @ surplus}
        with torch.no_grad():
            terms = policy_loss, value_loss, q1_loss, q2_loss, entropy.sum(), explained_variance(q1, target)
            return losses, torch.stack(terms), torch.cat([value.mean(dim=0), alpha])

    @torch.no_grad()
    def q_targets(self, batch: SoftBatch) -> Tensor:
        """[N, S] up to `n_step` rewards, then the target's value of the row that they lead to."""
        later = batch.later
        values = self.target(self.policy.inputs(later.observations), later.memory, later.filled)
        return batch.earned + batch.weight * values[batch.landing]

    def state_dict(self) -> dict[str, Any]:
        return state_of(self._saved_parts(), self.streams)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_state(state, self._saved_parts(), self.streams)

    def _activities(self, batch: SoftBatch, distribution: ActionDistribution) -> tuple[Tensor, Tensor]:
        """[N, B] which branches were active in the replayed actions, and how likely each is to be so now."""
        then = now = None
        if self._takes is not None:
            then = self._takes[batch.discrete[:, 0]]
            now = (distribution.branches[0].logits.softmax(dim=1)[:, :, None] * self._takes).sum(dim=1)
        branches = self.policy.spec.branches
        return activity(batch.masks, branches, then), activity(batch.masks, branches, now)

    def _saved_parts(self) -> Parts:
        optimizers = {f"{name} optimizer": optimizer for name, optimizer in self._optimizers.items()}
        return {"critics": self.critics, "target": self.target, "alphas": self.alphas, **optimizers}

    def _store(self, experience: Experience, transitions: Array) -> Metrics:
        """Rewards are worked out afresh whenever a step is replayed. These ones are only for the report."""
        self.policy.inputs.observe(experience.observations, transitions)
        self.replay.add(experience)
        if not self.streams.models:
            return {}
        self.streams.observe(experience, transitions)
        return self.streams.episode_rewards(experience, self.streams.for_agents(experience, transitions)[0])

    def _train_reward_models(self, steps: int) -> Metrics:
        owed, each = self._unspent_reward_steps + steps, self._hyper.reward_signal_steps_per_update
        updates, self._unspent_reward_steps = divmod(owed, each)
        if not self.streams.models:
            return {}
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


def _compile_replay(spec: BehaviorSpec) -> None:
    """Run the kernels that every update needs on one blank step, so that the first does not wait for them."""
    replay = Replay(spec, 0, 2)
    replay.rows = Experience.blank(spec, 0, 2)
    replay.add(Experience.rehearsal(spec, 0))
    chains = replay.follow(replay.sample(1, 1, np.random.default_rng(0)), 2)
    rewards = np.zeros((len(transitions_in(chains)[1]), 1), np.float32)
    n_step_returns(rewards, rewards, chains, 1)


def _alpha_tags(alphas: list[float], spec: BehaviorSpec) -> Metrics:
    tags = {"Policy/Continuous Entropy Coeff": alphas.pop(0)} if spec.continuous else {}
    return tags | ({"Policy/Discrete Entropy Coeff": sum(alphas) / len(alphas)} if alphas else {})
