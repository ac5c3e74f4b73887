"""A behavior's reward streams, side by side. `R` counts the transitions asked about and `S` the streams."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from sparring.config.behavior import (
    CuriositySettings,
    GAILSettings,
    LearnedRewardSettings,
    RewardSettings,
    RNDSettings,
)
from sparring.demos.load import configured_demonstrations
from sparring.errors import ConfigError
from sparring.experience.table import Experience
from sparring.nets.flat import FlatAdam
from sparring.nets.inputs import rows_at_once
from sparring.nets.policy import Policy
from sparring.rewards.curiosity import Curiosity
from sparring.rewards.episode_sums import EpisodeSums
from sparring.rewards.gail import GAIL
from sparring.rewards.model import RewardModel
from sparring.rewards.rnd import RND
from sparring.rewards.transitions import Transitions
from sparring.spec import BehaviorSpec
from sparring.steps import TERMINATED, Array


class RewardStreams:
    """The streams of `reward_signals`, each with its own gamma, strength and value head.

    `extrinsic` is the game's score. Every other has a model, which lives on the policy's device.
    """

    def __init__(
        self, signals: Mapping[str, RewardSettings], policy: Policy, rng: np.random.Generator
    ) -> None:
        self.names = list(signals)
        self._policy, self._device = policy, next(policy.parameters()).device
        learned = {name: each for name, each in signals.items() if isinstance(each, LearnedRewardSettings)}
        self.models = {
            name: _build(name, each, policy.spec, rng).to(self._device) for name, each in learned.items()
        }
        self.optimizers = {name: FlatAdam(model) for name, model in self.models.items()}
        self._rates = {name: each.learning_rate for name, each in learned.items()}
        self._gamma = np.array([signal.gamma for signal in signals.values()], np.float32)
        self._strength = np.array([signal.strength for signal in signals.values()], np.float32)
        self._episodic = np.array([name not in learned or self.models[name].episodic for name in signals])
        self._sums = EpisodeSums()

    def __len__(self) -> int:
        return len(self.names)

    @property
    def gamma(self) -> Array:
        """[S]."""
        return self._gamma

    def observe(self, table: Experience, rows: Array) -> None:
        """Show the models' normalisers newly played rows."""
        for model in self.models.values():
            model.observe(table.observations, rows)

    def for_agents(self, table: Experience, rows: Array) -> tuple[Array, Array]:
        """`for_outcomes` of agents that each learn alone: they are paid their own reward and their group's."""
        after = table.successor[rows]
        score = table.reward[after] + table.group_reward[after]
        return self.for_outcomes(table, rows, score, table.ending[after] == TERMINATED)

    def for_outcomes(self, table: Experience, rows: Array, score: Array, over: Array) -> tuple[Array, Array]:
        """[R, S] rewards times their strengths, and [R, S] discounts: gamma, or 0 where a stream is `over`."""
        rewards = np.empty((len(rows), len(self.names)), np.float32)
        for stream, name in enumerate(self.names):
            rewards[:, stream] = self._pay(self.models[name], table, rows) if name in self.models else score
        return rewards * self._strength, self._gamma * ~(over[:, None] & self._episodic)

    def learn(self, table: Experience, minibatches: Iterable[Array]) -> dict[str, float]:
        """Give each model one step on each array of rows, which may be padded with -1. Returns mean figures."""
        figures: dict[str, list[float]] = {}
        for rows in minibatches if self.models else ():
            batch = self._transitions(table, rows[rows >= 0])
            for name, model in self.models.items():
                loss, terms = model.loss(batch)
                self.optimizers[name].descend(loss, self._rates[name])
                for tag, term in terms.items():
                    figures.setdefault(tag, []).append(term.item())
        return {tag: sum(values) / len(values) for tag, values in figures.items()}

    def episode_rewards(self, table: Experience, rewards: Array) -> dict[str, float]:
        """What each model paid, on average, for the episodes that a table ends. Tables must come in order."""
        if not self.models or not len(sums := self._sums.add(table, rewards)):
            return {}
        means = dict(zip(self.names, sums.mean(axis=0).tolist(), strict=True))
        return {f"Policy/{name.capitalize()} Reward": means[name] for name in self.models}

    def tags(self, pattern: str, values: Array) -> dict[str, float]:
        """Each stream's mean of [R, S] values, under a tag such as `Policy/{} Value`."""
        means = values.mean(axis=0).tolist()
        return {pattern.format(name.capitalize()): mean for name, mean in zip(self.names, means, strict=True)}

    def state_dict(self) -> dict[str, Any]:
        """By stream. A learner's state holds these beside its own keys."""
        return {
            name: {"model": model.state_dict(), "optimizer": self.optimizers[name].state_dict()}
            for name, model in self.models.items()
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, model in self.models.items():
            model.load_state_dict(state[name]["model"])
            self.optimizers[name].load_state_dict(state[name]["optimizer"])

    @torch.no_grad()
    def _pay(self, model: RewardModel, table: Experience, rows: Array) -> Array:
        size = rows_at_once(table.observations)
        chunks = np.split(rows, range(size, len(rows), size))
        return torch.cat([model.reward(self._transitions(table, chunk)) for chunk in chunks]).numpy(
            force=True
        )

    def _transitions(self, table: Experience, rows: Array) -> Transitions:
        batch = Transitions.at(table, rows, self._device)
        return batch._replace(continuous=self._policy.heads.for_game(batch.continuous))


def _build(
    name: str, settings: LearnedRewardSettings, spec: BehaviorSpec, rng: np.random.Generator
) -> RewardModel:
    try:
        if isinstance(settings, GAILSettings):
            return GAIL(spec, settings, configured_demonstrations(settings, spec), rng)
        if isinstance(settings, RNDSettings):
            return RND(spec, settings)
        assert isinstance(settings, CuriositySettings)
        return Curiosity(spec, settings)
    except ConfigError as error:
        raise ConfigError(f"reward_signals.{name}: {error}") from error
