"""Gymnasium as an `Env`: copies of a single environment, or a vector environment in any autoreset mode."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from sparring.config.parameters import Sampler
from sparring.engines.checks import BadReturnValue, close_all, failure, raised_in, shown
from sparring.engines.python.actions import split_masks
from sparring.engines.python.codec import (
    RESET,
    STEP,
    Codec,
    Row,
    as_flag,
    as_flags,
    as_reward,
    as_rewards,
    last_row,
    unpacked,
)
from sparring.engines.python.episodes import EpisodeStarter, InfoStats, cast_like, info_of_row
from sparring.engines.python.observations import MASK_KEY
from sparring.errors import ConfigError, SparringError
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, GAME_SHIFT, TERMINATED, TRUNCATED, Actions, Array, Report, Stat, Steps

MASK_METHOD = "action_masks"
_GYMNASIUM_PLUMBING = [
    Path(gymnasium.__file__).with_name(name) for name in ("core.py", "utils", "vector", "wrappers")
]


class _GymCopy(NamedTuple):
    agent: int
    env: gymnasium.Env[Any, Any]
    starter: EpisodeStarter
    mask_method: Callable[[], Any] | None


class GymCopies:
    """Copies of a Gymnasium game, stepped in turn, with one agent each.

    An ending is followed, in the same report, by the next episode's first decision.
    """

    def __init__(self, behavior: str, envs: Mapping[int, gymnasium.Env[Any, Any]], seed: int) -> None:
        """`envs` is by copy number."""
        self._behavior = behavior
        first = next(iter(envs.values()))
        self._codec = Codec(behavior, first.observation_space, first.action_space)
        self._info_stats = InfoStats()
        self._copies = [
            _GymCopy(number << GAME_SHIFT, env, EpisodeStarter(seed, number), _mask_method(env))
            for number, env in envs.items()
        ]

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return {self._behavior: self._codec.spec}

    def declared_spaces(self, behavior: str) -> tuple[Any, Any]:
        return self._codec.spaces

    @property
    def render_fps(self) -> float | None:
        return self._copies[0].env.metadata.get("render_fps")

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        for copy in self._copies:
            copy.starter.follow(parameters)

    def reset(self) -> Report:
        return Report({self._behavior: self._codec.steps([self._start(copy) for copy in self._copies])})

    def step(self, actions: Mapping[str, Actions]) -> Report:
        rows: list[Row] = []
        stats: list[Stat] = []
        chosen = self._codec.controls.to_rows(actions[self._behavior])
        try:
            for copy, action in zip(self._copies, chosen, strict=True):
                observation, reward, terminated, truncated, info = _checked_step(copy.env.step(action))
                if terminated or truncated:
                    rows.append(last_row(copy.agent, observation, reward, terminated))
                    stats += self._info_stats.read(info, self._behavior, copy.agent)
                    rows.append(self._start(copy))
                else:
                    mask = self._mask(copy, observation, info)
                    rows.append((copy.agent, observation, reward, DECIDING, mask))
        except Exception as error:
            raise wrapped_failure(self._behavior, "step", error, copy.env) from error
        return Report({self._behavior: self._codec.steps(rows)}, stats)

    def render(self) -> Any:
        return self._copies[0].env.render()

    def close(self) -> None:
        copies, self._copies = self._copies, []
        close_all(self._behavior, (copy.env for copy in copies))

    def _start(self, copy: _GymCopy) -> Row:
        try:
            observation, info = unpacked(copy.starter.reset(copy.env), RESET)
            return copy.agent, observation, 0.0, DECIDING, self._mask(copy, observation, info)
        except Exception as error:
            raise wrapped_failure(self._behavior, "reset", error, copy.env) from error

    def _mask(self, copy: _GymCopy, observation: Any, info: Mapping[str, Any]) -> Any:
        mask = self._codec.find_mask(observation, info)
        return copy.mask_method() if mask is None and copy.mask_method else mask


def wrapped_failure(name: str, doing: str, error: Exception, env: gymnasium.Env[Any, Any]) -> SparringError:
    """As `failure`. A wrapper that trips over a wrong answer does not say what came, so the bare game is asked."""
    # One that unpacks a lone observation of two values passes it on as two.
    if raised_in(error, _GYMNASIUM_PLUMBING) or (isinstance(error, BadReturnValue) and doing == "reset"):
        game, asking = env.unwrapped, "reset"
        with suppress(Exception):  # Then the first error is the one to report.
            try:
                _check_info(game.reset(), RESET)
                if (asking := doing) == "step":
                    _checked_step(answer := game.step(game.action_space.sample()))
                    _check_info(answer, STEP)
            except BadReturnValue as wrong:
                return failure(name, asking, wrong)
    return failure(name, doing, error)


def _check_info(answer: Any, names: tuple[str, ...]) -> None:
    if not isinstance(info := unpacked(answer, names)[-1], Mapping):
        raise BadReturnValue(
            f"{shown(answer)}, with {shown(info)} as its info. Return ({', '.join(names)}), where info "
            "is a dict, which may be empty."
        )


def _checked_step(answer: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
    observation, reward, terminated, truncated, info = unpacked(answer, STEP)
    return (
        observation,
        as_reward(reward),
        as_flag(terminated, "terminated"),
        as_flag(truncated, "truncated"),
        info,
    )


def _mask_method(env: gymnasium.Env[Any, Any]) -> Callable[[], Any] | None:
    method = env.get_wrapper_attr(MASK_METHOD) if env.has_wrapper_attr(MASK_METHOD) else None
    return method if callable(method) else None


class VectorGame:
    """A vector environment, with one agent for each of the `M` sub-environments.

    In next-step mode a sub-environment spends a step on restarting, so its first decision comes one
    report after its ending. In the other modes both are in one report.
    """

    def __init__(self, behavior: str, env: VectorEnv[Any, Any, Any], seed: int) -> None:
        self._behavior, self._env = behavior, env
        self._codec = Codec(behavior, env.single_observation_space, env.single_action_space)
        # The attribute comes first: in older Gymnasium, vector environments of one game share their metadata.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._base: Any = env.unwrapped
        self._starters = [EpisodeStarter(seed, number) for number in range(env.num_envs)]
        self._restarting = np.zeros(env.num_envs, bool)  # [M]
        self._copies_mask = self._copies_have(MASK_METHOD)
        self._info_stats = InfoStats()

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return {self._behavior: self._codec.spec}

    def declared_spaces(self, behavior: str) -> tuple[Any, Any]:
        return self._codec.spaces

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        for name in parameters:
            if not self._copies_have(name):
                raise ConfigError(
                    f"The environment parameter {name!r} cannot reach {self._behavior}: a vector environment "
                    "takes only attributes of the games in a SyncVectorEnv or AsyncVectorEnv. Check the "
                    "spelling, or let the factory return one game and set num_envs."
                )
        for starter in self._starters:
            starter.follow(parameters)

    def reset(self) -> Report:
        self._restarting[:] = False
        try:
            self._apply_parameters(~self._restarting)
            batch, info = unpacked(self._env.reset(seed=self._starters[0].take_seed()), RESET)
            return Report({self._behavior: self._decisions(batch, info)})
        except Exception as error:
            raise self._failure("reset", error) from error

    def step(self, actions: Mapping[str, Actions]) -> Report:
        batch = self._codec.controls.to_batch(self._padded_actions(actions.get(self._behavior)))
        try:
            stats: list[Stat] = []
            return Report({self._behavior: self._advance(batch, stats)}, stats)
        except Exception as error:
            raise self._failure("step", error) from error

    def close(self) -> None:
        close_all(self._behavior, [] if self._env.closed else [self._env])

    def _failure(self, doing: str, error: Exception) -> SparringError:
        if isinstance(self._base, SyncVectorEnv):
            return wrapped_failure(self._behavior, doing, error, self._base.envs[0])
        return failure(self._behavior, doing, error)

    def _padded_actions(self, given: Actions | None) -> Actions:
        """[M] rows. A sub-environment that is restarting ignores its own."""
        spec, count = self._codec.spec, self._env.num_envs
        full = Actions(
            np.zeros((count, spec.continuous), np.float32), np.zeros((count, len(spec.branches)), np.int64)
        )
        if given is not None:
            full.continuous[~self._restarting], full.discrete[~self._restarting] = given
        return full

    def _advance(self, action: Any, stats: list[Stat]) -> Steps:
        """Step every sub-environment, and add the statistics of the episodes that end to `stats`."""
        batch, reward, terminated, truncated, info = unpacked(self._env.step(action), STEP)
        count = self._env.num_envs
        terminated = as_flags(terminated, count, "terminated")
        truncated = as_flags(truncated, count, "truncated")
        steps = self._decisions(batch, info)
        steps.reward[:] = np.where(self._restarting, 0, as_rewards(reward, count))
        ended = np.logical_or(terminated, truncated)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._restarting = ended
        if not ended.any():
            return steps
        stats += self._final_stats(info, ended)
        self._apply_parameters(ended)
        endings = steps.take(ended)
        endings.ending[:] = np.where(terminated, TERMINATED, TRUNCATED)[ended]
        endings.masks[:] = True
        if self._mode is AutoresetMode.NEXT_STEP:
            return Steps.join([endings, steps.take(~ended)])
        if self._mode is AutoresetMode.SAME_STEP:
            if "final_obs" not in info:
                raise BadReturnValue(
                    f"{shown(info)} as info when an episode ended. In same-step mode, put the last "
                    "observations under 'final_obs'."
                )
            last = [info["final_obs"][index] for index in endings.agent]
            endings.observations = self._codec.observer.from_rows(last)
        else:
            self._restart(steps, ended)
        steps.reward[ended] = 0
        return Steps.join([endings, steps])

    def _final_stats(self, info: Any, ended: Array) -> list[Stat]:
        if self._mode is AutoresetMode.SAME_STEP:  # The rest of `info` is of the new episodes.
            info = info.get("final_info") if isinstance(info, Mapping) else None
        return [
            stat
            for row in np.flatnonzero(ended).tolist()
            for stat in self._info_stats.read(info_of_row(info, row), self._behavior, row)
        ]

    def _restart(self, steps: Steps, ended: Array) -> None:
        """Reset the sub-environments that ended, and put what they see first into their rows."""
        fresh = self._decisions(*unpacked(self._env.reset(options={"reset_mask": ended.copy()}), RESET))
        for old, new in zip(
            [*steps.observations, steps.masks], [*fresh.observations, fresh.masks], strict=True
        ):
            old[ended] = new[ended]

    def _decisions(self, batch: Any, info: Mapping[str, Any]) -> Steps:
        count = self._env.num_envs
        return Steps.solo(
            np.arange(count, dtype=np.int64),
            self._codec.observer.from_batch(batch, count),
            np.zeros(count, np.float32),
            np.full(count, DECIDING, np.int8),
            self._codec.controls.masks(self._masks(batch, info)),
        )

    def _masks(self, batch: Any, info: Mapping[str, Any]) -> Sequence[Any]:
        """[M] masks as a single game would give them."""
        count = self._env.num_envs
        masks, present = self._codec.find_mask(batch, info), None
        if masks is not None and not self._codec.observer.holds_mask:
            present = info.get(f"_{MASK_KEY}")
        elif masks is None and self._copies_mask:
            return self._base.call(MASK_METHOD)
        elif masks is None and hasattr(self._base, MASK_METHOD):
            masks = getattr(self._base, MASK_METHOD)()
            if isinstance(masks, tuple):  # of whole masks, as from `call`
                masks = list(masks)
        return split_masks(self._behavior, masks, count, present)

    def _apply_parameters(self, starting: Array) -> None:
        drawn = {index: self._starters[index].draw() for index in np.flatnonzero(starting).tolist()}
        for name in next(iter(drawn.values())):
            values = list(self._base.get_attr(name))
            for index, parameters in drawn.items():
                values[index] = cast_like(values[index], parameters[name])
            self._base.set_attr(name, values)

    def _copies_have(self, attribute: str) -> bool:
        reachable = isinstance(self._base, SyncVectorEnv | AsyncVectorEnv)
        return reachable and all(self._base.call("has_wrapper_attr", attribute))
