"""A run without a game: `sparring imitate`."""

import logging
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from sparring.algorithms.imitation import LOSS, Errors, Imitation
from sparring.checkpoints.archive import Archive, try_export
from sparring.checkpoints.checkpoint import Checkpoint
from sparring.checkpoints.restore import find_start, load_start
from sparring.checkpoints.run import Run, as_run, begin_run
from sparring.config.behavior import BehaviorSettings
from sparring.config.settings import RunSettings
from sparring.demos.framing import find_demos
from sparring.demos.load import Demonstrations
from sparring.engines.catalog import open_env
from sparring.errors import ConfigError
from sparring.export.godot import warn_if_unloadable
from sparring.fast.choose import policy_for_training
from sparring.fast.hardware import modest_threads
from sparring.metrics.reporter import Reporter
from sparring.metrics.run_logs import Timers
from sparring.metrics.summary import HELD_OUT_LOSS
from sparring.spec import BehaviorSpec
from sparring.terminal import Interrupts
from sparring.training import auto
from sparring.training.behavior import seed_behavior
from sparring.training.memory import check_memory
from sparring.training.prepare import check_device, naming_behavior

logger = logging.getLogger(__name__)


def run_imitation(
    demonstrations: Demonstrations, settings: RunSettings, behavior: str | None, *, may_choose: bool = False
) -> None:
    """Train until the held-out loss stops falling or `max_steps` demonstrated steps are used, then save the best.

    `may_choose`: the auto preset may change the network.
    """
    if settings.checkpoint_settings.inference:
        raise ConfigError("--inference needs a game. Use `sparring eval` or `sparring train --inference`.")
    name = behavior or (
        next(iter(settings.behaviors)) if len(settings.behaviors) == 1 else demonstrations.name
    )
    if name not in settings.behaviors and settings.default_settings is None:
        raise ConfigError(
            f"The configuration has no settings for {name!r}: it lists {list(settings.behaviors)}. "
            "Choose one with --behavior."
        )
    check_device(settings)
    with begin_run(settings) as run:
        _imitate(name, demonstrations, run, may_choose)


def declared_behavior(
    settings: RunSettings, demos: Path, name: str | None
) -> tuple[str | None, BehaviorSpec | None]:
    """The name and the spec of a Godot game's behavior, since no recording holds all that its model needs."""
    if not (settings.env_settings.env_path or "").startswith("godot:"):
        return name, None
    find_demos(demos)  # A typo should cost no time.
    with closing(open_env(settings, 0, None)) as env:
        env.reset()
        behaviors = dict(env.behaviors)
    if name not in behaviors and len(behaviors) > 1:
        raise ConfigError(
            f"The game has the policies {list(behaviors)}. Choose the recorded one with --behavior."
        )
    own = name if name in behaviors else next(iter(behaviors))
    return name or own, behaviors[own]


def _imitate(name: str, demonstrations: Demonstrations, run: Run, may_choose: bool) -> None:
    settings, own, timers = run.settings, run.settings.for_behavior(name), Timers()
    spec, archive = demonstrations.spec, Archive(run.folder)
    logger.info("Preparing %s: %s.", name, spec.describe())
    with (
        Interrupts() as interrupts,
        modest_threads(),
        Reporter(run.folder.path, timers, live=False) as reporter,
    ):
        rng = seed_behavior(name, run.seed)
        with naming_behavior(name):
            given = own
            if (
                may_choose
                and (own := auto.for_imitation(own, spec, find_start(name, own, run, alone=True))) != given
            ):
                logger.info("%s gets the network of %s.", name, own.trainer_type)
            check_memory(name, spec, own, learns=False)
            policy = policy_for_training(spec, own, device=settings.torch_settings.device)
            imitation = Imitation(policy, demonstrations.table, own, rng)
            start = load_start(name, policy, own, run, alone=True)
        if start is not None and start.resumed and start.checkpoint.learner:
            raise ConfigError(
                f"{run.folder.path} was trained in a game, and resuming it here would drop its critic. "
                "Use --initialize-from with a new --run-id."
            )
        step = start.checkpoint.step if start is not None and start.resumed else 0
        try_export(name, policy)
        warn_if_unloadable(name, policy)
        archive.admit(name, own.max_steps)
        archive.save_configuration(as_run(run, {} if own == given else {name: own}))
        reporter.add_behavior(name, run.folder.behavior(name), own, step=step)
        imitation.begin()
        timers.lap("startup")
        step = _train(name, imitation, own, step, reporter, interrupts)
        timers.lap("learning")
        errors = imitation.keep_best()
        checkpoint = Checkpoint(name, spec, own, step, run.seed, policy.state_dict(), {}, {}, {})
        archive.save(checkpoint, policy, {"held_out": asdict(errors)})
        reporter.flush()
        archive.mend()
        timers.lap("saving")
    logger.info("%s", _describe_errors(imitation, errors))


def _train(
    name: str,
    imitation: Imitation,
    settings: BehaviorSettings,
    step: int,
    reporter: Reporter,
    interrupts: Interrupts,
) -> int:
    """Train, and return the step reached. Ctrl-C may strike anywhere, since only the best weights are saved."""
    try:
        while step <= settings.max_steps and not imitation.stalled:
            steps, loss, errors = imitation.train_round()
            step += steps
            figures = {
                LOSS: loss,
                HELD_OUT_LOSS: errors.loss,
                "Imitation/Held-out Action Error": errors.action_error,
                "Imitation/Held-out Accuracy": errors.accuracy,
            }
            reporter.add_metrics(name, {tag: value for tag, value in figures.items() if value is not None})
            reporter.advance(name, step, training=True)
        if not imitation.stalled:
            logger.info("Stopped at max_steps. The held-out loss may fall further if you raise it.")
    except KeyboardInterrupt:
        logger.info("Interrupted.")
    interrupts.hold()
    return step


def _describe_errors(imitation: Imitation, errors: Errors) -> str:
    blind_error, blind_accuracy = imitation.blind_errors()
    parts = []
    if errors.action_error is not None:
        parts.append(f"action error {errors.action_error:.3f} (a constant guess: {blind_error:.3f})")
    if errors.accuracy is not None:
        parts.append(f"accuracy {errors.accuracy:.1%} (a constant guess: {blind_accuracy:.1%})")
    return f"Held-out error, on {imitation.split.description}: {', '.join(parts)}."
