"""`sparring watch`: filming a policy at play, as a GIF or a video."""

import importlib.util
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from sparring.config.settings import RunSettings
from sparring.engines.base import Env
from sparring.engines.checks import failure
from sparring.errors import ConfigError, GameError
from sparring.files import replacing
from sparring.tools.evaluate import Evaluator
from sparring.tools.scores import Scorer

MAX_SECONDS = 60  # Pillow holds a whole GIF in memory.
MAX_STEPS = 100_000
_MOST_FPS = 25
_DEFAULT_FPS = 25  # of a game that does not say
_BACKGROUND, _TEXT = (22, 27, 36), (232, 236, 242)
_CAPTION_HEIGHT, _LEAST_WIDTH, _LONGEST_SIDE = 28, 400, 640  # pixels


@dataclass(frozen=True)
class Film:
    """The file to write, its length, and how fast the game runs in it."""

    path: Path
    seconds: float
    speed: float  # as a multiple of the game's own


class Camera(NamedTuple):
    """Takes pictures of a running game."""

    shoot: Callable[[], Image.Image]
    steps_per_second: float  # at the game's own speed


def film_models(evaluator: Evaluator, path: Path, film: Film) -> None:
    """Write a film of the models at `path`, or of a baseline. An earlier file is replaced at the end."""
    write = _WRITERS[_checked_suffix(film)]
    settings, lineup = settings_for_filming(evaluator), evaluator.load(path)
    with (
        replacing(film.path) as file,
        evaluator.open_game([lineup], settings) as env,
        TemporaryDirectory() as scratch,
    ):
        camera = camera_for(env, evaluator)
        pace = camera.steps_per_second * film.speed
        if pace * film.seconds > MAX_STEPS:
            raise ConfigError(
                f"That is more than {MAX_STEPS:,} steps of the game. Lower --speed or --seconds."
            )
        stride = math.ceil(pace / _MOST_FPS)  # steps from one frame to the next
        scorer = Scorer(env, MAX_STEPS, lineup)
        frames = _frames(scorer, camera, math.ceil(film.seconds * pace / stride), stride)
        # ffmpeg wants a name, and one that is no option or URL.
        draft = Path(scratch, f"film{film.path.suffix}")
        write(draft, frames, pace / stride)
        with draft.open("rb") as finished:
            shutil.copyfileobj(finished, file)


def settings_for_filming(evaluator: Evaluator) -> RunSettings:
    """One copy of the game, in this process, with the options that make it render."""
    engine, game = evaluator.engine, evaluator.settings.env_settings
    if engine.render_options is None:
        raise ConfigError(f"watch cannot film {engine.title}; pass another as --env. {engine.advice.watch}")
    options = {**game.env_kwargs, **engine.render_options}
    single = {"num_envs": 1, "num_areas": 1, "subprocesses": False, "env_kwargs": options}
    return evaluator.settings.model_copy(update={"env_settings": game.model_copy(update=single)})


def camera_for(env: Env, evaluator: Evaluator) -> Camera:
    name = evaluator.engine.name or type(evaluator.engine).__name__
    if (render := getattr(env, "render", None)) is None:
        raise ConfigError(
            f"{name} cannot be filmed: it is a vector environment, or has no render method. "
            "Name a single game that has one."
        )
    return Camera(lambda: _rendered(name, render), getattr(env, "render_fps", None) or _DEFAULT_FPS)


def _rendered(name: str, render: Callable[[], object]) -> Image.Image:
    try:
        pixels = np.asarray(render())
    except Exception as error:
        raise failure(name, "render", error) from error
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4) or not pixels.size:
        raise GameError(
            f"{name} draws no picture. Its render method must return an array of shape (height, width, 3), "
            'in a Gymnasium or PettingZoo game with render_mode="rgb_array".'
        )
    picture = Image.fromarray(pixels[:, :, :3].astype(np.uint8))
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return picture


def _checked_suffix(film: Film) -> str:
    suffix = film.path.suffix.lower()
    if suffix not in _WRITERS:
        raise ConfigError(f"Cannot write {film.path}: end --output with {' or '.join(_WRITERS)}.")
    if suffix == ".mp4" and importlib.util.find_spec("imageio_ffmpeg") is None:
        raise ConfigError("An .mp4 needs imageio-ffmpeg. Install Sparring's `video` extra, or write a .gif.")
    if not 0 < film.seconds <= MAX_SECONDS:
        raise ConfigError(f"--seconds must be above 0 and at most {MAX_SECONDS}, got {film.seconds:g}.")
    if not 0.01 <= film.speed <= 1000:
        raise ConfigError(f"--speed must be from 0.01 to 1000, got {film.speed:g}.")
    return suffix


def _frames(scorer: Scorer, camera: Camera, count: int, stride: int) -> Iterator[Image.Image]:
    """All of one size, with even sides, as video needs."""
    exchanges = scorer.exchanges()
    next(exchanges)
    width, height = camera.shoot().size
    size = max(width + width % 2, _LEAST_WIDTH), height + height % 2
    font = ImageFont.load_default(14)
    for number in range(count):
        for _ in range(stride if number else 0):
            next(exchanges)
        frame = Image.new("RGB", (size[0], size[1] + _CAPTION_HEIGHT), _BACKGROUND)
        frame.paste(ImageOps.pad(camera.shoot(), size, color=_BACKGROUND))
        ImageDraw.Draw(frame).text((10, size[1] + 5), _caption(scorer, number * stride), _TEXT, font)
        yield frame


def _caption(scorer: Scorer, step: int) -> str:
    """The episodes are those of the first behavior, in all arenas, shown or not."""
    totals = next((card.totals for card in scorer.cards.values()), [])
    return f"step {step:,}" + (
        f"   ·   {len(totals):,} ended, mean reward {fmean(totals):.2f}" if totals else ""
    )


def _write_gif(path: Path, frames: Iterator[Image.Image], fps: float) -> None:
    # A GIF counts time in hundredths of a second, in 16 bits.
    hundredths = min(round(100 / fps), 2**16 - 1)
    next(frames).save(path, save_all=True, append_images=frames, duration=10 * hundredths, loop=0)


def _write_mp4(path: Path, frames: Iterator[Image.Image], fps: float) -> None:
    import imageio_ffmpeg

    first = next(frames)
    with closing(
        imageio_ffmpeg.write_frames(str(path), first.size, fps=fps, quality=7, macro_block_size=2)
    ) as video:
        video.send(None)
        for frame in chain([first], frames):
            video.send(frame.tobytes())


_WRITERS = {".gif": _write_gif, ".mp4": _write_mp4}
