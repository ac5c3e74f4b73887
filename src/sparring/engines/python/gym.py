"""Copies of a Gymnasium environment, stepped one after another in this process."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from sparring.config.parameters import Sampler
from sparring.engines.checks import WrongAnswer, close_all, failure, raised_in, shown
from sparring.engines.python.answers import RESET, STEP, as_flag, as_reward, unpacked
from sparring.engines.python.codec import Codec, Row, last_row
from sparring.engines.python.episodes import Starter
from sparring.errors import SparringError
from sparring.spec import BehaviorSpec
from sparring.steps import DECIDING, GAME_SHIFT, Actions, Array, Report

MASK_METHOD = "action_masks"
_GYMNASIUM_PLUMBING = [
    Path(gymnasium.__file__).with_name(name) for name in ("core.py", "utils", "vector", "wrappers")
]


class _Copy(NamedTuple):
    agent: int
    env: gymnasium.Env[Any, Any]
    starter: Starter
    mask_method: Callable[[], Any] | None


class GymCopies:
    """One agent a copy. An ending is followed, in the same report, by the next episode's first decision."""

    def __init__(self, behavior: str, envs: Mapping[int, gymnasium.Env[Any, Any]], seed: int) -> None:
        """`envs` is by copy number."""
        self._behavior = behavior
        first = next(iter(envs.values()))
        self._codec = Codec(behavior, first.observation_space, first.action_space)
        self._copies = [
            _Copy(number << GAME_SHIFT, env, Starter(seed, number), _mask_method(env))
            for number, env in envs.items()
        ]

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        return {self._behavior: self._codec.spec}

    @property
    def first(self) -> Any:
        """The first copy itself."""
        return self._copies[0].env

    @property
    def render_fps(self) -> float | None:
        return self.first.metadata.get("render_fps")

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        for copy in self._copies:
            copy.starter.follow(parameters)

    def reset(self) -> Report:
        return Report({self._behavior: self._codec.steps([self._start(copy) for copy in self._copies])})

    def step(self, actions: Mapping[str, Actions]) -> Report:
        rows: list[Row] = []
        chosen = self._codec.controls.to_rows(actions[self._behavior])
        try:
            for copy, action in zip(self._copies, chosen, strict=True):
                observation, reward, terminated, truncated, info = _checked_step(copy.env.step(action))
                if terminated or truncated:
                    rows.append(last_row(copy.agent, observation, reward, terminated))
                    rows.append(self._start(copy))
                else:
                    mask = self._mask(copy, observation, info)
                    rows.append((copy.agent, observation, reward, DECIDING, mask))
        except Exception as error:
            raise wrapped_failure(self._behavior, "step", error, copy.env) from error
        return Report({self._behavior: self._codec.steps(rows)})

    def render(self) -> Array:
        return self.first.render()

    def close(self) -> None:
        copies, self._copies = self._copies, []
        close_all(self._behavior, (copy.env for copy in copies))

    def _start(self, copy: _Copy) -> Row:
        try:
            observation, info = unpacked(copy.starter.reset(copy.env), RESET)
            return copy.agent, observation, 0.0, DECIDING, self._mask(copy, observation, info)
        except Exception as error:
            raise wrapped_failure(self._behavior, "reset", error, copy.env) from error

    def _mask(self, copy: _Copy, observation: Any, info: Mapping[str, Any]) -> Any:
        mask = self._codec.find_mask(observation, info)
        return copy.mask_method() if mask is None and copy.mask_method else mask


def wrapped_failure(name: str, doing: str, error: Exception, env: gymnasium.Env[Any, Any]) -> SparringError:
    """As `failure`. A wrapper that trips over a wrong answer does not say what came, so the bare game is asked."""
    # One that unpacks a lone observation of two values passes it on as two.
    if raised_in(error, _GYMNASIUM_PLUMBING) or (isinstance(error, WrongAnswer) and doing == "reset"):
        game, asking = env.unwrapped, "reset"
        with suppress(Exception):  # Then the first error is the one to report.
            try:
                _check_info(game.reset(), RESET)
                if (asking := doing) == "step":
                    _checked_step(answer := game.step(game.action_space.sample()))
                    _check_info(answer, STEP)
            except WrongAnswer as wrong:
                return failure(name, asking, wrong)
    return failure(name, doing, error)


def _check_info(answer: Any, names: tuple[str, ...]) -> None:
    if not isinstance(info := unpacked(answer, names)[-1], Mapping):
        raise WrongAnswer(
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
