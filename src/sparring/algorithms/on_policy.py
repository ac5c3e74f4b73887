"""What the on-policy learners share: the advantage estimate, the actor's loss and the schedules."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sparring.algorithms.common import learning_rate_at
from sparring.algorithms.protocol import Metrics
from sparring.algorithms.scales import Scales
from sparring.algorithms.valuation import CriticMemory, over_rows
from sparring.algorithms.vtrace import NO_LAG, Lag, caught_up
from sparring.config.behavior import BehaviorSettings
from sparring.config.hyperparameters import OnPolicyHyperparameters
from sparring.experience.samples import Coefficients, EitherSamples, Samples, active_components
from sparring.experience.table import Experience
from sparring.experience.windows import Minibatch, cut_windows
from sparring.fast.protocols import Descent
from sparring.nets.actor_critic import ActorCritic
from sparring.nets.inputs import Normalizer
from sparring.nets.policy import Policy
from sparring.ops.distributions import ActionDistribution
from sparring.ops.losses import clipped_policy_loss
from sparring.ops.returns import generalized_advantages, standardized
from sparring.ops.schedules import BETA_FLOOR, EPSILON_FLOOR, scheduled
from sparring.rewards.streams import RewardStreams
from sparring.steps import Array


def rehearse(
    descent: Descent[EitherSamples],
    samples: Callable[[Experience], EitherSamples],
    policy: Policy,
    settings: BehaviorSettings,
) -> None:
    """Go through an update of no minibatches, so that the first real one does not wait for kernels to compile."""
    table = Experience.rehearsal(policy.spec, policy.memory_size)
    no_minibatches = cut_windows(table.successor, settings.network_settings.window)[None][:0]
    descent(samples(table), no_minibatches, coefficients_at(0, settings))


def observe(table: Experience, policy: Policy, streams: RewardStreams, thinning: int = 1) -> Array:
    """Update the normalisers of the policy and the reward models. Returns the table's transitions."""
    transitions = table.transitions()
    policy.inputs.observe(table.observations, transitions[::thinning])
    streams.observe(table, transitions)
    return transitions


def take_in(
    table: Experience,
    windows: Array,
    policy: Policy,
    streams: RewardStreams,
    thinning: int,
    settings: BehaviorSettings,
) -> tuple[Experience, Lag]:
    """`observe` a table, and give it the log-probabilities at its [W, L] windows that the ratio is taken to.

    Moving a normaliser moves the policy. The clip is to bound what the gradient steps do, so the ratio starts
    at 1 again. In a thread the weights have moved on as well, and it stays with the policy that played.
    """
    assert isinstance(settings.hyperparameters, OnPolicyHyperparameters)
    before = _samples_observed(policy)
    observe(table, policy, streams, thinning)
    if settings.hyperparameters.vtrace:
        return caught_up(policy, table, windows)
    if _samples_observed(policy) != before and not settings.threaded:
        table, _ = caught_up(policy, table, windows)
    return table, NO_LAG


def _samples_observed(policy: Policy) -> int:
    return sum(each.moments.samples for each in policy.inputs.scalers if isinstance(each, Normalizer))


def traces(table: Experience, lambd: float, horizon: int) -> Array:
    """[N] how far each row trusts later rewards over the critic: `lambd`, and 0 every `horizon` steps."""
    return np.where((table.age + 1) % horizon == 0, 0.0, lambd)


def lambda_returns(
    table: Experience, values: Array, pay: tuple[Array, Array], outcome: Array, trace: Array
) -> Array:
    """[N, S] returns.

    Args:
        table: of N rows.
        values: [N, S] the critic's.
        pay: the rewards and discounts of the table's transitions, from `RewardStreams`.
        outcome: [N] where each transition's future is read, and -1 for other rows.
        trace: [N] from `traces`.
    """
    rewards, discounts = np.zeros((2, *values.shape), np.float32)
    rewards[outcome >= 0], discounts[outcome >= 0] = pay
    return values + generalized_advantages(rewards, values, discounts, trace, outcome)


def policy_advantage(returns: Array, expected: Array, transitions: Array) -> Array:
    """[N] the streams' mean surprise, standardised over the transitions."""
    advantage = np.zeros(len(returns), np.float32)
    advantage[transitions] = standardized((returns - expected)[transitions].mean(axis=1))
    return advantage


@torch.no_grad()
def agent_samples(
    table: Experience,
    network: ActorCritic,
    memory: CriticMemory,
    streams: RewardStreams,
    trace: Array,
    observations: list[Tensor] | None = None,
    scales: Scales | None = None,
) -> Samples:
    """For agents that each learn alone: value every row, then work out each stream's returns and the advantages.

    `observations` are the table's, if they are on the device already.
    """
    features = over_rows(network.critic_body.perceive, network.policy, observations or table.observations)
    features, critic_memory = memory.follow(features, table)
    values = network.critic.heads(features).numpy(force=True)
    values = values if scales is None else scales.anchored(scales.as_returns(values), table, streams.gamma)
    transitions = table.transitions()
    pay = streams.for_agents(table, transitions)
    returns = lambda_returns(table, values, pay, table.successor, trace)
    advantage = policy_advantage(returns, values, transitions)
    active = active_components(network.policy.spec, table.masks, table.discrete)
    return Samples(table, active, advantage, pay[0], returns, values, critic_memory)


def revisit(network: ActorCritic, samples: Samples, batch: Minibatch) -> tuple[ActionDistribution, Tensor]:
    """What the network now makes of a minibatch's N steps: their distributions and [N, S] values."""
    rows = samples.experience
    return network(
        [batch.steps(sensor) for sensor in rows.observations],
        batch.steps(rows.masks),
        batch.starts(rows.memory),
        batch.starts(samples.critic_memory),
        batch.filled,
    )


def actor_terms(
    distribution: ActionDistribution, samples: Samples, batch: Minibatch, epsilon: float
) -> tuple[Tensor, Tensor]:
    """The clipped policy loss and the mean entropy of a minibatch."""
    rows, active = samples.experience, batch.steps(samples.active)
    log_prob = distribution.log_prob(batch.steps(rows.continuous), batch.steps(rows.discrete))
    policy = clipped_policy_loss(
        log_prob, batch.steps(rows.log_prob), batch.steps(samples.advantage), active, epsilon
    )
    return policy, (distribution.entropy() * active).sum(dim=1).mean()


def coefficients_at(step: int, settings: BehaviorSettings) -> Coefficients:
    hyper, progress = settings.hyperparameters, step / settings.max_steps
    assert isinstance(hyper, OnPolicyHyperparameters)
    return Coefficients(
        learning_rate_at(step, settings),
        scheduled(hyper.epsilon_schedule, hyper.epsilon, EPSILON_FLOOR, progress),
        scheduled(hyper.beta_schedule, hyper.beta, BETA_FLOOR, progress),
        hyper.clip_value_loss,
    )


def update_metrics(terms: dict[str, float], coefficients: Coefficients) -> Metrics:
    return {
        "Losses/Policy Loss": terms["policy"],
        "Losses/Value Loss": terms["value"],
        "Policy/Entropy": terms["entropy"],
        "Policy/Learning Rate": coefficients.learning_rate,
        "Policy/Epsilon": coefficients.epsilon,
        "Policy/Beta": coefficients.beta,
    }
