"""The public functions. Use them as `sparring.train` and so on."""

import math
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Protocol

import gymnasium
from gymnasium import Space
from gymnasium.vector import VectorEnv

from sparring.checkpoints.archive import export_checkpoints
from sparring.checkpoints.lineups import PlayerSource
from sparring.checkpoints.models import load_models
from sparring.config.load import load_settings
from sparring.engines.base import Engine, Env
from sparring.engines.catalog import as_engine
from sparring.errors import CheckpointError, ConfigError
from sparring.metrics.console import console_logging
from sparring.nets.policy import Policy
from sparring.run import TrainingResult, run_training
from sparring.terminal import unfailing_streams
from sparring.tools.agent import Agent
from sparring.tools.distill import Distillation, distill_model
from sparring.tools.duel import duel as play_duel
from sparring.tools.estimates import Tally
from sparring.tools.evaluate import Evaluator, compare_models
from sparring.tools.scores import Score
from sparring.tools.standings import Tournament
from sparring.tools.tiers import Tiers, make_tiers
from sparring.tools.tournament import play_tournament
from sparring.training.callbacks import Callback, TrainingSummary
from sparring.training.configure import ConfigSource, run_settings

__all__ = [
    "Agent",
    "Score",
    "TrainingResult",
    "TrainingSummary",
    "distill",
    "duel",
    "evaluate",
    "export_gdscript",
    "export_onnx",
    "load",
    "tiers",
    "tournament",
    "train",
]

PathLike = str | os.PathLike[str]


class _ZooGame(Protocol):
    """PettingZoo is optional, so its classes cannot be named."""

    def action_space(self, agent: Any) -> Any: ...


Game = PathLike | Engine | Env | Callable[..., Any] | gymnasium.Env[Any, Any] | VectorEnv | _ZooGame | None
Settings = PathLike | Mapping[str, Any] | None
Player = PathLike | Policy | Callable[..., Any]


def train(
    env: Game,
    settings: Settings = None,
    *,
    run_id: str | None = None,
    results_dir: PathLike | None = None,
    seed: int | None = None,
    resume: bool | None = None,
    force: bool | None = None,
    verbose: bool = True,
    callbacks: Iterable[Callback] | None = None,
    side_channels: Sequence[Any] = (),
) -> TrainingResult:
    """Train, as `sparring train` does. Ctrl-C saves the run and returns.

    Args:
        env: what `--env` takes; an `Engine`; or a Gymnasium, PettingZoo or `sparring.extend.Env` environment,
            its class, or a function that makes it. An environment is played as one copy, and is left open.
            None means the settings' `env_path`, or else the Unity Editor.
        settings: a YAML file, or a mapping of the same shape. None means the auto preset, and a partial
            one is laid over the game's default settings. In a mapping, an algorithm, reward signal, body
            or encoder may be its class.
        run_id: the run's folder inside `results_dir`. This and the next four override the settings,
            unless they are None.
        results_dir: the folder that holds all runs.
        seed: of the trainer and the game.
        resume: continue the run from its last checkpoint.
        force: start afresh, moving an earlier run with this id aside.
        verbose: show progress on standard output. Otherwise it goes to the `sparring` logger only.
        callbacks: functions that are called, in order, with a `TrainingSummary` each time that a behavior
            has played `summary_freq` more steps. What they return is ignored. If one raises, the run is saved
            and the exception passes on.
        side_channels: for a Unity game, objects like ML-Agents' `SideChannel`, which exchange messages with it.
    """
    start = {
        "run_id": run_id,
        "results_dir": results_dir and os.fspath(results_dir),
        "resume": resume,
        "force": force,
    }
    with unfailing_streams(), _progress(verbose):
        given = None if env is None else as_engine(env)
        defaults = None if given is None else given.default_config()
        overrides = _overrides(given, seed) | {"checkpoint_settings": _without_none(start)}
        resolved = run_settings(_source(settings), defaults, overrides)
        engine = (given or as_engine(resolved.env_settings.env_path)).with_side_channels(side_channels)
        live = verbose and sys.stdout.isatty()
        return run_training(resolved, live=live, engine=engine, callbacks=callbacks)


def evaluate(
    model: Player,
    env: Game,
    settings: Settings = None,
    *,
    episodes: int = 100,
    deterministic: bool = False,
    seed: int | None = None,
) -> dict[str, Score]:
    """Score a model, as `sparring eval` does. Returns the scores by behavior name.

    Args:
        model: a run's folder, a checkpoint, an `.onnx` file, or a `TrainingSummary`'s `policy`. Also
            "baseline:random", or a function from one agent's observation to its action.
        env: as for `train`.
        settings: as for `train`; only the game's settings and parameters matter.
        episodes: how many to score for each behavior.
        deterministic: take the most likely action instead of sampling.
        seed: of the policy and the game.
    """
    _check_counts(episodes=episodes)
    evaluator = _evaluator(env, settings, seed, deterministic)
    return compare_models(evaluator, [_player(model)], episodes).scores[0]


def duel(
    model: Player,
    opponent: Player,
    env: Game,
    settings: Settings = None,
    *,
    episodes: int = 100,
    deterministic: bool = False,
    seed: int | None = None,
) -> Tally:
    """Play one against the other, as `sparring eval --against` does: `episodes` on each side.

    The arguments are as for `evaluate`. Returns the model's `wins`, `draws`, `losses` and share of the `points`.
    """
    _check_counts(episodes=episodes)
    evaluator = _evaluator(env, settings, seed, deterministic)
    ours, theirs = evaluator.load(_player(model)), evaluator.load(_player(opponent), seed_offset=1)
    return play_duel(evaluator, ours, theirs, episodes).overall


def tournament(
    models: Player | Iterable[Player],
    env: Game,
    settings: Settings = None,
    *,
    episodes: int = 100,
    exploit_steps: int | None = None,
    deterministic: bool = False,
    seed: int | None = None,
    verbose: bool = True,
) -> Tournament:
    """Rate players, as `sparring tournament` does. Nothing is written until you call the result's `save(path)`.

    Args:
        models: each as for `evaluate`. If only one is a run, its earlier checkpoints play too.
        episodes: that each pair plays on each side.
        exploit_steps: train a best response to each model for so many steps.
        verbose: show progress on standard output. The other arguments are as for `evaluate`.
    """
    _check_counts(episodes=episodes, exploit_steps=exploit_steps)
    listed = models if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    with _progress(verbose):
        evaluator = _evaluator(env, settings, seed, deterministic)
        return play_tournament(evaluator, list(map(_player, listed)), episodes, exploit_steps)


def tiers(
    run: PathLike,
    env: Game,
    output: PathLike,
    settings: Settings = None,
    *,
    names: Sequence[str] = ("easy", "medium", "hard"),
    gaps: float | Sequence[float] = (),
    shares: Sequence[float] = (),
    episodes: int = 200,
    force: bool = False,
    seed: int | None = None,
    verbose: bool = True,
) -> Tiers:
    """Write models of several strengths into the folder `output`, as `sparring tiers` does.

    Args:
        run: a run's folder or a checkpoint.
        names: of the tiers, the weakest first.
        gaps: with opponents, the share of the points that each takes from the one below. By default 0.75.
        shares: without, each one's share of the way from random play to the run's score. By default even steps.
        episodes: in each try of the search. A tier is rated on five times as many.
        force: replace files that exist. The other arguments are as for `tournament`.
    """
    _check_counts(episodes=episodes)
    with _progress(verbose):
        return make_tiers(
            _evaluator(env, settings, seed),
            Path(run),
            Path(output),
            [names] if isinstance(names, str) else names,
            gaps=[gaps] if isinstance(gaps, int | float) else list(gaps),
            shares=list(shares),
            episodes=episodes,
            overwrite=force,
        )


def distill(
    model: PathLike,
    env: Game,
    output: PathLike,
    settings: Settings = None,
    *,
    max_kb: float,
    steps: int = 100_000,
    episodes: int = 200,
    force: bool = False,
    seed: int | None = None,
    verbose: bool = True,
) -> Distillation:
    """Train a small student and write it to the `.onnx` file `output`, as `sparring distill` does.

    Args:
        model: the teacher: a run's folder, a checkpoint or an `.onnx` file.
        max_kb: the most that the file may take, in units of 1,000 bytes.
        steps: that the student plays.
        episodes: on which each is scored. The other arguments are as for `tiers`.
    """
    _check_counts(episodes=episodes, steps=steps, max_kb=max_kb)
    with _progress(verbose):
        evaluator = _evaluator(env, settings, seed)
        return distill_model(
            evaluator, Path(model), Path(output), max_kb, steps=steps, episodes=episodes, overwrite=force
        )


def load(
    model: PathLike | Policy,
    observation_space: Space[Any],
    action_space: Space[Any],
    *,
    behavior: str | None = None,
    deterministic: bool = False,
    seed: int | None = None,
) -> Agent:
    """Load a policy, to act with it in a game that has these spaces.

    Args:
        model: a run's folder, a checkpoint, an `.onnx` file, or a `TrainingSummary`'s `policy`.
        observation_space: one agent's.
        action_space: one agent's.
        behavior: which to load from a run that has several.
        deterministic: take the most likely action instead of sampling.
        seed: of the sampling. A policy that acts through PyTorch follows `torch.manual_seed` instead.
    """
    models = load_models(
        _model(model), deterministic=deterministic, seed=secrets.randbits(31) if seed is None else seed
    )
    chosen = [each for each in models if behavior in (None, each.behavior) or isinstance(model, Policy)]
    if len(chosen) != 1:
        names = ", ".join(repr(each.behavior) for each in models)
        raise CheckpointError(f"{model} holds {names}. Pass one of them as `behavior`.")
    return Agent(chosen[0], observation_space, action_space)


def export_onnx(checkpoint: PathLike, output: PathLike | None = None) -> list[Path]:
    """Write ONNX models, as `sparring export` does. Returns the files.

    Args:
        checkpoint: a `.pt` file, or the folder of a behavior or a run.
        output: an `.onnx` file or a folder. None means where training puts the model.
    """
    return export_checkpoints(Path(checkpoint), None if output is None else Path(output))


def export_gdscript(checkpoint: PathLike, output: PathLike | None = None) -> list[Path]:
    """As `export_onnx`, but each policy is a `.gd` script that needs nothing but Godot 4."""
    return export_checkpoints(Path(checkpoint), None if output is None else Path(output), suffix=".gd")


def _evaluator(env: Game, settings: Settings, seed: int | None, deterministic: bool = False) -> Evaluator:
    given = None if env is None else as_engine(env)
    resolved = load_settings(_source(settings), _overrides(given, seed))
    return Evaluator(resolved, deterministic=deterministic, engine=given)


def _progress(verbose: bool) -> AbstractContextManager[None]:
    return console_logging(debug=False, stream=sys.stdout) if verbose else nullcontext()


def _check_counts(**counts: float | None) -> None:
    for name, count in counts.items():
        if count is not None and not 1 <= count < math.inf:
            raise ConfigError(f"{name} must be 1 or more, got {count}.")


def _player(model: Player) -> PlayerSource:
    return model if callable(model) else _model(model)


def _model(model: PathLike | Policy) -> Path | Policy:
    if not isinstance(model, str | os.PathLike | Policy):
        raise ConfigError(
            f"The model is of the type {type(model).__name__}. Give the path of a run's folder, a checkpoint or an "
            ".onnx file, or in a callback `summary.policy`."
        )
    return model if isinstance(model, Policy) else Path(model)


def _source(settings: Settings) -> ConfigSource:
    return settings if settings is None or isinstance(settings, Mapping) else Path(settings)


def _overrides(engine: Engine | None, seed: int | None) -> dict[str, Any]:
    return {"env_settings": _without_none({"env_path": engine and engine.env_path, "seed": seed})}


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
