"""Playing a game for the camera, and writing what it sees."""

import importlib.util
import math
import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from PIL import Image, ImageDraw, ImageFont, ImageOps

from sparring.config.settings import RunSettings
from sparring.errors import ConfigError
from sparring.files import replacing
from sparring.tools.evaluate import game_for, load_players
from sparring.tools.models import baseline_models
from sparring.tools.scores import Scorer
from sparring.tools.watch.cameras import Camera, camera_for, ready_for_filming
from sparring.tools.watch.drawings import CHALK, NIGHT

MAX_SECONDS = 60  # Pillow holds a whole GIF in memory.
MAX_STEPS = 100_000
_MOST_FPS = 25
_CAPTION_HEIGHT, _LEAST_WIDTH = 28, 400  # pixels


@dataclass(frozen=True)
class Film:
    """What to make."""

    path: Path
    seconds: float
    speed: float  # as a multiple of the game's own


def film_models(
    path: Path, settings: RunSettings, film: Film, *, deterministic: bool, import_encoders: bool = False
) -> None:
    """Write a film of the models at `path`, or of one of the `BASELINES`. An earlier file is replaced at the end."""
    write = _WRITERS[_checked_suffix(film)]
    settings = ready_for_filming(settings)
    seed, game = settings.env_settings.real_seed(), settings.env_settings.env_path or ""
    models = load_players(path, game, seed, deterministic=deterministic, import_encoders=import_encoders)
    with (
        replacing(film.path) as file,
        game_for(models, settings, seed, None) as env,
        TemporaryDirectory() as scratch,
    ):
        camera = camera_for(env, settings)
        pace = camera.pace * film.speed
        if pace * film.seconds > MAX_STEPS:
            raise ConfigError(
                f"That is more than {MAX_STEPS:,} steps of the game. Lower --speed or --seconds."
            )
        stride = math.ceil(pace / _MOST_FPS)  # steps from one frame to the next
        scorer = Scorer(env, MAX_STEPS, models or baseline_models(str(path), game, env.behaviors, seed))
        frames = _frames(scorer, camera, math.ceil(film.seconds * pace / stride), stride)
        # ffmpeg wants a name, and one that is no option or URL.
        draft = Path(scratch, f"film{film.path.suffix}")
        write(draft, frames, pace / stride)
        with draft.open("rb") as finished:
            shutil.copyfileobj(finished, file)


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
        frame = Image.new("RGB", (size[0], size[1] + _CAPTION_HEIGHT), NIGHT)
        frame.paste(ImageOps.pad(camera.shoot(), size, color=NIGHT))
        ImageDraw.Draw(frame).text((10, size[1] + 5), _caption(scorer, number * stride), CHALK, font)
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
