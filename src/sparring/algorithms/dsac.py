"""A distributional soft actor-critic that takes its scales from the game, so that it needs no tuning.

`N` counts rows, `F` the values of a state, `A` continuous actions, `B` branches, `K` the choices of all branches,
and `Z` atoms. docs/trainers.md says where each part comes from.

The critics learn the distribution of the return, in units of the largest one seen. The actor moves towards
`softmax(Q / alpha)`. Unlike in SAC, entropy is no part of the return, so it never pays to put off an ending.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from sparring.algorithms.base import (
    ENTROPY,
    ENTROPY_COEFFICIENTS,
    LEARNING_RATE,
    POLICY_LOSS,
    VALUE_LOSS,
    Metrics,
    State,
    Traits,
    mean_metrics,
)
from sparring.algorithms.hyperparameters import hyperparameters_as
from sparring.algorithms.novelty import novelty
from sparring.algorithms.off_policy import OffPolicyAlgorithm, OffPolicyHyperparameters
from sparring.algorithms.return_scale import ReturnScale
from sparring.algorithms.update_cost import update_ms
from sparring.config.behavior import BehaviorSettings
from sparring.config.fields import Count, Fraction, NonNegative, Positive, PositiveCount
from sparring.config.network import NetworkSettings
from sparring.errors import ConfigError
from sparring.experience.replay import transitions_in
from sparring.experience.table import Experience
from sparring.experience.windows import Minibatch
from sparring.nets.flat import FlatAdam
from sparring.nets.layers import he_linear
from sparring.nets.policy import Policy
from sparring.nets.shared import NormalizedMLP, SharedPolicy, normalize_rows
from sparring.nets.traces import Traces
from sparring.ops.atoms import mean_return, project
from sparring.ops.distributions import HALF_LOG_TAU, ActionDistribution, Categorical
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, Array

Column = TypeVar("Column", Array, Tensor)

ATOMS = 32
ENCODER_RATE = 0.5  # of the learning rate. Their layers have many inputs, whose steps add up.
DISCOUNT, VALUE_ESTIMATE = "Policy/Discount", "Policy/Value Estimate"
_HEAD_GAIN = 0.1
_LEARNING_SHARE = 0.65  # of compute_ms. The rest is for acting, storing and the game.
_POLICY_DELAY = 2  # updates of the critics for each of the actor
_SHORT_EPISODE = 100  # steps
# The learning rate falls linearly, to `_LAST_RATE` of itself. Continuous actions follow the critic's slopes, which are
# noisy, so there it also falls with the root of the updates: later where more inputs leave more to learn.
_QUICK_UPDATES_AN_INPUT, _FEWEST_INPUTS, _LAST_RATE = 800, 10, 0.1
# The entropies to aim for: as a continuous action's deviation, and as a share of a branch's greatest. They stand for
# the start, the end of the opening, the middle of the run and its end.
_DEVIATIONS, _DISCRETE_SHARES = (0.4, 0.15, 0.15, 0.05), (0.5, 0.38, 0.27, 0.03)
# The opening's length, in steps or as a share of a short run. Without it, an agent keeps the first gait that it finds.
_OPENING_STEPS, _OPENING_PROGRESS = 25_000, 0.25
_FIRST_ALPHA, _ALPHA_RATES = 0.01, (0.01, 0.02)
_NOVELTY_WEIGHT = 0.02  # in the critics' unit
# The search for endings or payments, and how long it goes on if costs vary.
_FINDS_SOUGHT, _SEARCH_STEPS, _SEARCH_PROGRESS = 10, 25_000, 1 / 3
# The first way to an ending is seldom the cheapest, so in a race novelty pays for this share of the run.
_RACE_PROGRESS = 0.6
_LONGEST_DROUGHT = 1000  # steps without a payment or an ending, for which noise is still held
_LOG_ALPHA_RANGE = math.log(1e-8), 0.0


class DSACHyperparameters(OffPolicyHyperparameters):
    """Distributional soft actor-critic, the learner of the auto preset."""

    compute_ms: Positive = 2.0
    """Milliseconds of one core that a step may cost. More buys more updates, and so fewer steps."""
    buffer_size: PositiveCount = 200_000
    """Steps that the replay buffer holds."""
    learning_rate: NonNegative = 2e-3
    """The optimiser's step size at the start of the run. It falls towards max_steps."""
    buffer_init_steps: Count = 1000
    """Steps gathered before learning starts."""
    steps_per_update: Positive = 0.25
    """The fewest steps for each update, however much compute_ms allows."""
    save_replay_buffer: bool = True
    """Save the replay buffer with each checkpoint, and reload it on resume."""
    reward_signal_steps_per_update: Positive = 16.0
    """Steps for each gradient step of the reward models."""
    n_step: Annotated[PositiveCount, Field(le=1000)] = 3
    """Rewards summed before the critic takes over. It is 1 while episodes are short, or end only by a time limit."""
    tau: Fraction = 0.01
    """Share of the critics mixed into their targets after each update."""

    @model_validator(mode="after")
    def _follow_steps_per_update(self) -> Self:
        return self  # The reward models keep their own pace.


class ReturnCritic(nn.Module):
    """The distribution of the return. Continuous actions are an input, and each choice adds logits of its own."""

    def __init__(self, spec: BehaviorSpec, state_width: int, settings: NetworkSettings) -> None:
        super().__init__()
        width = settings.hidden_units
        self.stack = NormalizedMLP(state_width + spec.continuous, width, max(settings.num_layers, 1))
        self.heads = he_linear(width, (1 + sum(spec.branches)) * ATOMS, _HEAD_GAIN)

    def forward(self, states: Tensor, continuous: Tensor) -> Tensor:
        """[N, 1 + K, Z] the logits that all choices share, then each one's, for [N, A] actions in the game's scale."""
        return self.heads(self.stack(torch.cat([states, continuous], dim=1))).unflatten(1, (-1, ATOMS))


class Alphas(nn.Module):
    """The temperatures of the continuous actions and of the branches. It is a module so that it is saved."""

    def __init__(self) -> None:
        super().__init__()
        self.log: Array = np.full(2, math.log(_FIRST_ALPHA))

    def steer(self, which: int, missing_entropy: float) -> float:
        """Raise one of the two by how far its entropy is below the target. Returns it."""
        if math.isfinite(missing_entropy):
            least, most = _LOG_ALPHA_RANGE
            step = _ALPHA_RATES[which] * min(max(missing_entropy, -1), 1)
            self.log[which] = min(max(self.log[which] + step, least), most)
        return math.exp(self.log[which])

    def get_extra_state(self) -> list[float]:
        return [float(each) for each in self.log]

    def set_extra_state(self, state: list[float]) -> None:
        self.log = np.array(state)


class DSACSample(NamedTuple, Generic[Column]):
    """What one update reads of the replay: the N real steps of W windows."""

    chains: Column  # [W, L + n_step] each window and the rows that follow it, then -1
    steps: Column  # [N] rows
    next_places: Column  # [N] where in the flattened chains each step's rewards lead
    masks: Column  # [N, K]
    next_masks: Column  # [N, K]
    continuous: Column  # [N, A] in the game's scale
    choices: Column  # [N, B] counted through all branches
    rewards: Column  # [N] of all streams, in the critics' unit
    discounts: Column  # [N]
    normal: Column  # [2, N, A] noise for the policy's actions, now and next
    gumbel: Column  # [2, N, K] likewise


class ActorReport(NamedTuple):
    """The actor's loss, and mean entropies summed over an action's components."""

    loss: float
    continuous_entropy: float
    wanted_entropy: float  # of the branches' `softmax(Q / alpha)`
    discrete_entropy: float


class UpdateResult(NamedTuple):
    """What a gradient step found."""

    critic_loss: float
    value: float  # the targets' mean, in the critics' unit
    actor: ActorReport | None  # if it had its turn


class DSAC(OffPolicyAlgorithm):
    """An actor, and one critic or two, on a shared state. Encoders and memory learn from the critics alone."""

    Hyperparameters = DSACHyperparameters
    sweep_space: ClassVar[Mapping[str, Any]] = {
        "hyperparameters.learning_rate": {"low": 5e-4, "high": 5e-3, "log": True},
        "hyperparameters.batch_size": [64, 128, 256],
        "hyperparameters.tau": {"low": 0.005, "high": 0.05, "log": True},
        "hyperparameters.n_step": [1, 3, 5],
        "network_settings.hidden_units": [64, 128, 256],
        "network_settings.normalize": [False, True],
        "reward_signals.extrinsic.gamma": [0.9, 0.97, 0.99, 0.995],
    }
    CRITIC_KEYS = ("critics", "targets")
    RUNNING_KEYS = ("scale", "alphas")
    policy: SharedPolicy

    @classmethod
    def build_policy(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        if spec.screen is not None:
            raise ConfigError("dsac cannot read feature layers. Set trainer_type to ppo.")
        return SharedPolicy(spec, settings.network_settings)

    @classmethod
    def traits(cls, settings: BehaviorSettings) -> Traits:
        hyperparameters_as(DSACHyperparameters, settings, DSAC)
        return replace(
            super().traits(settings),
            bodies=3,
            rollout_steps=64,
            clones_once=True,
            max_entropy=True,
            scales_rewards=True,
        )

    def __init__(self, policy: Policy, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        super().__init__(policy, settings, rng)
        spec, network, body = policy.spec, settings.network_settings, self.policy.body
        # An actor climbs the errors of a critic that takes its actions as input, so targets take the lower of two.
        count = 2 if spec.continuous else 1
        critics = (ReturnCritic(spec, body.state_width, network) for _ in range(count))
        self.critics = nn.ModuleList(critics).to(self.device)
        self.targets = copy.deepcopy(self.critics)
        self._target_values = FlatAdam(self.targets).values  # laid out as the critics' are
        self.targets.requires_grad_(False)
        FlatAdam(policy)  # One buffer for the parts below, since cloning trains the whole.
        trained: dict[str, nn.Module] = {
            "critics": self.critics,
            "actor": nn.ModuleList([body.stack, policy.heads]),
        }
        if any(weight.requires_grad for weight in body.state_layers().parameters()):
            trained["state"] = body.state_layers()
        self.optimizer = {name: FlatAdam(module) for name, module in trained.items()}
        self.alphas = Alphas()
        signals = settings.reward_signals
        self.scale = ReturnScale((signals.get("extrinsic") or next(iter(signals.values()))).gamma)
        self._window = 1 if isinstance(body.memory, Traces) else network.window
        self._first_choices = np.cumsum((0, *spec.branches))[:-1]
        hyper = self.hyperparameters
        cost = update_ms(self.policy, self.critics, self.streams, settings, _POLICY_DELAY)
        steps = max(hyper.steps_per_update, cost / (_LEARNING_SHARE * hyper.compute_ms))
        self.hyperparameters = hyper.model_copy(update={"steps_per_update": steps})

    def holds_noise(self) -> bool:
        """Only while the game keeps paying or ending: a search for a key and its door needs many short tries."""
        finding = self.scale.finds >= _FINDS_SOUGHT and self.scale.steps_without_find < _LONGEST_DROUGHT
        return finding and bool(self.policy.spec.branches)

    def add_to_replay(self, experience: Experience, transitions: Array) -> Metrics:
        if isinstance(traces := self.policy.body.memory, Traces):
            traces.observe(*self._values_and_memory(experience, transitions))
            # Nobody decides at an ending, so it has no memory yet. A time limit's is needed for its value.
            if len(last := transitions[experience.ending[experience.successor[transitions]] != DECIDING]):
                after = traces.after(*self._values_and_memory(experience, last))
                experience.memory[experience.successor[last]] = after.numpy(force=True)
        metrics = super().add_to_replay(experience, transitions)
        self.scale.observe(experience, self.streams.for_agents(experience, transitions)[0].sum(axis=1))
        return metrics

    def replay_updates(self, count: int, step: int) -> Metrics:
        progress = min(step / self.settings.max_steps, 1.0)
        rate = self._learning_rate(progress)
        racing = self.scale.is_race and progress < _RACE_PROGRESS
        searching = self._is_searching(step)
        self.streams.gamma[:] = self.scale.discount
        history = []
        for _ in range(count):
            self.updates += 1
            sample = self.replay_sample(self.sample_chains(self._window, self._n_step))
            if searching or racing:
                sample = self._with_novelty(sample)
            with_actor = self.updates % _POLICY_DELAY == 0
            result = (self.accelerator.optimize or self.optimize)(sample, rate, with_actor)
            self._target_values.lerp_(self.optimizer["critics"].values, self.hyperparameters.tau)
            metrics = {VALUE_LOSS: result.critic_loss, VALUE_ESTIMATE: result.value * self.scale.unit}
            if result.actor is not None:
                metrics |= self._steer(result.actor, sample.masks, progress, searching)
            history.append(metrics)
        return mean_metrics(history) | {LEARNING_RATE: rate, DISCOUNT: self.scale.discount}

    def replay_sample(self, chains: Array) -> DSACSample[Array]:
        """Read [W, L + n_step] chains of replayed rows, and draw the noise for them."""
        rows, spec, (padded, transitions) = self.replay.rows, self.policy.spec, transitions_in(chains)
        rewards, discounts, next_places = self.n_step_rewards(chains, transitions, self._window)
        windows, later = padded[:, : self._window], chains.take(next_places)
        steps = windows[windows >= 0]
        return DSACSample(
            chains=chains,
            steps=steps,
            next_places=next_places,
            masks=rows.masks.take(steps, 0),
            next_masks=rows.masks.take(later, 0) | (rows.ending.take(later) != DECIDING)[:, None],
            continuous=np.tanh(rows.continuous.take(steps, 0)),
            choices=rows.discrete.take(steps, 0) + self._first_choices,
            rewards=rewards.sum(axis=1) / np.float32(self.scale.unit),
            discounts=discounts.min(axis=1),
            normal=self.rng.standard_normal((2, len(steps), spec.continuous), np.float32),
            gumbel=self.rng.gumbel(size=(2, len(steps), sum(spec.branches))).astype(np.float32),
        )

    def optimize(self, sample: DSACSample[Array], learning_rate: float, with_actor: bool) -> UpdateResult:
        """Step the critics with the encoders, and perhaps the actor. All gradients are of the same weights."""
        batch = DSACSample(*(torch.from_numpy(column).to(self.device) for column in sample))
        states, next_states = self.states(sample)
        targets = self.return_targets(batch, next_states)
        logits = [chosen(critic(states, batch.continuous), batch.choices) for critic in self.critics]
        critic_loss = torch.stack([F.cross_entropy(each, targets) for each in logits]).sum()
        report = None
        if with_actor:
            actor_loss, report = self.actor_loss(batch, states.detach())
            self._descend("actor", actor_loss, learning_rate)
        if "state" in self.optimizer:
            (slopes,) = torch.autograd.grad(critic_loss, states, retain_graph=True)
        self._descend("critics", critic_loss, learning_rate)
        if "state" in self.optimizer:
            self.step_encoders(states, slopes, learning_rate)
        return UpdateResult(critic_loss.item(), mean_return(targets).mean().item(), report)

    def states(self, sample: DSACSample[Array]) -> tuple[Tensor, Tensor]:
        """[N, F] at the steps, and without a gradient at the rows that their rewards lead to."""
        rows, body, chains = self.replay.rows, self.policy.body, sample.chains
        if isinstance(body.memory, Traces):
            both = np.concatenate([sample.steps, chains.take(sample.next_places)])
            states = body.memory.recall(*self._values_and_memory(rows, both))
            return states[: len(sample.steps)], states[len(sample.steps) :]

        def along(windows: Array) -> Tensor:
            batch = Minibatch(windows, self.device)
            inputs = self.accelerator.inputs(
                self.policy, [sensor[batch.rows] for sensor in rows.observations]
            )
            return body.states(inputs, batch.starts(rows.memory), batch.filled)

        if body.memory is None:
            with torch.no_grad():
                next_states = along(chains.take(sample.next_places)[:, None])
            return along(sample.steps[:, None]), next_states
        states, place = along(chains), ((chains >= 0).cumsum() - 1).reshape(chains.shape)
        now = place[:, : self._window][chains[:, 1 : self._window + 1] >= 0]
        return states[now], states.detach()[place.take(sample.next_places)]

    def step_encoders(self, states: Tensor, slopes: Tensor, learning_rate: float) -> None:
        """Pass the critics' [N, F] gradients at the states on to the encoders and the memory."""
        self._descend("state", (states * slopes).sum(), ENCODER_RATE * learning_rate)

    @torch.no_grad()
    def return_targets(self, batch: DSACSample[Tensor], next_states: Tensor) -> Tensor:
        """[N, Z] up to `n_step` rewards, then the more pessimistic target's return for an action of the policy."""
        distribution = self._distribution(next_states, batch.next_masks)
        _, continuous, choices = self._draw(distribution, batch.normal[1], batch.gumbel[1])
        outputs = (chosen(target(next_states, continuous), choices) for target in self.targets)
        returns = torch.stack([logits.softmax(dim=1) for logits in outputs])  # [critics, N, Z]
        lower = returns.take_along_dim(mean_return(returns).argmin(dim=0)[None, :, None], dim=0)[0]
        return project(lower, batch.rewards, batch.discounts)

    def actor_loss(self, batch: DSACSample[Tensor], states: Tensor) -> tuple[Tensor, ActorReport]:
        """The divergence from `softmax(Q / alpha)`: reverse for the continuous part, and forward for each branch.

        A choice that has become unlikely gets no gradient from the reverse one, however good it turns out to be.
        """
        spec, distribution = self.policy.spec, self._distribution(states, batch.masks)
        unsquashed, continuous, choices = self._draw(distribution, batch.normal[0], batch.gumbel[0])
        outputs = self.critics[0](states, continuous)
        alpha, discrete_alpha = np.exp(self.alphas.log)
        loss, entropies = states.new_zeros(()), states.new_zeros(3)
        if distribution.gaussian is not None:
            values = mean_return(chosen(outputs, choices).softmax(dim=1))
            entropy = -distribution.gaussian.log_prob(unsquashed).sum(dim=1).mean()
            loss = loss - values.mean() / alpha - entropy
            entropies[0] = entropy
        for at, (first, branch) in enumerate(zip(self._first_choices, distribution.branches, strict=True)):
            own = slice(first, first + spec.branches[at])
            others = torch.cat([choices[:, :at], choices[:, at + 1 :]], dim=1)
            logits = chosen(outputs, others)[:, None] + outputs[:, 1:][:, own]
            values = mean_return(logits.detach().softmax(dim=2))  # [N, choices]
            wanted = Categorical.masked(values / discrete_alpha, batch.masks[:, own].float())
            loss = loss + F.cross_entropy(branch.logits, wanted.logits.softmax(dim=1))
            entropies[1:] += torch.cat([wanted.entropy(), branch.entropy()], dim=1).mean(dim=0)
        return loss, ActorReport(loss.item(), *entropies.tolist())

    def rollout_state(self) -> State:
        returns, drought = self.scale.running_returns.state_dict(), self.scale.steps_without_find
        return super().rollout_state() | {"returns": returns, "steps_without_find": drought}

    def load_rollout_state(self, state: State) -> None:
        super().load_rollout_state(state)
        self.scale.running_returns.load_state_dict(state["returns"])
        self.scale.steps_without_find = state.get("steps_without_find", 0)  # Older checkpoints lack it.

    def _learning_rate(self, progress: float) -> float:
        quick: float = _QUICK_UPDATES_AN_INPUT * max(self.policy.body.state_width, _FEWEST_INPUTS)
        quick = quick if self.policy.spec.continuous else math.inf
        share = (1 - (1 - _LAST_RATE) * progress) / math.sqrt(1 + self.optimizer["critics"].steps / quick)
        return self.hyperparameters.learning_rate * share

    @property
    def _n_step(self) -> int:
        """An ending may have to be felt long before it comes. Otherwise the later, stale actions only add noise."""
        far_ending = self.scale.terminations and self.scale.longest_episode > _SHORT_EPISODE
        return self.hyperparameters.n_step if far_ending else 1

    def _is_searching(self, step: int) -> bool:
        """Whether a goal may lie further away than the policy's own noise would ever carry it."""
        early = step < min(_SEARCH_STEPS, _SEARCH_PROGRESS * self.settings.max_steps)
        return self.scale.finds < _FINDS_SOUGHT and (early or len(self.scale.rewards) < 2)

    def _with_novelty(self, sample: DSACSample[Array]) -> DSACSample[Array]:
        """Add a bonus for the row that each step leads to, unless the episode has ended there."""
        bonus = novelty(self.replay.rows.observations, sample.chains.take(sample.next_places))
        return sample._replace(
            rewards=sample.rewards + np.float32(_NOVELTY_WEIGHT) * bonus * (sample.discounts > 0)
        )

    def _descend(self, name: str, loss: Tensor, learning_rate: float) -> None:
        self.optimizer[name].descend(loss, learning_rate)
        normalize_rows(self.optimizer[name].module)

    def _values_and_memory(self, table: Experience, rows: Array) -> tuple[Tensor, Tensor]:
        """What `Traces` take: [N, values] of vector sensors side by side, and [N, M] memories."""
        inputs = self.accelerator.inputs(self.policy, [sensor.take(rows, 0) for sensor in table.observations])
        return self.policy.body.encode(inputs), torch.from_numpy(table.memory.take(rows, 0)).to(self.device)

    def _distribution(self, states: Tensor, masks: Tensor) -> ActionDistribution:
        return self.policy.heads(self.policy.body.stack(states), masks)

    def _draw(
        self, distribution: ActionDistribution, normal: Tensor, gumbel: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A reparameterised [N, A] sample before and after `tanh`, and [N, B] choices counted through all branches."""
        gaussian, branches = distribution
        sample = normal if gaussian is None else gaussian.mean + gaussian.log_std.exp() * normal
        choices = torch.empty(len(normal), len(branches), dtype=torch.int64, device=self.device)
        for at, (first, branch) in enumerate(zip(self._first_choices, branches, strict=True)):
            noise = gumbel[:, first : first + branch.logits.shape[1]]
            choices[:, at] = first + (branch.logits + noise).argmax(dim=1)
        return sample, sample.tanh(), choices

    def _steer(self, report: ActorReport, masks: Array, progress: float, searching: bool) -> Metrics:
        """Move the alphas towards this point's entropy targets. Returns the actor's metrics."""
        spec, (continuous_tag, discrete_tag) = self.policy.spec, ENTROPY_COEFFICIENTS
        metrics = {POLICY_LOSS: report.loss, ENTROPY: report.continuous_entropy + report.discrete_entropy}
        stages = 0, min(_OPENING_STEPS / self.settings.max_steps, _OPENING_PROGRESS), 0.5, 1
        if spec.continuous:
            wanted = 0.5 + HALF_LOG_TAU + math.log(np.interp(progress, stages, _DEVIATIONS))
            metrics[continuous_tag] = self.alphas.steer(
                0, wanted - report.continuous_entropy / spec.continuous
            )
        if spec.branches:
            allowed = np.add.reduceat(masks, self._first_choices, axis=1, dtype=np.float32)
            allowed = np.where(allowed, allowed, spec.branches)  # With nothing allowed, a branch is uniform.
            greatest = np.log(allowed).sum() / len(masks)
            share = np.interp(
                0 if searching else progress, stages, _DISCRETE_SHARES
            )  # A search needs variety.
            missing = share - report.wanted_entropy / greatest if greatest else 0.0
            metrics[discrete_tag] = self.alphas.steer(1, missing)
        return metrics


def chosen(outputs: Tensor, choices: Tensor) -> Tensor:
    """[N, Z] the logits of a critic's [N, 1 + K, Z] outputs for [N, B] choices, counted through all branches."""
    return outputs[:, 0] + outputs.take_along_dim(1 + choices[:, :, None], dim=1).sum(dim=1)
