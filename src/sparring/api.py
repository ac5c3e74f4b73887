"""The public functions. Use them as `sparring.train` and so on."""

import os
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from gymnasium import Env, Space
from gymnasium.vector import VectorEnv

from sparring.checkpoints.archive import export_checkpoints
from sparring.config.load import load_settings
from sparring.engines.catalog import Factory, default_config
from sparring.engines.python.open import GIVEN_IN_PYTHON, as_factory
from sparring.errors import CheckpointError, ConfigError
from sparring.metrics.console import console_logging
from sparring.run import TrainingResult, run_training
from sparring.streams import unfailing_streams
from sparring.tools.agent import Agent
from sparring.tools.evaluate import evaluate_models
from sparring.tools.models import load_models
from sparring.tools.trials import Score
from sparring.training.callbacks import Callback, TrainingSummary, checked_callbacks
from sparring.training.configure import Source, run_settings

__all__ = ["Agent", "Score", "TrainingResult", "TrainingSummary", "evaluate", "export_onnx", "load", "train"]

PathLike = str | os.PathLike[str]


class _ZooGame(Protocol):
    """PettingZoo is optional, so its classes cannot be named."""

    def action_space(self, agent: Any) -> Any: ...


Game = PathLike | Callable[..., Any] | Env[Any, Any] | VectorEnv | _ZooGame | None
Settings = PathLike | Mapping[str, Any] | None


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
) -> TrainingResult:
    """Train, as `sparring train` does. Ctrl-C saves the run and returns.

    Args:
        env: what `--env` takes; or a Gymnasium or PettingZoo environment, its class, or a function that
            makes it. An environment is played as one copy, and is left open.
            None means the settings' `env_path`, or else the Unity Editor.
        settings: a YAML file, or a mapping of the same shape. None means the game's default settings,
            under the tuned preset.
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
    """
    callbacks = checked_callbacks(callbacks)
    start = {
        "run_id": run_id,
        "results_dir": results_dir and os.fspath(results_dir),
        "resume": resume,
        "force": force,
    }
    given = {key: value for key, value in start.items() if value is not None}
    with ExitStack() as stack:
        stack.enter_context(unfailing_streams())
        if verbose:
            stack.enter_context(console_logging(debug=False, stream=sys.stdout))
        game = _game(env)
        defaults = default_config(game) if settings is None else None
        resolved = run_settings(
            _source(settings), defaults, _overrides(game, seed) | {"checkpoint_settings": given}
        )
        return run_training(
            resolved,
            live=verbose and sys.stdout.isatty(),
            factory=game if callable(game) else None,
            callbacks=callbacks,
        )


def evaluate(
    model: PathLike,
    env: Game,
    settings: Settings = None,
    *,
    episodes: int = 100,
    deterministic: bool = False,
    seed: int | None = None,
) -> dict[str, Score]:
    """Score a model, as `sparring eval` does. Returns the scores by behavior name.

    Args:
        model: a run's folder, a checkpoint or an `.onnx` file.
        env: as for `train`.
        settings: as for `train`; only the game's settings and parameters matter.
        episodes: how many to score for each behavior.
        deterministic: take the most likely action instead of sampling.
        seed: of the policy and the game.
    """
    if episodes < 1:
        raise ConfigError(f"episodes must be 1 or more, got {episodes}.")
    game = _game(env)
    factory = game if callable(game) else None
    resolved = load_settings(_source(settings), _overrides(game, seed))
    return evaluate_models(Path(model), resolved, episodes, deterministic=deterministic, factory=factory)


def load(
    model: PathLike,
    observation_space: Space[Any],
    action_space: Space[Any],
    *,
    behavior: str | None = None,
    deterministic: bool = False,
    seed: int | None = None,
) -> Agent:
    """Load a policy, to act with it in a game that has these spaces.

    Args:
        model: a run's folder, a checkpoint or an `.onnx` file.
        observation_space: one agent's.
        action_space: one agent's.
        behavior: which to load from a run that has several.
        deterministic: take the most likely action instead of sampling.
        seed: of the sampling. A policy that acts through PyTorch follows `torch.manual_seed` instead.
    """
    models = load_models(
        Path(model), deterministic=deterministic, seed=secrets.randbits(31) if seed is None else seed
    )
    chosen = [each for each in models if behavior in (None, each.behavior)]
    if len(chosen) != 1:
        names = ", ".join(repr(each.behavior) for each in models)
        raise CheckpointError(f"{os.fspath(model)} holds {names}. Pass one of them as `behavior`.")
    return Agent(chosen[0], observation_space, action_space)


def export_onnx(checkpoint: PathLike, output: PathLike | None = None) -> list[Path]:
    """Write ONNX models, as `sparring export` does. Returns the files.

    Args:
        checkpoint: a `.pt` file, or the folder of a behavior or a run.
        output: an `.onnx` file or a folder. None means where training puts the model.
    """
    return export_checkpoints(Path(checkpoint), None if output is None else Path(output))


def _source(settings: Settings) -> Source:
    return settings if settings is None or isinstance(settings, Mapping) else Path(settings)


def _game(env: Game) -> str | Factory | None:
    if env is None:
        return None
    return os.fspath(env) if isinstance(env, str | os.PathLike) else as_factory(env)


def _overrides(game: str | Factory | None, seed: int | None) -> dict[str, Any]:
    given = {"env_path": f"gym:{GIVEN_IN_PYTHON}" if callable(game) else game, "seed": seed}
    return {"env_settings": {key: value for key, value in given.items() if value is not None}}
