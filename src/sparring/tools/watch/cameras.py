"""How each kind of game is made to show itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from sparring.config.settings import RunSettings
from sparring.config.starcraft import StarCraftSettings
from sparring.engines.advice import engine_of
from sparring.engines.builtin.matches import Matches
from sparring.engines.builtin.simulation import Simulation
from sparring.engines.protocol import Env
from sparring.engines.python.faults import failure
from sparring.engines.python.gym import GymCopies
from sparring.engines.python.zoo import ZooCopies
from sparring.engines.starcraft.agents import Flat, SelectThenMove
from sparring.engines.starcraft.units import LOOPS_A_SECOND
from sparring.errors import ConfigError, GameError
from sparring.tools.watch import scenes
from sparring.tools.watch.ball import draw_ball
from sparring.tools.watch.starcraft import draw_mini_game

_LONGEST_SIDE = 640  # pixels
_STARCRAFT_HASTE = 4  # A mini-game lasts two minutes, which nobody watches at its own pace.


class Camera(NamedTuple):
    shoot: Callable[[], Image.Image]
    pace: float  # the game's steps in a second of film


class _Layout(NamedTuple):
    draw: Callable[[Any, int], Image.Image]
    columns: int
    rows: int
    pace: float


LAYOUTS = {
    "3DBall": _Layout(draw_ball, 3, 1, 10),
    "3DBallHard": _Layout(draw_ball, 3, 1, 10),
    "Basic": _Layout(scenes.draw_basic, 1, 1, 5),
    "GridWorld": _Layout(scenes.draw_gridworld, 3, 2, 4),
    "Hallway": _Layout(scenes.draw_hallway, 4, 1, 12.5),
    "Maze": _Layout(scenes.draw_maze, 2, 2, 10),
    "Drawbridge": _Layout(scenes.draw_drawbridge, 2, 2, 4),
    "Sumo": _Layout(scenes.draw_sumo, 3, 2, 20),
}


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
        return _tiled(env.scene if isinstance(env, Simulation) else env.rules, LAYOUTS[name])
    if isinstance(env, Flat | SelectThenMove):
        step_mul = (settings.env_settings.starcraft or StarCraftSettings()).step_mul
        return _tiled(env.games, _Layout(draw_mini_game, 2, 2, _STARCRAFT_HASTE * LOOPS_A_SECOND / step_mul))
    if isinstance(env, GymCopies | ZooCopies):
        pace = getattr(env.first, "metadata", {}).get("render_fps") or 25
        return Camera(lambda: _render(name, env.first), pace)
    raise ConfigError(f"{name} is a vector environment, which cannot be filmed. Name a single game.")


def _tiled(state: Any, layout: _Layout) -> Camera:
    def shoot() -> Image.Image:
        panels = [layout.draw(state, index) for index in range(layout.columns * layout.rows)]
        width, height = panels[0].size
        sheet = Image.new("RGB", (width * layout.columns, height * layout.rows))
        for index, panel in enumerate(panels):
            sheet.paste(panel, (index % layout.columns * width, index // layout.columns * height))
        return sheet

    return Camera(shoot, layout.pace)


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
