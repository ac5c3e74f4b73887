"""Gymnasium and PettingZoo as engines, and the games that are given as Python objects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sparring.config.document import merged
from sparring.config.partial import with_max_steps
from sparring.engines.base import Advice, BundledEngine, Engine, Env, Launch
from sparring.errors import ConfigError

_GIVEN_IN_PYTHON = "<factory>"  # stands for such a game's name in the stored settings

# A game from a factory is named gym: whichever it is, so these words hold for PettingZoo too.
_GYMNASIUM_ADVICE = Advice(
    reward_code="the reward code in step()",
    observation_code="the observations of reset() and step()",
    action_code="step()",
    end_episodes="In step(), set terminated when the agent succeeds or fails, and truncated at a time limit.",
    restart_episodes="Check that reset() undoes whatever makes step() set terminated or truncated.",
    pay_in_time="If it matters, give it in a step() after that agent's first action.",
    decide_less_often="Or repeat each action several times within step().",
    not_finite="Look in reset() and step() for a division by zero, or the root or logarithm of a negative.",
    read_afresh="Build the observation anew in every step(), from the game's present state.",
    unused_inputs="Otherwise check that step() fills all of observation_space.",
    blank_camera="Check that step() draws the picture, as uint8 from 0 to 255 or as floats from 0 to 1.",
    masks="In action_mask, 1 allows an action and 0 forbids it. Leave some at 1.",
    apply_actions="Check that step() uses its action, and that the observation or the reward shows the effect.",
    teams="That takes a game of several agents, with a team for each side in env_settings.agents.",
    groups="A group takes several agents of one behavior and team, which act at the same time.",
    speed_up="Or play on several cores, with --num-envs and subprocesses: true in env_settings.",
)
_PETTINGZOO_ADVICE = replace(
    _GYMNASIUM_ADVICE,
    end_episodes="In step(), set an agent's termination when it succeeds or fails, and its truncation at a "
    "time limit.",
    restart_episodes="Check that reset() clears the terminations and truncations, and undoes what set them.",
    teams="Give each side its own team in env_settings.agents.",
    groups="In a ParallelEnv, agents are a group if env_settings.agents gives them one behavior and team.",
)


class GymEngine(BundledEngine):
    """The name is `ID`, `module:ID` where the module registers the ID, or `module:factory`."""

    title = "a gym: game"
    # Learning takes most of the time, and each further copy repeats an episode's mistakes before they are mended.
    _auto_copies = 2
    _auto_steps = 50_000  # The auto preset needs fewer than PPO, and takes longer over each.
    reads = frozenset({"env_kwargs", "subprocesses"})
    advice = _GYMNASIUM_ADVICE

    @classmethod
    def for_name(cls, name: str) -> Engine:
        return GivenEngine(None) if name == _GIVEN_IN_PYTHON else cls(name)

    def open(self, launch: Launch) -> Env:
        from sparring.engines.python.open import open_gym

        return open_gym(self.name, launch.env_settings, seed=launch.seed)

    def auto_config(self, defaults: dict[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
        copies = min(defaults.get("env_settings", {}).get("num_envs", 1), self._auto_copies)
        return merged(with_max_steps(defaults, self._auto_steps), {"env_settings": {"num_envs": copies}})

    def default_config(self) -> dict[str, Any]:
        return {
            "env_settings": {"num_envs": 8},
            "default_settings": {
                "trainer_type": "ppo",
                "max_steps": 300_000,
                "time_horizon": 1000,
                "summary_freq": 20_000,
                "hyperparameters": {"batch_size": 128, "buffer_size": 2048, "num_epoch": 6},
                "network_settings": {"normalize": True, "hidden_units": 64, "num_layers": 2},
            },
        }


class PettingZooEngine(GymEngine):
    """The name is `ID`, `module:ID`, `module:factory`, or a module with a `parallel_env` or an `env` function."""

    title = "a pettingzoo: game"
    _auto_copies, _auto_steps = 8, 300_000  # Teams and groups may get an on-policy algorithm.
    reads = GymEngine.reads | {"agents"}
    advice = _PETTINGZOO_ADVICE

    def open(self, launch: Launch) -> Env:
        from sparring.engines.python.open import open_pettingzoo

        return open_pettingzoo(self.name, launch.env_settings, seed=launch.seed)


class GivenEngine(GymEngine):
    """A Gymnasium, PettingZoo or native environment that is given in Python: itself, or what creates it."""

    title = "a game given in Python"
    reads = PettingZooEngine.reads

    def __init__(self, game: Any) -> None:
        """With None, it stands for such a game in stored settings, and cannot be opened."""
        super().__init__(_GIVEN_IN_PYTHON)
        self._game, self._is_instance = game, False
        if game is not None:
            from sparring.engines.python.open import check_game_or_factory, is_game, is_native

            check_game_or_factory(game)
            self._is_instance = is_game(game)
            if is_native(game):
                self.advice = Advice()

    @property
    def env_path(self) -> str:
        return f"gym:{self.name}"

    def open(self, launch: Launch) -> Env:
        from sparring.engines.python.open import open_factory

        if self._game is None:
            raise ConfigError(
                "This run's game was given in Python. Pass it to sparring.train again, or name the function "
                "that creates it: --env gym:MODULE:FUNCTION."
            )
        return open_factory(self._game, launch.env_settings, seed=launch.seed)

    def default_config(self) -> dict[str, Any]:
        return super().default_config() | ({"env_settings": {"num_envs": 1}} if self._is_instance else {})
