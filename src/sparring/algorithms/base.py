"""The base class of every learning algorithm, built in or a user's. `N` counts rows and `S` reward streams."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import increment_version
from torch.optim import Optimizer

from sparring.algorithms.hyperparameters import Preset
from sparring.algorithms.parts import (
    Parts,
    find_parts,
    flat_optimized,
    load_part,
    part_layout,
    part_state,
    torch_optimized,
    untrained_parts,
)
from sparring.algorithms.transitions import TransitionBatch
from sparring.config.behavior import BehaviorSettings
from sparring.config.fields import Section
from sparring.errors import ConfigError
from sparring.experience.replay import Replay
from sparring.experience.table import Experience, Table
from sparring.nets.custom import UserCode
from sparring.nets.flat import FlatAdam
from sparring.nets.inputs import Normalizer
from sparring.nets.policy import Policy, check_forward
from sparring.ops.distributions import ActionDistribution
from sparring.rewards.streams import RewardStreams
from sparring.spec import BehaviorSpec
from sparring.steps import Array

if TYPE_CHECKING:
    from sparring.algorithms.imitation import Cloning

logger = logging.getLogger(__name__)

Metrics = dict[str, float]  # by TensorBoard tag
State = dict[str, Any]

POLICY_LOSS, VALUE_LOSS = "Losses/Policy Loss", "Losses/Value Loss"
ENTROPY, KL = "Policy/Entropy", "Policy/Approx KL"
EXPLAINED_VARIANCE, GRADIENT_NORM = "Policy/Explained Variance", "Policy/Gradient Norm"
LEARNING_RATE = "Policy/Learning Rate"
ENTROPY_COEFFICIENTS = "Policy/Continuous Entropy Coeff", "Policy/Discrete Entropy Coeff"


@dataclass(frozen=True, kw_only=True)
class Traits:
    """All that the rest of a run knows of an algorithm and its hyperparameters. Every default is harmless."""

    # How it is run.
    off_policy: bool = False  # It learns from steps that any earlier policy played.
    group_credit: bool = False  # It works out what each member of a group has contributed.
    rollout_steps: float = 1024  # that a thread or remote workers may play on one set of weights
    with_workers: Mapping[str, Any] = field(default_factory=dict)  # hyperparameters that remote workers imply
    workers: int = 0  # processes of its own that each play and learn, into shared weights
    episode_limit: int = 0  # decisions after which those workers truncate an episode; 0 for none
    clones_once: bool = False  # Cloning follows an update with one minibatch, and not with passes.
    saves_replay: bool = False  # with each checkpoint

    # How much memory it takes. 0 is unknown.
    bodies: int = 1  # networks that are about the size of the policy
    batch_steps: int = 0  # in one gradient step
    buffer_steps: int = 0  # that an update draws on

    # What the health checks may read and advise. A check is left out if its hyperparameter's key or its tag is None.
    buffer_key: str | None = None  # of a buffer that should hold a whole episode
    first_update_key: str | None = None  # of the steps before the first update
    entropy_key: str | None = None  # to raise for more exploration
    gentler_updates: str = ""  # what helps against a collapse, beside a lower learning rate
    value_tag: str | None = None  # of the critic's mean estimate of the game's own rewards
    scales_rewards: bool = False  # It learns alike from rewards of any size.
    max_entropy: bool = False  # Values include an entropy bonus; entropy is summed over an action's values.


Encode = Callable[[list[Tensor]], Tensor]  # from a policy's inputs to features


class Accelerator:
    """Where `fast/` may stand in for parts of a built-in algorithm. This base runs every part as it is written."""

    # Takes the gradient steps of the algorithm's method of this name, with the same arguments and results.
    optimize: Any = None
    baseline_features: Any = None  # Likewise for the method of POCA's critic, where no gradient is needed.

    def __init__(self, name: str = "PyTorch") -> None:
        self.name = name

    def map(self, work: Callable[[slice], Tensor], parts: Sequence[slice]) -> list[Tensor]:
        """The results of `work` on each part of a table, in order."""
        return [work(part) for part in parts]

    def observations(self, experience: Experience) -> Sequence[Array | Tensor]:
        """A table's observations, from wherever they are quickest to read."""
        return experience.observations

    def encode(self, encode: Encode, policy: Policy, observations: Sequence[Array | Tensor]) -> Tensor:
        """[N, width] the critic's first part, `encode`, on some rows of those `observations`."""
        device = next(policy.parameters()).device
        return encode(policy.inputs([torch.as_tensor(each, device=device) for each in observations]))

    def inputs(self, policy: Policy, observations: list[Array]) -> list[Tensor]:
        """What `policy.inputs` makes of some rows' observations."""
        device = next(policy.parameters()).device
        return policy.inputs([torch.from_numpy(each).to(device) for each in observations])


class Algorithm:
    """Improves a policy from what its agents have played. It knows nothing of games.

    A subclass names its `Hyperparameters`, makes its networks and optimisers in `__init__`, and writes `update`.
    Every attribute that is a torch module, optimiser, scheduler or parameter, or a list or dict of those, is saved
    in checkpoints under its name. Modules are moved to `device`.
    """

    Hyperparameters: ClassVar[type[Section]] = Section
    # What `sparring sweep` searches by default, in the form of its --space.
    sweep_space: ClassVar[Mapping[str, Any]] = {}
    # Among the keys of `state_dict`: networks that can be carried over to changed sensors,
    CRITIC_KEYS: ClassVar[tuple[str, ...]] = ()
    RUNNING_KEYS: ClassVar[tuple[str, ...]] = ()  # and statistics that are soon measured again.

    def __init__(self, policy: Policy, settings: BehaviorSettings, rng: np.random.Generator) -> None:
        self.policy, self.settings, self.rng = policy, settings, rng
        self.hyperparameters: Any = settings.hyperparameters
        self.device = next(policy.parameters()).device
        self.replay: Replay | None = None  # too large for `state_dict`, so it has a file of its own
        self.updates = 0
        self.accelerator = Accelerator()
        self._acting = policy
        self._cloning: Cloning | None = None
        self._guard = guard_for(type(self))
        self._normalizes = any(isinstance(each, Normalizer) for each in policy.inputs.modules())
        self._on_cpu = self.device.type == "cpu"
        self._as_built: dict[str, Any] = {}  # each torch optimiser's options

    @classmethod
    def build_policy(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
        """The untrained policy. Whatever plays or exports a checkpoint builds it through this too."""
        return Policy(spec, settings.network_settings)

    @classmethod
    def traits(cls, settings: BehaviorSettings) -> Traits:
        """What the rest of a run needs to know of the algorithm."""
        size = getattr(settings.hyperparameters, "buffer_size", None)
        if size is None or cls.ready is not Algorithm.ready:
            return Traits()
        return Traits(rollout_steps=size, buffer_steps=size, first_update_key="buffer_size")

    @classmethod
    def tuned(cls, settings: BehaviorSettings, spec: BehaviorSpec) -> Preset:
        """The hyperparameters that `preset: tuned` gives a behavior."""
        return Preset(uncovered=settings.trainer_type)

    @cached_property
    def streams(self) -> RewardStreams:
        """The behavior's reward signals. They are built at first use, after the subclass's networks."""
        return RewardStreams(self.settings.reward_signals, self.policy, self.rng)

    def holds_noise(self) -> bool:
        """Whether agents should now keep the random numbers behind their discrete choices for several decisions."""
        return False

    def ready(self, table: Table) -> bool:
        """Whether to `learn` now: at `buffer_size` transitions, or 1,024 if there is no such hyperparameter."""
        return table.transitions >= getattr(self.hyperparameters, "buffer_size", Traits.rollout_steps)

    def learn(self, experience: Experience, step: int) -> Metrics:
        """Take in all that was played since the last call. `step` counts the behavior's decisions so far."""
        rows = experience.transitions()
        self.observe(experience, rows)
        rewards, discounts = self.streams.for_agents(experience, rows)
        next_rows, place = experience.successor[rows], np.full(len(experience), -1)
        place[rows] = np.arange(len(rows))
        batch = TransitionBatch.gather(
            experience, rows, next_rows, rewards, discounts, place[next_rows], self.device
        )
        return {
            **as_metrics(self.update(batch, step)),
            **self.streams.episode_rewards(experience, rewards),
            **self.streams.learn(experience, [rows]),
        }

    def update(self, batch: TransitionBatch, step: int) -> Mapping[str, float | Tensor]:
        """Change the policy's weights. Returns metrics by TensorBoard tag."""
        raise ConfigError(f"{type(self).__name__} has no update(self, batch, step). Write that method.")

    def observe(self, experience: Experience, rows: Array, stride: int = 1) -> None:
        """Show newly played transitions to the reward signals, and one in `stride` to the policy's normalisers."""
        if self._normalizes:
            self.policy.inputs.observe(experience.observations, rows[::stride])
        if self.streams.signals:
            self.streams.observe(experience, rows)

    def state_dict(self) -> State:
        """All but the policy and the replay, as tensors and plain values. A reward signal is under its name."""
        state = {name: part_state(part, self._as_built.get(name)) for name, part in self.parts().items()}
        return state | self.streams.state_dict()

    def load_state_dict(self, state: State) -> None:
        for name, part in self.parts().items():
            load_part(part, state[name], self._as_built.get(name))
        self.streams.load_state_dict(state)

    def rollout_state(self) -> State:
        """What it holds about the episodes under way, for a resume in the middle of them."""
        state = {"rng": self.rng.bit_generator.state, "updates": self.updates}
        return state | {"streams": self.streams.rollout_state()}

    def load_rollout_state(self, state: State) -> None:
        self.rng.bit_generator.state, self.updates = state["rng"], state["updates"]
        self.streams.load_rollout_state(state["streams"])

    def adapt_state(self, saved: State, then: BehaviorSettings) -> tuple[State, dict[str, str]]:
        """Convert a state that was saved under other settings. Also says, by key, why parts of it cannot fit."""
        return saved, {}

    # The rest is for the run to call, and not for a subclass to change.

    def start(self, accelerator: Accelerator) -> None:
        """Finish building, with the means to take its gradient steps."""
        self.accelerator = accelerator
        taken = [name for name in vars(self) if inspect.isfunction(getattr(type(self), name, None))]
        if taken or not isinstance(self.replay, Replay | None):
            raise ConfigError(
                f"{type(self).__name__} sets self.{taken[0] if taken else 'replay'}, which its base class uses. "
                "Give that attribute another name."
            )
        if self.policy is not self._acting:
            raise self._replaced_policy()
        check_forward(self.policy)
        for name, part in self.parts().items():
            if isinstance(part, nn.Module):
                part.to(self.device)
            elif isinstance(part, Optimizer):
                self._as_built[name] = part.state_dict()["param_groups"]
        if clash := self.streams.signals.keys() & {*self.parts(), *self.RUNNING_KEYS, "cloning"}:
            raise ConfigError(
                f"reward_signals.{min(clash)}: a part of the algorithm is saved under that name. Rename the stream."
            )
        for name in untrained_parts({"policy": self.policy} | self.parts()):
            logger.warning(
                "No optimiser of %s holds the weights of its %r, so they will not be trained. Give them to one, "
                "as docs/extending.md shows, or call requires_grad_(False) if that is meant.",
                type(self).__name__,
                name,
            )
        self.ready(Table(self.policy.spec, self.policy.memory_size))  # A fault in it then shows here.
        with self.streams.without_signals():
            self.warm_up()

    def warm_up(self) -> None:
        """Compile any kernels, so that the game does not wait for them at the first update."""

    def add_cloning(self, cloning: "Cloning") -> None:
        """Follow each update with passes over demonstrations."""
        self._cloning = cloning

    @property
    def method(self) -> str:
        """What computes its gradients, for the log."""
        return self.accelerator.name + ("" if self._cloning is None else ", and by cloning")

    def train_on(self, experience: Experience, step: int) -> tuple[Metrics, bool]:
        """`learn`, then clone. Also returns whether a gradient step was skipped for not being finite."""
        optimizers, updates = self.flat_optimizers, self.updates
        skipped = [optimizer.skipped for optimizer in optimizers]
        with self._guard, np.errstate(over="ignore", invalid="ignore"):
            metrics = self.learn(experience, step)
            if self.replay is None:  # With replay, one call makes no update or several, and counts them.
                self.updates, metrics = updates + 1, as_metrics(metrics)
            if self._cloning is not None:
                metrics |= self._cloning.follow(self.updates - updates, step)
        if self.policy is not self._acting:
            raise self._replaced_policy()
        if not self._on_cpu:  # For a copy that acts. PyTorch misses changes made through a buffer.
            increment_version(list(self.policy.parameters()))
        return metrics, skipped != [optimizer.skipped for optimizer in optimizers]

    @property
    def flat_optimizers(self) -> list[FlatAdam]:
        """Its own, then the reward signals' and cloning's."""
        return self._trained.optimizers

    @property
    def trained_weights(self) -> list[Tensor]:
        """Between them, they hold every weight that it trains."""
        _, buffers, others = self._trained
        return buffers + [each.data for each in others] if others else buffers

    def parts(self) -> Parts:
        """What `state_dict` saves."""
        parts = find_parts(vars(self), self.policy)
        return parts if self._cloning is None else parts | {"cloning": self._cloning.optimizer}

    def fits(self, key: str, saved: Any) -> bool:
        """Whether a saved part of `state_dict` has the keys and shapes of the present one."""
        return bool(part_layout(saved) == part_layout(self.state_dict()[key]))

    @cached_property
    def _trained(self) -> "_Trained":
        parts = self.parts()
        cloning = [parts.pop("cloning")] if self._cloning is not None else []
        own = [part for part in parts.values() if isinstance(part, FlatAdam)]
        optimizers = [*own, *self.streams.optimizers.values(), *cloning]
        others = (set(self.policy.parameters()) - flat_optimized(parts)) | torch_optimized(parts)
        buffers = [optimizer.values for optimizer in optimizers]
        return _Trained(optimizers, buffers, [weight for weight in others if weight.requires_grad])

    def _replaced_policy(self) -> ConfigError:
        return ConfigError(
            f"{type(self).__name__} replaces self.policy, but agents act with the one that it was given. Change "
            "its weights in place, as load_state_dict does. To use another network, return it from build_policy."
        )


class _Trained(NamedTuple):
    optimizers: list[FlatAdam]
    buffers: list[Tensor]  # of their weights
    others: list[Tensor]  # the weights that are in none of those


def as_metrics(returned: Any) -> Metrics:
    """What a user's method has returned, as plain numbers."""
    try:
        return {
            tag: float(value.item() if isinstance(value, Tensor) else value)
            for tag, value in ({} if returned is None else returned).items()
        }
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ConfigError(
            "An algorithm must return a dict of metrics with one number each, such as {'Losses/Loss': loss}, "
            f"but: {error}."
        ) from error


def mean_metrics(history: Sequence[Mapping[str, Any]]) -> Metrics:
    """Each tag's mean over the steps that report it. Tensors are read only now, so that a GPU is not waited for."""
    by_tag: dict[str, list[Any]] = {}
    for metrics in history:
        for tag, value in metrics.items():
            by_tag.setdefault(tag, []).append(value)
    return as_metrics({tag: sum(values) / len(values) for tag, values in by_tag.items()})


def guard_for(algorithm: type[Algorithm]) -> AbstractContextManager[None]:
    """A context in which a failure of a user's algorithm becomes an error that points to their line."""
    if algorithm.__module__.startswith(f"{__package__}."):
        return nullcontext()
    return UserCode(f"The algorithm {algorithm.__name__}", "docs/extending.md says what its methods must do.")


def untrained_policy(spec: BehaviorSpec, settings: BehaviorSettings) -> Policy:
    """What the algorithm's `build_policy` returns, with a user's mistakes in it reported as such."""
    with guard_for(settings.algorithm):
        policy = settings.algorithm.build_policy(spec, settings)
    if not isinstance(policy, Policy):
        raise ConfigError(
            f"{settings.algorithm.__name__}.build_policy returned a {type(policy).__name__}. "
            "Return a sparring.extend.Policy, or an instance of a subclass of it."
        )
    if not hasattr(policy, "heads"):
        raise ConfigError(
            f"{type(policy).__name__}.__init__ must begin with super().__init__(spec, network_settings). Add that line."
        )
    return policy


def action_distribution(
    policy: Policy,
    observations: Sequence[Tensor],
    inputs: Sequence[Tensor],
    masks: Tensor,
    memory: Tensor,
    filled: Tensor,
) -> ActionDistribution:
    """`Policy.over_windows` of the observations' `inputs`. A subclass that acts by its own `forward` is asked that."""
    if type(policy).forward is Policy.forward or type(policy).over_windows is not Policy.over_windows:
        return policy.over_windows(inputs, masks, memory, filled)
    if policy.memory_size:
        raise ConfigError(
            f"{type(policy).__name__} has a forward() of its own, which cannot be trained over sequences. "
            "Override over_windows() to match it, or remove network_settings.memory."
        )
    return policy(observations, masks, memory.new_zeros(len(masks), 0))[0]
