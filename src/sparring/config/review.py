"""Settings that are each valid but do not go together."""

from collections.abc import Iterator

from sparring.config.behavior import BehaviorSettings
from sparring.config.document import KeyPath, Problem
from sparring.config.fields import did_you_mean
from sparring.config.parameters import CompletionCriteria
from sparring.config.settings import RunSettings
from sparring.config.starcraft import is_starcraft
from sparring.steps import MOST_GAMES

_KINDS = {"builtin": "a built-in game", "gym": "a gym: game", "pettingzoo": "a pettingzoo: game"}
_UNITY, _STARCRAFT = "a Unity game", "a StarCraft II game"
# The kinds of game that read each key.
_READ_BY = {
    "env_args": [_UNITY],
    "env_kwargs": [_KINDS["gym"], _KINDS["pettingzoo"]],
    "subprocesses": [_KINDS["gym"], _KINDS["pettingzoo"]],
    "agents": [_KINDS["pettingzoo"]],
    "starcraft": [_STARCRAFT],
}


def behavior_sections(settings: RunSettings) -> Iterator[tuple[KeyPath, BehaviorSettings]]:
    """The defaults, if any, and each listed behavior, with its path in the file."""
    if settings.default_settings is not None:
        yield ("default_settings",), settings.default_settings
    for name, behavior in settings.behaviors.items():
        yield ("behaviors", name), behavior


def misfits(settings: RunSettings) -> Iterator[Problem]:
    """Keys that the chosen kind of game would ignore."""
    env = settings.env_settings
    prefix, colon, _ = (env.env_path or "").partition(":")
    kind = _KINDS.get(prefix, _UNITY) if colon else _UNITY
    if is_starcraft(env.env_path):
        kind = _STARCRAFT
    chosen = f"{env.env_path!r} is {kind}" if env.env_path else "without --env the game is the Unity Editor"
    for key, readers in _READ_BY.items():
        if getattr(env, key) and kind not in readers:
            yield Problem(
                ("env_settings", key),
                f"only for {' or '.join(readers)}, but {chosen}. Remove it or change --env.",
            )
    several = {
        ("env_settings", "num_envs"): env.num_envs > 1,
        ("cluster_settings", "workers"): settings.workers,
    }
    for path in (path for path, asked in several.items() if asked and env.env_path is None):
        yield Problem(path, "the Unity Editor is a single game. Name a built player with --env.")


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
    for path, behavior in sections if any(each.trainer_type == "a3c" for _, each in sections) else ():
        if behavior.self_play is not None:
            yield Problem((*path, "self_play"), "not in a run with a3c. Use ppo, sac or poca for self-play.")
        if behavior.trainer_type != "a3c" and path[0] == "behaviors" and not behavior.frozen:
            text = f"{behavior.trainer_type} cannot share a run with a3c. Give every behavior a3c, or none."
            yield Problem((*path, "trainer_type"), text)
    if settings.workers:
        yield from _worker_conflicts(settings, [each for _, each in sections])


def _worker_conflicts(settings: RunSettings, behaviors: list[BehaviorSettings]) -> Iterator[Problem]:
    path, games = ("cluster_settings", "workers"), settings.workers * settings.env_settings.num_envs
    if any(each.trainer_type == "a3c" for each in behaviors):
        yield Problem(
            path, "a3c has workers of its own, on one machine. Set hyperparameters.workers instead."
        )
    if games > MOST_GAMES:
        yield Problem(path, f"times num_envs, that is {games:,} games. The limit is {MOST_GAMES:,}.")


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
    batch, buffer = (getattr(behavior.hyperparameters, key, None) for key in ("batch_size", "buffer_size"))
    if isinstance(batch, int) and isinstance(buffer, int) and batch > buffer:
        yield Problem(
            ("hyperparameters", "batch_size"),
            f"{batch} is more than buffer_size ({buffer}), so a batch is at most the whole buffer. "
            "Usually buffer_size is several times batch_size.",
        )
    if behavior.threaded and behavior.trainer_type == "a3c":
        yield Problem(("threaded",), "has no effect with a3c, whose workers already learn side by side.")
    for name, signal in behavior.reward_signals.items():
        size = getattr(signal, "encoding_size", None)
        if size not in (None, signal.network_settings.hidden_units):
            path = ("reward_signals", name, "encoding_size")
            yield Problem(path, "ignored: the signal's network_settings.hidden_units replaces it.")
