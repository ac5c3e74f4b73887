"""How each kind of game is made to show itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sparring.config.settings import RunSettings
from sparring.config.starcraft import StarCraftSettings
from sparring.engines.advice import engine_of
from sparring.engines.builtin.matches import Matches
from sparring.engines.builtin.scene import Simulation
from sparring.engines.protocol import Env
from sparring.engines.python.faults import failure
from sparring.engines.python.gym import GymCopies
from sparring.engines.python.zoo import ZooCopies
from sparring.engines.starcraft.agents import Flat, SelectThenMove
from sparring.errors import ConfigError, GameError
from sparring.tools.watch.drawings import LAYOUTS, Layout, mini_game_layout

_LONGEST_SIDE = 640  # pixels


class Camera(NamedTuple):
    shoot: Callable[[], Image.Image]
    pace: float  # the game's steps in a second of film


def ready_for_filming(settings: RunSettings) -> RunSettings:
    """One copy of the game, in this process, and told to render if it is a Python game."""
    game = settings.env_settings
    if not (game.env_path or "").startswith(("builtin:", "gym:", "pettingzoo:")):
        instead = engine_of(game.env_path).watch
        raise ConfigError(f"watch films builtin:, gym: and pettingzoo: games; pass one as --env. {instead}")
    arguments = game.env_kwargs | {"render_mode": "rgb_array"}
    single = game.model_copy(
        update={"num_envs": 1, "num_areas": 1, "subprocesses": False, "env_kwargs": arguments}
    )
    return settings.model_copy(update={"env_settings": single})


def camera_for(env: Env, settings: RunSettings) -> Camera:
    name = (settings.env_settings.env_path or "").partition(":")[2]
    if isinstance(env, Simulation | Matches):
        return _drawn(env.scene if isinstance(env, Simulation) else env.rules, LAYOUTS[name])
    if isinstance(env, Flat | SelectThenMove):
        step_mul = (settings.env_settings.starcraft or StarCraftSettings()).step_mul
        return _drawn(env.games, mini_game_layout(step_mul))
    if isinstance(env, GymCopies | ZooCopies):
        pace = getattr(env.first, "metadata", {}).get("render_fps") or 25
        return Camera(lambda: _render(name, env.first), pace)
    raise ConfigError(f"{name} is a vector environment, which cannot be filmed. Name a single game.")


def _drawn(state: Any, layout: Layout) -> Camera:
    return Camera(lambda: layout.picture(state), layout.steps_per_second)


def _render(name: str, game: Any) -> Image.Image:
    try:
        pixels = np.asarray(game.render())
    except Exception as error:
        raise failure(name, "render", error) from error
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or not pixels.size:
        raise GameError(
            f'{name} draws no picture. With render_mode="rgb_array", its render method must return '
            "an array of shape (height, width, 3)."
        )
    picture = Image.fromarray(pixels[:, :, :3].astype(np.uint8))
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return picture
