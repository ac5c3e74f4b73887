"""The rules of `preset: auto`: which algorithm, network, memory and discount a behavior gets, and why.

`choose` goes by the behavior's spec and by any weights that it loads. Early in the run, `revise` goes by what it has
played. No rule reads a name.
"""

import math
from collections import Counter
from typing import Any, NamedTuple, Self

from sparring.algorithms.hyperparameters import describe_tuning
from sparring.checkpoints.checkpoint import ImportedCheckpoint
from sparring.checkpoints.restore import Start
from sparring.checkpoints.run import Run, first_weights
from sparring.config.behavior import BehaviorSettings, hyperparameters_of, names_function
from sparring.config.fields import Section
from sparring.config.network import MemorySettings
from sparring.config.registry import ALGORITHMS
from sparring.config.settings import RunSettings
from sparring.errors import ConfigError
from sparring.experience.table import Experience, row_bytes
from sparring.nets.cameras import is_camera
from sparring.nets.images import SMALLEST_SIDE
from sparring.nets.shared import has_traces, memory_size
from sparring.spec import BehaviorSpec, SensorKind
from sparring.steps import Steps
from sparring.training import auto_self_play
from sparring.training.configure import AUTO_LEARNER as LEARNER
from sparring.training.history import dependence_on_history

_TEAM_LEARNER, _RIVAL_LEARNER = "poca", "ppo"
_NETWORK = {"normalize": True, "hidden_units": 128, "num_layers": 2, "vis_encode_type": "simple"}
_WIDE_UNITS, _AMPLE_COMPUTE = 256, 4  # From so many times the usual computing on, the network is larger.
# Where rows cost more, more updates beat larger ones.
_BATCH_SIZE, _WIDE_BATCH_SIZE, _CAMERA_BATCH_SIZE = 128, 64, 32
_WIDE_OBSERVATION = 100  # values; a board counts as wide too
_SHARP_ENCODER = "nature_cnn"  # and it sees every pixel
_GAMMA = 0.99  # The learner takes it as a ceiling.
_MEMORY = MemorySettings(sequence_length=16, memory_size=128)
_NOVELTY = {"curiosity", "rnd"}  # reward signals
_SUMMARY_STEPS = 5000  # The usual pace suits an algorithm that needs ten times the steps.
_MOST_CHOICES = 128  # of all branches. The learner's critic has a distribution for each.

_COMPUTE_MS, _CAMERA_COMPUTE_MS = 2.0, 5.0  # for one step
# A game in its own process takes about as long for many agents as for few, so no more than these are paid in full.
_AGENTS_PAID = 6
# A group's steps are much alike, and rest on groupmates that have changed since. So it gets one update for all.
_MOST_STEPS_AN_UPDATE = 4

_REPLAY_BYTES, _CAMERA_REPLAY_BYTES = 350_000_000, 1_500_000_000  # Only what has been filled takes memory.
_MOST_REPLAY_STEPS = 1_000_000

_REVIEWS = tuple(1000 * 2**doubling for doubling in range(8))  # steps
_MOST_SHARE_LOST = 0.3  # of max_steps, when a review starts the learning afresh


class Choice(NamedTuple):
    """A behavior's settings, and a sentence for each thing that was chosen."""

    settings: BehaviorSettings
    reasons: list[str]


class FirstReport(NamedTuple):
    """What the first batch of a behavior's agents has shown."""

    remote_agents: int = 0  # how many report at once, if the game runs in a process of its own
    teams: int = 1
    group_size: int = 0  # of the largest group

    @classmethod
    def of(cls, steps: Steps, *, remote: bool) -> Self:
        groups = Counter(steps.group[steps.group != 0].tolist())
        return cls(len(steps) * remote, len(set(steps.team.tolist())), max(groups.values(), default=0))


def choose(
    run: RunSettings, name: str, spec: BehaviorSpec, *, start: Start | None = None, seen: FirstReport
) -> Choice:
    """A behavior's settings at its start. `start` has the weights that it is going to load, if any."""
    given = run.for_behavior(name)
    if given.trainer_type not in ALGORITHMS.built_in or given.traits.workers:
        return _tuned(given, name, spec, "the config asks for it")
    if start is not None and start.resumed:
        given = _with_saved_league(given, start.checkpoint.settings)
    elif (
        given.self_play is not None or seen.teams > 1 or (start and _plays_itself(start.checkpoint.settings))
    ):
        given = auto_self_play.with_league(given)
    if start is not None and _can_follow(start.checkpoint.settings):
        settings, reasons = _for_saved_weights(run, given, name, spec, start, seen)
    else:
        settings, reasons = _for_new_weights(run, given, name, spec, seen)
    league = [auto_self_play.describe_league(settings.self_play)] if settings.self_play else []
    return Choice(settings, reasons + league)


def may_revise(run: Run, settings: BehaviorSettings) -> bool:
    """Whether play can still change the choice. Weights that the user has brought are never dropped."""
    return (
        run.settings.preset == "auto"
        and settings.trainer_type == LEARNER
        and not (run.settings.distributed or settings.self_play or settings.init_path or first_weights(run))
    )


def next_review(step: int, max_steps: int) -> int | None:
    """The step after this one at which `revise` is due, if any."""
    latest = _MOST_SHARE_LOST * max_steps
    return next((each for each in _REVIEWS if step < each <= latest), None)


def revise(
    settings: BehaviorSettings,
    name: str,
    spec: BehaviorSpec,
    played: Experience,
    *,
    opposed: bool | None = False,
) -> Choice | None:
    """Other settings, if what has been `played` calls for them, or the teams are `opposed`. None leaves that open."""
    reasons = []
    if settings.network_settings.memory is None and (dependence := dependence_on_history(played, spec)):
        settings = _with_network(settings, memory=_MEMORY)
        fitting = min(settings.hyperparameters.buffer_size, _replay_steps(settings, spec))
        settings = settings.with_hyperparameters(buffer_size=fitting)
        reasons.append(f"Memory: added, since {dependence.describe()}.")
    shared = bool(played.group_reward[played.group != 0].any())
    if opposed:
        settings, why = _for_self_play(auto_self_play.with_league(settings), spec, shared)
        assert settings.self_play is not None
        reasons += [
            "What one team wins, another loses.",
            *why,
            auto_self_play.describe_league(settings.self_play),
        ]
    elif shared and opposed is not None:
        teams = _with_algorithm(settings, _TEAM_LEARNER)
        settings, why = _tuned(teams, name, spec, "its agents earn group rewards")
        reasons += why
    return Choice(settings, reasons) if reasons else None


def for_imitation(given: BehaviorSettings, spec: BehaviorSpec, start: Start | None) -> BehaviorSettings:
    """The learner's network if it is loaded, or if vectors are to be remembered: recordings cannot teach an LSTM."""
    saved = None if start is None else start.checkpoint.settings
    wanted = has_traces(spec, given.network_settings) if saved is None else saved.trainer_type == LEARNER
    if not wanted or given.trainer_type == LEARNER:
        return given
    kept = given.hyperparameters.model_dump(include={"batch_size", "learning_rate"})
    return _with_saved_network(_with_algorithm(given, LEARNER), saved or given).with_hyperparameters(**kept)


def usual_compute_ms(spec: BehaviorSpec) -> float:
    """What a step may cost, unless the game has many agents or the user says otherwise."""
    return _CAMERA_COMPUTE_MS if _has_camera(spec) else _COMPUTE_MS


def _for_new_weights(
    run: RunSettings, given: BehaviorSettings, name: str, spec: BehaviorSpec, seen: FirstReport
) -> Choice:
    boards = []
    if any(each.board for each in spec.sensors) and "convolve_boards" not in _written(given.network_settings):
        given, boards = _with_network(given, convolve_boards=True), ["Encoder: a convolution for each board."]
    if _plays_itself(given) and given.trainer_type != LEARNER:
        settings, reasons = _for_self_play(given, spec, seen.group_size > 0)
    elif why := _why_config_stands(run, given, spec):
        settings, reasons = _tuned(given, name, spec, why)
    else:
        settings = _with_learner(run, given, spec, seen)
        reasons = _describe_learner(settings, given, seen.remote_agents)
    return Choice(settings, reasons + boards)


def _plays_itself(settings: BehaviorSettings) -> bool:
    return settings.self_play is not None and not settings.self_play.only_fixed


def _for_self_play(
    given: BehaviorSettings, spec: BehaviorSpec, grouped: bool, saved: BehaviorSettings | None = None
) -> Choice:
    """With the network of any `saved` weights."""
    network = _NETWORK | {"hidden_units": auto_self_play.hidden_units(given, spec)}
    given = _with_network(given, **network) if saved is None else _with_saved_network(given, saved)
    learner = _TEAM_LEARNER if grouped or given.traits.group_credit else _RIVAL_LEARNER
    settings = _with_gamma(_with_algorithm(given, learner), _GAMMA)
    settings = settings.with_hyperparameters(**auto_self_play.hyperparameters(settings, spec))
    reasons = [f"Algorithm: {learner} with a magnet, since old steps say little about new opponents."]
    reasons += [f"Network: {network['num_layers']} x {network['hidden_units']} units."] * (saved is None)
    return Choice(settings.model_copy(update={"time_horizon": auto_self_play.TIME_HORIZON}), reasons)


def _with_saved_league(given: BehaviorSettings, saved: BehaviorSettings) -> BehaviorSettings:
    """A resumed run's, under any keys that are written. A file must not decide what code runs."""
    if saved.self_play is None:
        return given
    written = _written(given.self_play) if given.self_play else {}
    if "opponents" not in written and (functions := list(filter(names_function, saved.self_play.opponents))):
        raise ConfigError(
            f"The run played against the function {functions[0]}, which a checkpoint may not import. Name it again, "
            "with --against or under self_play.opponents, or resume with no config."
        )
    changes: dict[str, Any] = {"self_play": saved.self_play.model_copy(update=written)}
    if given.checkpoint_interval == BehaviorSettings().checkpoint_interval:
        changes["checkpoint_interval"] = saved.checkpoint_interval
    return given.model_copy(update=changes)


def _why_config_stands(run: RunSettings, given: BehaviorSettings, spec: BehaviorSpec) -> str | None:
    """Why the config's own algorithm is a better choice than the learner, if it is."""
    if given.trainer_type == LEARNER:
        return None
    causes = {
        "the config asks for it": given.traits.group_credit,
        "novelty has worn off by the time that a step is replayed": _NOVELTY & given.reward_signals.keys(),
        f"{LEARNER} does not read feature layers": spec.screen is not None,
        f"{LEARNER} is slow with over {_MOST_CHOICES} discrete choices": sum(spec.branches) > _MOST_CHOICES,
        f"{LEARNER} could not keep up with workers, or share its updates among learners": run.distributed,
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def _tuned(given: BehaviorSettings, name: str, spec: BehaviorSpec, why: str) -> Choice:
    settings = given.with_hyperparameters(**given.algorithm.tuned(given, spec).values)
    return Choice(
        settings, [f"Algorithm: {given.trainer_type}, since {why}.", describe_tuning(name, given, spec)]
    )


def _with_learner(
    run: RunSettings, given: BehaviorSettings, spec: BehaviorSpec, seen: FirstReport
) -> BehaviorSettings:
    settings = _with_gamma(_with_network(_with_algorithm(given, LEARNER), **_NETWORK), _GAMMA)
    if given.network_settings.memory is not None:
        settings = _with_network(settings, memory=_MEMORY)
    if (run.compute_ms or 0) >= _AMPLE_COMPUTE * usual_compute_ms(spec):
        settings = _with_network(settings, hidden_units=_WIDE_UNITS)
        if all(
            min(each.shape[1:]) >= SMALLEST_SIDE[_SHARP_ENCODER]
            for each in spec.sensors
            if each.kind is SensorKind.IMAGE
        ):
            settings = _with_network(settings, vis_encode_type=_SHARP_ENCODER)
    if "summary_freq" not in given.model_fields_set:
        settings = settings.model_copy(update={"summary_freq": _SUMMARY_STEPS})
    share = _AGENTS_PAID / max(seen.remote_agents, _AGENTS_PAID)
    if seen.group_size > 1:
        settings = settings.with_hyperparameters(
            steps_per_update=float(min(seen.group_size, _MOST_STEPS_AN_UPDATE))
        )
    settings = settings.with_hyperparameters(
        batch_size=_batch_size(settings, spec),
        compute_ms=float(f"{share * usual_compute_ms(spec):.2g}"),
        buffer_size=_replay_steps(settings, spec),
        save_replay_buffer=not _has_camera(spec),  # Pictures would fill the disk.
    )
    return _with_written_keys(settings, given).with_compute_ms(run.compute_ms)


def _describe_learner(settings: BehaviorSettings, given: BehaviorSettings, remote_agents: int) -> list[str]:
    hyper, network = settings.hyperparameters, settings.network_settings
    reasons = [
        f"Algorithm: {LEARNER}, which needs the fewest steps. It sets its own exploration."
        + (f" The settings for {given.trainer_type} are not used." if given.trainer_type != LEARNER else ""),
        f"Network: {network.body.module if network.body else f'{network.num_layers} x {network.hidden_units} units'}.",
        "Memory: as the settings ask."
        if network.memory
        else "Memory: none, unless play shows a need for it.",
        f"Replay: {hyper.buffer_size:,} steps{', saved with the run' * hyper.save_replay_buffer}.",
    ]
    if (extrinsic := settings.reward_signals.get("extrinsic")) is not None:
        reasons.append(f"Discount: follows the episodes' length, up to {extrinsic.gamma:g}.")
    crowd = f", for {remote_agents} agents at once" * bool(remote_agents)
    return [*reasons, f"Computing: {hyper.compute_ms:g} ms a step{crowd}. --compute-ms changes that."]


def _can_follow(saved: BehaviorSettings) -> bool:
    """A file must not decide what code runs, nor start workers."""
    return saved.trainer_type in ALGORITHMS.built_in and not saved.traits.workers


def _for_saved_weights(
    run: RunSettings, given: BehaviorSettings, name: str, spec: BehaviorSpec, start: Start, seen: FirstReport
) -> Choice:
    """The weights decide on the network and on the kind of algorithm. A resumed run keeps all that was chosen."""
    saved, remote_agents = start.checkpoint.settings, seen.remote_agents
    # The settings of ML-Agents' checkpoints are partly inferred.
    if start.resumed and not isinstance(start.checkpoint, ImportedCheckpoint):
        kept = {"trainer_type": saved.trainer_type, "hyperparameters": saved.hyperparameters}
        settings = given.model_copy(
            update=kept | {"threaded": saved.threaded, "time_horizon": saved.time_horizon}
        )
        if (extrinsic := saved.reward_signals.get("extrinsic")) is not None:
            settings = _with_gamma(settings, extrinsic.gamma)
        settings = _with_written_keys(settings, given)
        reasons = [f"Algorithm: {saved.trainer_type}, with the settings that the run had."]
    elif saved.trainer_type == LEARNER:
        settings = _with_saved_network(
            _with_learner(run, _with_saved_network(given, saved), spec, seen), saved
        )
        reasons = _describe_learner(settings, given, remote_agents)
    elif _plays_itself(given) and not saved.traits.off_policy:
        settings, reasons = _for_self_play(
            given, spec, seen.group_size > 0 or saved.traits.group_credit, saved
        )
    else:
        # The on-policy ones share their policy, but a game that has needed POCA still does.
        if given.traits.off_policy or saved.traits.off_policy or saved.traits.group_credit:
            given = (
                given
                if given.trainer_type == saved.trainer_type
                else _with_algorithm(given, saved.trainer_type)
            )
        settings, reasons = _tuned(_with_saved_network(given, saved), name, spec, "the loaded weights fit it")
    return Choice(
        _with_saved_network(settings, saved), [*reasons, "The network is that of the loaded weights."]
    )


def _with_written_keys(chosen: BehaviorSettings, given: BehaviorSettings) -> BehaviorSettings:
    """Keys that were written for the learner itself stand. Those for another algorithm mean something else."""
    if not chosen.trainer_type == given.trainer_type == LEARNER:
        return chosen
    network = _written(given.network_settings)
    if network.get("memory"):
        network["memory"] = _MEMORY.model_copy(update=_written(network["memory"]))
    chosen = _with_network(chosen, **network)
    if (extrinsic := given.reward_signals.get("extrinsic")) and "gamma" in extrinsic.model_fields_set:
        chosen = _with_gamma(chosen, extrinsic.gamma)
    hyper = chosen.hyperparameters.model_validate(
        _written(chosen.hyperparameters) | _written(given.hyperparameters)
    )
    return chosen.model_copy(update={"hyperparameters": hyper, "threaded": given.threaded})


def _written(section: Section) -> dict[str, Any]:
    return {key: getattr(section, key) for key in section.model_fields_set}


def _with_algorithm(settings: BehaviorSettings, name: str) -> BehaviorSettings:
    """With that algorithm's default hyperparameters. A learning thread would make a seed's results vary."""
    hyper = hyperparameters_of(name)()
    return settings.model_copy(update={"trainer_type": name, "hyperparameters": hyper, "threaded": False})


def _with_network(settings: BehaviorSettings, **values: Any) -> BehaviorSettings:
    return settings.model_copy(
        update={"network_settings": settings.network_settings.model_copy(update=values)}
    )


def _with_saved_network(settings: BehaviorSettings, saved: BehaviorSettings) -> BehaviorSettings:
    own = {"encoders", "body", "deterministic", "precision"}  # A file must not decide what code runs.
    return _with_network(settings, **{key: value for key, value in saved.network_settings if key not in own})


def _with_gamma(settings: BehaviorSettings, gamma: float) -> BehaviorSettings:
    signals = {
        name: signal.model_copy(update={"gamma": gamma}) if name == "extrinsic" else signal
        for name, signal in settings.reward_signals.items()
    }
    return settings.model_copy(update={"reward_signals": signals})


def _batch_size(settings: BehaviorSettings, spec: BehaviorSpec) -> int:
    if _has_camera(spec):
        return _CAMERA_BATCH_SIZE
    wide = sum(math.prod(each.shape) for each in spec.sensors) >= _WIDE_OBSERVATION
    return (
        _WIDE_BATCH_SIZE
        if wide or any(map(settings.network_settings.convolves, spec.sensors))
        else _BATCH_SIZE
    )


def _replay_steps(settings: BehaviorSettings, spec: BehaviorSpec) -> int:
    """It does not follow `max_steps`, which a resume may raise."""
    room = _CAMERA_REPLAY_BYTES if _has_camera(spec) else _REPLAY_BYTES
    return min(room // row_bytes(spec, memory_size(spec, settings.network_settings)), _MOST_REPLAY_STEPS)


def _has_camera(spec: BehaviorSpec) -> bool:
    return any(map(is_camera, spec.sensors))
