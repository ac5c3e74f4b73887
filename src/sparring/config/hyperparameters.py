"""Each trainer's `hyperparameters`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sparring.config.fields import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Section,
    derive,
)

Schedule = Literal["linear", "constant"]


class OnPolicyHyperparameters(Section):
    """What PPO and POCA have in common."""

    batch_size: PositiveCount = 1024
    """Steps in one gradient step."""
    buffer_size: PositiveCount = 10240
    """Steps gathered before each update."""
    learning_rate: NonNegative = 3e-4
    """Adam's step size at the start of the run."""
    beta: NonNegative = 0.005
    """Weight of the entropy bonus."""
    epsilon: NonNegative = 0.2
    """How far the probability ratio may move from 1 before it is clipped."""
    lambd: Fraction = 0.95
    """Lambda of the advantage estimate: 0 trusts the critic, 1 the rewards."""
    num_epoch: PositiveCount = 3
    """Passes over the buffer in each update."""
    learning_rate_schedule: Schedule = "linear"
    """Whether learning_rate falls to 1e-10 at max_steps."""
    beta_schedule: Schedule = "linear"
    """Whether beta falls to 1e-5 at max_steps. By default as learning_rate_schedule."""
    epsilon_schedule: Schedule = "linear"
    """Whether epsilon moves to 0.1 at max_steps. By default as learning_rate_schedule."""
    clip_value_loss: bool = False
    """Also keep value estimates within epsilon of their old values."""
    normalize_values: bool = False
    """Train the critic on returns in standard units."""
    steady_advantages: bool = False
    """Scale advantages by the widest spread of recent updates, so that a solved game stays solved."""
    growing_updates: bool = False
    """Double buffer_size and batch_size as the run goes on, and for games with very many agents."""
    vtrace: bool = False
    """Correct for steps that older weights played. Always on with workers."""

    @model_validator(mode="after")
    def _follow_learning_rate_schedule(self) -> Self:
        derive(self, "beta_schedule", self.learning_rate_schedule)
        derive(self, "epsilon_schedule", self.learning_rate_schedule)
        return self


class PPOHyperparameters(OnPolicyHyperparameters):
    """Proximal policy optimisation."""

    shared_critic: bool = False
    """Put the value heads on the policy's body instead of a second network."""


class POCAHyperparameters(OnPolicyHyperparameters):
    """Multi-agent posthumous credit assignment."""

    @property
    def clips_baseline(self) -> bool:
        """ML-Agents always does, and its configs assume so. They know no critic in standard units."""
        return self.clip_value_loss or not self.normalize_values


class SACHyperparameters(Section):
    """Soft actor-critic."""

    batch_size: PositiveCount = 128
    """Steps in one gradient step."""
    buffer_size: PositiveCount = 50000
    """Steps that the replay buffer holds."""
    learning_rate: NonNegative = 3e-4
    """Adam's step size at the start of the run."""
    learning_rate_schedule: Schedule = "constant"
    """Whether learning_rate falls to 1e-10 at max_steps."""
    buffer_init_steps: Count = 0
    """Steps gathered before learning starts."""
    tau: Fraction = 0.005
    """Share of the value network mixed into its target after each gradient step."""
    steps_per_update: Positive = 1.0
    """Steps for each gradient step of the policy."""
    save_replay_buffer: bool = False
    """Save the replay buffer with each checkpoint, and reload it on resume."""
    init_entcoef: Positive = 1.0
    """Entropy coefficient at the start of the run."""
    reward_signal_steps_per_update: Positive = 1.0
    """Steps for each gradient step of the reward models. By default as steps_per_update."""
    n_step: Annotated[PositiveCount, Field(le=1000)] = 1
    """Rewards summed before the critic takes over."""

    @model_validator(mode="after")
    def _follow_steps_per_update(self) -> Self:
        derive(self, "reward_signal_steps_per_update", self.steps_per_update)
        return self


class A3CHyperparameters(Section):
    """Asynchronous advantage actor-critic."""

    workers: Annotated[PositiveCount, Field(le=60)] = 2  # Windows waits on 63 pipes at most.
    """Processes that each play a game of their own and learn."""
    batch_size: PositiveCount = 40
    """Steps that a worker gathers, over all its agents, for one gradient step."""
    learning_rate: NonNegative = 7e-4
    """Adam's step size at the start of the run."""
    learning_rate_schedule: Schedule = "linear"
    """Whether learning_rate falls to 1e-10 at max_steps."""
    beta: NonNegative = 0.001
    """Weight of the entropy bonus."""
    lambd: Fraction = 0.95
    """Lambda of the advantage estimate; 1 gives plain n-step returns."""
    max_gradient_norm: Positive = 1.0
    """A longer gradient is scaled down to this."""
    max_episode_length: Count = 0
    """Decisions after which an episode is truncated and the worker's game is reset; 0 for no limit."""
    shared_critic: bool = False
    """Put the value heads on the policy's body instead of a second network."""

    @property
    def buffer_size(self) -> int:
        return self.batch_size


Hyperparameters = PPOHyperparameters | POCAHyperparameters | SACHyperparameters | A3CHyperparameters
HYPERPARAMETERS: dict[str, type[Hyperparameters]] = {
    "ppo": PPOHyperparameters,
    "poca": POCAHyperparameters,
    "sac": SACHyperparameters,
    "a3c": A3CHyperparameters,
}
