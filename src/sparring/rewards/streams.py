"""A behavior's reward streams, side by side. `R` counts the transitions asked about and `S` the streams."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.config.registry import REWARD_SIGNALS
from sparring.config.rewards import RewardSettings
from sparring.errors import ConfigError
from sparring.experience.table import Carryover, Experience
from sparring.nets.custom import UserCode, initialized
from sparring.nets.flat import FlatAdam
from sparring.nets.inputs import rows_at_once
from sparring.nets.policy import Policy
from sparring.ops.returns import discounted_sum
from sparring.rewards.base import Extrinsic, RewardSignal, Transitions
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, TERMINATED, Array

_MOST_SKIPPED_FIRST_STEPS = 3


class RewardStreams:
    """The streams of `reward_signals`, each with its own gamma, strength and value head.

    For each table that is played, an algorithm calls `observe`, then `for_agents`, then `learn`.
    """

    def __init__(
        self, settings: Mapping[str, RewardSettings], policy: Policy, rng: np.random.Generator
    ) -> None:
        self.names = list(settings)
        self.gamma: Array = np.array([each.gamma for each in settings.values()], np.float32)  # [S]
        # The game's own reward is not among these: it is a column of the table, and costs no pass through torch.
        self.signals: dict[str, RewardSignal] = {}
        self.optimizers: dict[str, FlatAdam] = {}  # of the signals that learn
        self._policy, self._device = policy, next(policy.parameters()).device
        for name, each in settings.items():
            if (kind := REWARD_SIGNALS.find(each.module or name)) is not Extrinsic:
                self.signals[name] = signal = _build(name, kind, policy.spec, each, rng).to(self._device)
                if any(parameter.requires_grad for parameter in signal.parameters()):
                    self.optimizers[name] = FlatAdam(signal)
        self._strength = np.array([each.strength for each in settings.values()], np.float32)
        self._episodic = np.array([self.signals.get(name, Extrinsic).episodic for name in settings])
        self._sums = EpisodeSums()

    def __len__(self) -> int:
        return len(self.names)

    @contextmanager
    def without_signals(self) -> Iterator[None]:
        """Meanwhile every stream pays the game's reward. A signal need not bear the blank table of a warm-up."""
        signals, self.signals = self.signals, {}
        try:
            yield
        finally:
            self.signals = signals

    def observe(self, table: Experience, rows: Array) -> None:
        """Show the signals newly played transitions."""
        for name, signal in self.signals.items() if len(rows) else ():
            with _guard(name, "observe()"), torch.no_grad():
                signal.observe(self._transitions(table, rows))

    def for_agents(self, table: Experience, rows: Array) -> tuple[Array, Array]:
        """`for_outcomes` of agents that each learn alone: they are paid their own reward and their group's."""
        after = table.successor[rows]
        score = table.reward[after] + table.group_reward[after]
        return self.for_outcomes(table, rows, score, table.ending[after] == TERMINATED)

    def for_outcomes(
        self, table: Experience, rows: Array, score: Array, terminated: Array
    ) -> tuple[Array, Array]:
        """The [R, S] rewards times their strengths, and the [R, S] discounts: gamma, or 0 where a stream ends.

        Args:
            table: what was played.
            rows: [R] its transitions.
            score: [R] what the algorithm counts as the game's reward.
            terminated: [R] where it counts the episode as over.
        """
        rewards = np.empty((len(rows), len(self.names)), np.float32)
        for stream, name in enumerate(self.names):
            rewards[:, stream] = self._rewards(name, table, rows) if name in self.signals else score
        return rewards * self._strength, self.gamma * ~(terminated[:, None] & self._episodic)

    def learn(self, table: Experience, minibatches: Iterable[Array]) -> dict[str, float]:
        """Give each signal that learns one step on each array of rows, which may be padded with -1.

        Returns the means of their metrics.
        """
        metrics: dict[str, list[float]] = {}
        for rows in minibatches if self.optimizers else ():
            batch = self._transitions(table, rows[rows >= 0])
            for name in self.optimizers:
                for tag, value in self._step(name, batch).items():
                    metrics.setdefault(tag, []).append(value)
        return {tag: sum(values) / len(values) for tag, values in metrics.items()}

    def episode_rewards(self, table: Experience, rewards: Array) -> dict[str, float]:
        """What each signal paid, on average, in the episodes that a table ends. Tables must come in order."""
        if not self.signals or not len(sums := self._sums.add(table, rewards)):
            return {}
        means = dict(zip(self.names, sums.mean(axis=0).tolist(), strict=True))
        return {f"Policy/{name.capitalize()} Reward": means[name] for name in self.signals}

    def tags(self, pattern: str, values: Array) -> dict[str, float]:
        """Each stream's mean of [R, S] values, under a tag such as `Policy/{} Value`."""
        means = values.mean(axis=0).tolist()
        return {pattern.format(name.capitalize()): mean for name, mean in zip(self.names, means, strict=True)}

    def state_dict(self) -> dict[str, Any]:
        """By stream. An algorithm's state holds these beside its own keys."""
        state: dict[str, Any] = {name: {"model": each.state_dict()} for name, each in self.signals.items()}
        for name, optimizer in self.optimizers.items():
            state[name]["optimizer"] = optimizer.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, signal in self.signals.items():
            with _guard(name, "load_state_dict()"):
                signal.load_state_dict(state[name]["model"])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(state[name]["optimizer"])

    def share_buffers(self) -> list[Tensor]:
        """Put the signals' saved buffers, such as counts, into shared memory, for other processes to join."""
        return [buffer.share_memory_() for buffer in self._saved_buffers()]

    def join_buffers(self, shared: list[Tensor]) -> None:
        """Update the buffers that another process shares from now on, without a lock."""
        for buffer, other in zip(self._saved_buffers(), shared, strict=True):
            buffer.data = other

    def rollout_state(self) -> dict[str, Any]:
        """What the episodes under way have been paid so far, for an exact resume."""
        return {"sums": self._sums.unfinished.state_dict()}

    def load_rollout_state(self, state: dict[str, Any]) -> None:
        self._sums.unfinished.load_state_dict(state["sums"])

    def _saved_buffers(self) -> Iterator[Tensor]:
        for signal in self.signals.values():
            saved = signal.state_dict()
            yield from (buffer for key, buffer in signal.named_buffers() if key in saved)

    @torch.no_grad()
    def _rewards(self, name: str, table: Experience, rows: Array) -> Array:
        """[R] one signal's, a bounded number of rows at a time."""
        rewards, size = np.empty(len(rows), np.float32), rows_at_once(table.observations)
        for start in range(0, len(rows), size):
            batch = self._transitions(table, rows[start : start + size])
            with _guard(name, "reward()"):
                paid = self.signals[name].reward(batch)
                _check_shape(name, "reward()", paid, (len(batch),), "one number for each transition")
            rewards[start : start + size] = paid.float().numpy(force=True)
        if not (finite := np.isfinite(rewards)).all():
            raise ConfigError(
                f"reward_signals.{name}: reward() returned {rewards[~finite][0]} for {np.sum(~finite)} of "
                f"{len(rows)} transitions. Look for a division by zero, or the logarithm or root of a negative number."
            )
        return rewards

    def _step(self, name: str, batch: Transitions) -> dict[str, float]:
        """One step of Adam on a signal's loss. Returns its metrics."""
        signal, optimizer = self.signals[name], self.optimizers[name]
        with _guard(name, "loss()"):
            result = signal.loss(batch)
            if not (isinstance(result, tuple) and len(result) == 2):
                raise ConfigError(
                    f"reward_signals.{name}: loss() must return a pair. End it with `return loss, {{}}`, "
                    "or put metrics to log in that dict."
                )
            loss, metrics = result
            _check_shape(name, "loss()", loss, (), "a mean over the transitions")
            optimizer.descend(loss, signal.settings.learning_rate)
            # Later on, such a step is skipped and reported like one of the algorithm's.
            if not optimizer.steps and optimizer.skipped >= _MOST_SKIPPED_FIRST_STEPS:
                raise ConfigError(
                    f"reward_signals.{name}: loss() or its gradient has never been finite. "
                    "Look for a division by zero, or the logarithm or root of zero or a negative number."
                )
            return {tag: torch.as_tensor(value).item() for tag, value in metrics.items()}

    def _transitions(self, table: Experience, rows: Array) -> Transitions:
        return Transitions(table, rows, self._device, self._policy.heads.for_game)


class EpisodeSums:
    """Adds rewards up by episode, when they are only known a table at a time. Tables must come in order."""

    def __init__(self) -> None:
        self.unfinished = Carryover()  # the [S] sums of each episode under way

    def add(self, table: Experience, rewards: Array) -> Array:
        """Take the [transitions, S] rewards of a table. Returns the [episodes, S] sums of those that it ends."""
        terms = np.zeros((len(table), rewards.shape[1] + 1), np.float32)
        terms[table.transitions(), :-1], terms[:, -1] = rewards, table.ending != DECIDING
        first = table.first_rows()
        totals = discounted_sum(terms, np.ones_like(terms), table.successor)[first]
        sums, ended = totals[:, :-1], totals[:, -1] > 0
        carried = np.flatnonzero(table.age[first] > 0)
        for index, so_far in zip(carried, self.unfinished.recall(table, first[carried]), strict=True):
            sums[index] += so_far
        self.unfinished.keep(table, table.agent[first[~ended]].tolist(), sums[~ended])
        return sums[ended]


def _build(
    name: str,
    kind: type[RewardSignal],
    spec: BehaviorSpec,
    settings: RewardSettings,
    rng: np.random.Generator,
) -> RewardSignal:
    with _guard(name, f"{kind.__name__}(spec, settings, rng)"):
        try:
            return initialized(kind(spec, settings, rng))
        except ConfigError as error:  # Its network_settings could be taken for the policy's.
            raise ConfigError(f"reward_signals.{name}: {error}") from error


def _guard(name: str, call: str) -> UserCode:
    return UserCode(f"reward_signals.{name}: {call}")


def _check_shape(name: str, call: str, result: object, shape: tuple[int, ...], meaning: str) -> None:
    if not isinstance(result, Tensor) or result.shape != shape:
        found = f"shape {list(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise ConfigError(
            f"reward_signals.{name}: {call} returned {found}. Make it a tensor of shape {list(shape)}: {meaning}."
        )
