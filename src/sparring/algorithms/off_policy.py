"""The base class of algorithms that learn from a replay buffer."""

from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from sparring.algorithms.base import Algorithm, Metrics, State, Traits, as_metrics, mean_metrics
from sparring.algorithms.hyperparameters import hyperparameters_as
from sparring.algorithms.transitions import TransitionBatch
from sparring.config.behavior import BehaviorSettings
from sparring.config.fields import Count, NonNegative, Positive, PositiveCount, Section, derive
from sparring.errors import ConfigError
from sparring.experience.replay import Replay, transitions_in
from sparring.experience.table import Experience, Table
from sparring.nets.policy import Policy
from sparring.ops.returns import n_step_returns
from sparring.steps import Array

_MOST_UPDATES_OWED = 32  # while a thread learns and the game goes on


class OffPolicyHyperparameters(Section):
    """How steps are kept and replayed."""

    batch_size: PositiveCount = 128
    """Steps in one gradient step."""
    buffer_size: PositiveCount = 50000
    """Steps that the replay buffer holds."""
    learning_rate: NonNegative = 3e-4
    """The optimiser's step size at the start of the run."""
    buffer_init_steps: Count = 0
    """Steps gathered before learning starts."""
    steps_per_update: Positive = 1.0
    """Steps for each gradient step of the policy."""
    save_replay_buffer: bool = False
    """Save the replay buffer with each checkpoint, and reload it on resume."""
    reward_signal_steps_per_update: Positive = 1.0
    """Steps for each gradient step of the reward models. By default as steps_per_update."""
    n_step: Annotated[PositiveCount, Field(le=1000)] = 1
    """Rewards summed before the critic takes over."""

    @model_validator(mode="after")
    def _follow_steps_per_update(self) -> Self:
        derive(self, "reward_signal_steps_per_update", self.steps_per_update)
        return self


class OffPolicyAlgorithm(Algorithm):
    """Keeps what is played in a replay buffer, and calls `update` on a sample of it every `steps_per_update` steps.

    In such a batch, `rewards` are the discounted sums of `n_step` rewards, and `next_observations` and `discounts`
    are those that follow them. The run reserves the buffer's memory before the first `learn`.
    """

    Hyperparameters: ClassVar[type[OffPolicyHyperparameters]] = OffPolicyHyperparameters
    replay: Replay

    @classmethod
    def traits(cls, settings: BehaviorSettings) -> Traits:
        hyper = hyperparameters_as(OffPolicyHyperparameters, settings, OffPolicyAlgorithm)
        return Traits(
            off_policy=True,
            rollout_steps=_MOST_UPDATES_OWED * hyper.steps_per_update,
            saves_replay=hyper.save_replay_buffer,
            batch_steps=hyper.batch_size,
            buffer_steps=hyper.buffer_size,
            buffer_key="buffer_size",
            first_update_key="buffer_init_steps",
            gentler_updates="a higher batch_size",
        )

    def __init__(self, policy: Policy, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, rng)
        self.replay = Replay(policy.spec, policy.memory_size, self.hyperparameters.buffer_size)
        self._unspent_steps = self._unspent_reward_steps = 0.0

    def ready(self, table: Table) -> bool:
        return table.transitions >= self.hyperparameters.steps_per_update - self._unspent_steps

    def learn(self, experience: Experience, step: int) -> Metrics:
        """Store the table, and make the updates that its steps have earned."""
        hyper, transitions = self.hyperparameters, experience.transitions()
        metrics, steps = self.add_to_replay(experience, transitions), len(transitions)
        # By what is stored and not by the step, so that a resume without its replay warms up again.
        if len(self.replay) < min(max(hyper.buffer_init_steps, hyper.batch_size), hyper.buffer_size):
            return metrics
        updates, self._unspent_steps = divmod(self._unspent_steps + steps, hyper.steps_per_update)
        if updates:
            metrics |= self.replay_updates(int(updates), step)
        return metrics | self._train_reward_signals(steps)

    def add_to_replay(self, experience: Experience, transitions: Array) -> Metrics:
        """Put a table into the replay. Returns what the reward signals would now pay for the episodes that it ends."""
        self.observe(experience, transitions)
        self.replay.add(experience)
        if not self.streams.signals:
            return {}
        return self.streams.episode_rewards(experience, self.streams.for_agents(experience, transitions)[0])

    def replay_updates(self, count: int, step: int) -> Metrics:
        """Make so many updates, and count them. Returns the means of their metrics."""
        history = []
        for _ in range(count):
            history.append(as_metrics(self.update(self.sample(), step)))
            self.updates += 1
        return mean_metrics(history)

    def sample(self) -> TransitionBatch:
        """`batch_size` stored transitions, drawn uniformly and with replacement."""
        chains = self.sample_chains(1, self.hyperparameters.n_step)
        rewards, discounts, next_places = self.n_step_rewards(chains, transitions_in(chains)[1], 1)
        rows, next_rows, unlinked = chains[:, 0], chains.take(next_places), np.full(len(chains), -1)
        return TransitionBatch.gather(
            self.replay.rows, rows, next_rows, rewards, discounts, unlinked, self.device
        )

    def sample_chains(self, length: int, n_step: int) -> Array:
        """[W, length + n_step] the rows of windows with about `batch_size` steps in all, and those that follow."""
        hyper = self.hyperparameters
        windows = max(min(hyper.batch_size, hyper.buffer_size) // length, 1)
        starts = self.replay.sample(windows, length, self.rng)
        if not len(starts):
            raise ConfigError(
                f"buffer_size is {hyper.buffer_size}: too small to hold a sequence with its outcome for "
                "this many agents. Raise it to many times the number of agents times sequence_length."
            )
        return self.replay.follow(starts, length + n_step)

    def n_step_rewards(self, chains: Array, transitions: Array, length: int) -> tuple[Array, Array, Array]:
        """`n_step_returns` of the chains' transitions. Rewards are worked out afresh, since signals go on learning."""
        return n_step_returns(*self.streams.for_agents(self.replay.rows, transitions), chains, length)

    def warm_up(self) -> None:
        replay = Replay(self.policy.spec, 0, 2)
        replay.allocate()
        replay.add(Experience.one_step(self.policy.spec, 0))
        chains = replay.follow(replay.sample(1, 1, np.random.default_rng(0)), 2)
        rewards = np.zeros((len(transitions_in(chains)[1]), 1), np.float32)
        n_step_returns(rewards, rewards, chains, 1)

    def rollout_state(self) -> State:
        unspent = {"unspent_steps": self._unspent_steps, "unspent_reward_steps": self._unspent_reward_steps}
        return super().rollout_state() | unspent | {"replay": self.replay.rollout_state()}

    def load_rollout_state(self, state: State) -> None:
        super().load_rollout_state(state)
        self._unspent_steps, self._unspent_reward_steps = (
            state["unspent_steps"],
            state["unspent_reward_steps"],
        )
        self.replay.load_rollout_state(state["replay"])

    def _train_reward_signals(self, steps: int) -> Metrics:
        hyper, owed = self.hyperparameters, self._unspent_reward_steps + steps
        updates, self._unspent_reward_steps = divmod(owed, hyper.reward_signal_steps_per_update)
        if not self.streams.optimizers:
            return {}
        draws = (self.replay.sample(hyper.batch_size, 1, self.rng) for _ in range(int(updates)))
        return self.streams.learn(self.replay.rows, draws)
