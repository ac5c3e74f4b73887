"""A Gymnasium vector environment, in any of its three autoreset modes."""

from collections.abc import Mapping, Sequence
from operator import length_hint
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from sparring.config.parameters import Sampler
from sparring.engines.checks import WrongAnswer, close_all, failure, shown
from sparring.engines.python.answers import RESET, STEP, as_flags, as_rewards, unpacked
from sparring.engines.python.codec import Codec
from sparring.engines.python.episodes import Starter, like
from sparring.engines.python.gym import MASK_METHOD, wrapped_failure
from sparring.engines.python.observations import MASK_KEY
from sparring.errors import ConfigError, GameError, SparringError
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, TERMINATED, TRUNCATED, Actions, Array, Report, Steps


class VectorGame:
    """One agent for each of the `M` sub-environments.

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
        self._starters = [Starter(seed, number) for number in range(env.num_envs)]
        self._restarting = np.zeros(env.num_envs, bool)  # [M]
        self._copies_mask = self._copies_have(MASK_METHOD)

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return {self._behavior: self._codec.spec}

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
            self._hand_parameters(~self._restarting)
            batch, info = unpacked(self._env.reset(seed=self._starters[0].take_seed()), RESET)
            return Report({self._behavior: self._decisions(batch, info)})
        except Exception as error:
            raise self._failure("reset", error) from error

    def step(self, actions: Mapping[str, Actions]) -> Report:
        batch = self._codec.controls.to_batch(self._for_everyone(actions.get(self._behavior)))
        try:
            return Report({self._behavior: self._advance(batch)})
        except Exception as error:
            raise self._failure("step", error) from error

    def close(self) -> None:
        close_all(self._behavior, [] if self._env.closed else [self._env])

    def _failure(self, doing: str, error: Exception) -> SparringError:
        if isinstance(self._base, SyncVectorEnv):
            return wrapped_failure(self._behavior, doing, error, self._base.envs[0])
        return failure(self._behavior, doing, error)

    def _for_everyone(self, given: Actions | None) -> Actions:
        """[M] rows. A sub-environment that is restarting ignores its own."""
        spec, count = self._codec.spec, self._env.num_envs
        full = Actions(
            np.zeros((count, spec.continuous), np.float32), np.zeros((count, len(spec.branches)), np.int64)
        )
        if given is not None:
            full.continuous[~self._restarting], full.discrete[~self._restarting] = given
        return full

    def _advance(self, action: Any) -> Steps:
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
        self._hand_parameters(ended)
        endings = steps.take(ended)
        endings.ending[:] = np.where(terminated, TERMINATED, TRUNCATED)[ended]
        endings.masks[:] = True
        if self._mode is AutoresetMode.NEXT_STEP:
            return Steps.join([endings, steps.take(~ended)])
        if self._mode is AutoresetMode.SAME_STEP:
            if "final_obs" not in info:
                raise WrongAnswer(
                    f"{shown(info)} as info when an episode ended. In same-step mode, put the last "
                    "observations under 'final_obs'."
                )
            last = [info["final_obs"][index] for index in endings.agent]
            endings.observations = self._codec.observer.from_rows(last)
        else:
            self._restart(steps, ended)
        steps.reward[ended] = 0
        return Steps.join([endings, steps])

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
        try:
            return [
                _unbatched(masks, row, count) if present is None or present[row] else None
                for row in range(count)
            ]
        except ValueError:
            raise GameError(
                f"The action mask of {self._behavior!r} is {shown(masks)}. Give {count} rows, one a sub-environment."
            ) from None

    def _hand_parameters(self, starting: Array) -> None:
        drawn = {index: self._starters[index].draw() for index in np.flatnonzero(starting).tolist()}
        for name in next(iter(drawn.values())):
            values = list(self._base.get_attr(name))
            for index, parameters in drawn.items():
                values[index] = like(values[index], parameters[name])
            self._base.set_attr(name, values)

    def _copies_have(self, attribute: str) -> bool:
        reachable = isinstance(self._base, SyncVectorEnv | AsyncVectorEnv)
        return reachable and all(self._base.call("has_wrapper_attr", attribute))


def _unbatched(masks: Any, row: int, count: int) -> Any:
    if masks is None:
        return None
    if isinstance(masks, Mapping):
        return {key: _unbatched(part, row, count) for key, part in masks.items()}
    if isinstance(masks, tuple):
        return tuple(_unbatched(part, row, count) for part in masks)
    if length_hint(masks) != count:
        raise ValueError
    return masks[row]
