"""Whether the exported model plays a Unity game at time scale 1 as it did at the speed of training."""

import logging
from dataclasses import dataclass
from pathlib import Path

from sparring.checkpoints.folder import RunFolder
from sparring.config.load import load_settings
from sparring.config.settings import RunSettings
from sparring.errors import ConfigError
from sparring.tools.evaluate import Scores, differences, game_for, play
from sparring.tools.models import load_exported

logger = logging.getLogger(__name__)

_WITHOUT_TIME_SCALE = ("builtin:", "gym:", "pettingzoo:", "sc2:")


@dataclass(frozen=True)
class TwoSpeeds:
    """The same files' scores."""

    time_scale: float  # of training
    fast: Scores
    real_time: Scores


def at_training_speed(path: Path, settings: RunSettings) -> RunSettings:
    """The settings with the time scale of the run that `path` lies in, unless they name one themselves."""
    if "time_scale" in settings.engine_settings.model_fields_set:
        return settings
    for folder in [path, *path.absolute().parents[:3]]:
        if (file := RunFolder(folder).configuration).is_file():
            return _at(load_settings(file, runnable=False).engine_settings.time_scale, settings)
    return settings


def score_at_both_speeds(
    path: Path, settings: RunSettings, episodes: int, *, deterministic: bool
) -> TwoSpeeds:
    """Play at the time scale of `settings` and then at 1, and warn of each behavior whose scores differ."""
    game, time_scale = settings.env_settings.env_path or "", settings.engine_settings.time_scale
    if game.startswith(_WITHOUT_TIME_SCALE):
        raise ConfigError(f"--real-time is for Unity games, and {game} has no time scale. Leave it out.")
    if time_scale == 1:
        raise ConfigError(
            "--real-time compares time scale 1 with that of training, which is 1 too. "
            "Leave it out, or name another with --time-scale."
        )
    seed, scores = settings.env_settings.real_seed(), []
    models = load_exported(path, deterministic=deterministic, seed=seed)
    for scale in (time_scale, 1.0):
        logger.info("Playing at time scale %g.", scale)
        with game_for(models, _at(scale, settings), seed, None) as env:
            scores.append(play(env, models, episodes))
    speeds = TwoSpeeds(time_scale, *scores)
    _warn(speeds)
    return speeds


def _at(time_scale: float, settings: RunSettings) -> RunSettings:
    engine = settings.engine_settings.model_copy(update={"time_scale": time_scale})
    return settings.model_copy(update={"engine_settings": engine})


def _warn(speeds: TwoSpeeds) -> None:
    for name, change in differences(speeds.real_time, speeds.fast).items():
        if change.differs_from(0):
            logger.warning(
                "%r scores %.3f at time scale 1, but %.3f at %g, so players will not see what was trained. "
                "Move what affects the agent from Update to FixedUpdate, and off real-time clocks; "
                "or train with a lower --time-scale.",
                name,
                speeds.real_time[name].total.mean,
                speeds.fast[name].total.mean,
                speeds.time_scale,
            )
