"""Settings that are each valid but do not go together."""

from collections.abc import Iterator

from sparring.config.behavior import BehaviorSettings
from sparring.config.document import KeyPath, Problem
from sparring.config.fields import did_you_mean
from sparring.config.games import engine_of
from sparring.config.parameters import CompletionCriteria
from sparring.config.registry import ENGINES
from sparring.config.settings import RunSettings
from sparring.config.validation import validate
from sparring.steps import MOST_GAMES

_WORKERS = "cluster_settings", "workers"
_KEYS_OF_SOME_ENGINES = "env_args", "env_kwargs", "subprocesses", "agents", "starcraft"


def behavior_sections(settings: RunSettings) -> Iterator[tuple[KeyPath, BehaviorSettings]]:
    """The defaults, if any, and each listed behavior, with its path in the file."""
    if settings.default_settings is not None:
        yield ("default_settings",), settings.default_settings
    for name, behavior in settings.behaviors.items():
        yield ("behaviors", name), behavior


def misfits(settings: RunSettings) -> Iterator[Problem]:
    """Keys that the chosen engine would ignore, or refuses."""
    env = settings.env_settings
    engine = engine_of(env.env_path)
    chosen = (
        f"{env.env_path!r} is {engine.title}"
        if env.env_path
        else "without --env the game is the Unity Editor"
    )
    for key in (key for key in _KEYS_OF_SOME_ENGINES if getattr(env, key) and key not in engine.reads):
        readers = [each.title for each in map(ENGINES.find, ENGINES.built_in) if key in each.reads]
        text = f"only for {' or '.join(readers)}, but {chosen}. Remove it or change --env."
        yield Problem(("env_settings", key), text)
    if engine.Settings is not None:
        yield from validate(engine.Settings, dict(env.env_kwargs), ("env_settings", "env_kwargs")).errors
    several = {("env_settings", "num_envs"): env.num_envs > 1, _WORKERS: settings.workers}
    for path in (path for path, asked in several.items() if asked and engine.started_by_hand):
        game = f"{env.env_path} is started by hand, so it" if env.env_path else "the Unity Editor"
        yield Problem(path, f"{game} is a single game. Name a built player with --env.")


def stuck_lessons(settings: RunSettings) -> Iterator[Problem]:
    """Lessons that wait for a behavior which the settings do not allow. ML-Agents accepts such a file."""
    for path, criteria in _criteria(settings):
        if criteria.behavior not in settings.behaviors and settings.default_settings is None:
            listed, hint = (
                ", ".join(settings.behaviors) or "none",
                did_you_mean(criteria.behavior, settings.behaviors),
            )
            text = f"{criteria.behavior!r} is not among the behaviors ({listed}).{hint}"
            yield Problem((*path, "behavior"), f"{text} Name the one whose results should end this lesson.")


def conflicts(settings: RunSettings) -> Iterator[Problem]:
    """Settings that rule each other out, whatever the game."""
    for path, criteria in _criteria(settings):
        judged = settings.behaviors.get(criteria.behavior, settings.default_settings)
        if criteria.measure == "elo" and judged is not None and judged.self_play is None:
            text = f"{criteria.behavior!r} has no rating. Give it self_play, or choose another measure."
            yield Problem((*path, "measure"), text)
    sections = list(behavior_sections(settings))
    if asynchronous := next((each.trainer_type for _, each in sections if each.traits.workers), None):
        yield from _own_worker_conflicts(settings, asynchronous)
    if (games := settings.workers * settings.env_settings.num_envs) > MOST_GAMES:
        yield Problem(_WORKERS, f"times num_envs, that is {games:,} games. The limit is {MOST_GAMES:,}.")


def _own_worker_conflicts(settings: RunSettings, name: str) -> Iterator[Problem]:
    """What cannot be in a run with the algorithm `name`, which learns in worker processes of its own."""
    for path, behavior in behavior_sections(settings):
        if behavior.self_play is not None:
            yield Problem(
                (*path, "self_play"), f"not in a run with {name}. Use ppo, sac or poca for self-play."
            )
        if not behavior.traits.workers and path[0] == "behaviors" and not behavior.frozen:
            text = f"{behavior.trainer_type} cannot share a run with {name}. Give every behavior {name}, or none."
            yield Problem((*path, "trainer_type"), text)
    if settings.workers:
        text = f"{name} has workers of its own, on one machine. Set hyperparameters.workers instead."
        yield Problem(_WORKERS, text)


def _criteria(settings: RunSettings) -> Iterator[tuple[KeyPath, CompletionCriteria]]:
    for name, parameter in settings.environment_parameters.items():
        for index, criteria in enumerate(parameter.criteria()):
            yield ("environment_parameters", name, "curriculum", index, "completion_criteria"), criteria


def advice(settings: RunSettings) -> Iterator[Problem]:
    """What does not stop a run, but is probably not what its author meant."""
    for path, behavior in behavior_sections(settings):
        for key, text in _behavior_advice(behavior):
            yield Problem((*path, *key), text)
    for name, parameter in settings.environment_parameters.items():
        last = len(parameter.curriculum) - 1
        if parameter.curriculum[last].completion_criteria is not None:
            path = ("environment_parameters", name, "curriculum", last, "completion_criteria")
            yield Problem(path, "ignored: the last lesson never ends.")
    if settings.cluster_settings.ray_address is not None and not settings.cluster_settings.workers:
        yield Problem(("cluster_settings", "ray_address"), "has no effect without --workers.")
    if settings.checkpoint_settings.load_model:
        yield Problem(("checkpoint_settings", "load_model"), "deprecated, and taken to mean --resume.")
    if settings.checkpoint_settings.train_model:
        yield Problem(("checkpoint_settings", "train_model"), "has no effect: training is the default.")


def _behavior_advice(behavior: BehaviorSettings) -> Iterator[Problem]:
    traits = behavior.traits
    batch, buffer = traits.batch_steps, traits.buffer_steps
    if batch > buffer > 0:
        yield Problem(
            ("hyperparameters", "batch_size"),
            f"{batch} is more than buffer_size ({buffer}), so a batch is at most the whole buffer. "
            "Usually buffer_size is several times batch_size.",
        )
    if behavior.threaded and traits.workers:
        text = f"has no effect with {behavior.trainer_type}, whose workers already learn side by side."
        yield Problem(("threaded",), text)
    for name, signal in behavior.reward_signals.items():
        size = getattr(signal, "encoding_size", None)
        if size not in (None, signal.network_settings.hidden_units):
            path = ("reward_signals", name, "encoding_size")
            yield Problem(path, "ignored: the signal's network_settings.hidden_units replaces it.")
