"""From a YAML file or a mapping, and the typed flags, to the settings of a run; and back to YAML."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

import yaml

from sparring.config.behavior import BehaviorSettings, SelfPlaySettings, hyperparameters_of
from sparring.config.document import Document, KeyPath, Place, Problem, from_mapping, merged
from sparring.config.flags import flag_names
from sparring.config.flat_layout import convert_flat, is_flat
from sparring.config.precedence import give_way, with_one_start
from sparring.config.registry import ALGORITHMS
from sparring.config.review import advice, conflicts, misfits, stuck_lessons
from sparring.config.settings import RunSettings
from sparring.config.validation import belongs, validate
from sparring.config.yaml_file import Dumper, read_yaml
from sparring.errors import ConfigError

logger = logging.getLogger(__name__)

# Every key that ML-Agents reads, in any section, and its trainers.
MLAGENTS_KEYS = frozenset(
    """
    default_settings behaviors env_settings engine_settings environment_parameters checkpoint_settings
    torch_settings debug trainer_type hyperparameters checkpoint_interval network_settings reward_signals
    init_path keep_checkpoints even_checkpoints max_steps time_horizon summary_freq threaded self_play
    behavioral_cloning batch_size buffer_size learning_rate learning_rate_schedule beta epsilon lambd
    num_epoch shared_critic beta_schedule epsilon_schedule buffer_init_steps tau steps_per_update
    save_replay_buffer init_entcoef reward_signal_steps_per_update normalize hidden_units num_layers
    vis_encode_type memory goal_conditioning_type deterministic sequence_length memory_size extrinsic
    curiosity rnd gail gamma strength encoding_size use_actions use_vail demo_path steps samples_per_update
    save_steps team_change swap_steps window play_against_latest_model_ratio initial_elo env_path env_args
    base_port num_envs num_areas timeout_wait seed max_lifetime_restarts restarts_rate_limit_n
    restarts_rate_limit_period_s width height quality_level time_scale target_frame_rate capture_frame_rate
    no_graphics no_graphics_monitor run_id initialize_from load_model resume force train_model inference
    results_dir device curriculum value name completion_criteria behavior measure min_lesson_length
    signal_smoothing threshold require_reset
    sampler_type sampler_parameters min_value max_value mean st_dev intervals
    """.split()  # noqa: SIM905
)
_MLAGENTS_TRAINERS = "ppo", "sac", "poca"
_FOR_EVERY_BEHAVIOR = "max_steps", "target_reward", "plateau_steps"
_TURNS_AGAINST = 50  # of a run against one fixed opponent


def load_settings(
    source: Path | Mapping[str, Any] | Document | None,
    overrides: Mapping[str, Any] = MappingProxyType({}),
    *,
    runnable: bool = True,
) -> RunSettings:
    """Resolve a configuration, or raise one ConfigError that lists its problems.

    Args:
        source: a YAML file, a mapping of the same shape, what `read_config` made of one, or None to
            train every behavior with the defaults.
        overrides: the same shape, laid over `source`; usually from `flag_overrides`. A top-level
            `deterministic`, `max_steps`, `target_reward` or `plateau_steps` stands for that setting of every behavior,
            and `opponent` for a `self_play` with that fixed opponent alone.
        runnable: whether settings that training would refuse are errors. Otherwise they are warnings.
    """
    spread = "deterministic", "opponent", *_FOR_EVERY_BEHAVIOR
    typed = from_mapping({key: value for key, value in overrides.items() if key not in spread})
    written = source if isinstance(source, Document) else read_config(source)
    document = _overridden(written, typed)
    settings = _with_behavior_flags(_validated(document), overrides)
    if "opponent" in overrides:
        settings = settings.with_each_behavior(partial(_against, overrides["opponent"]))
    settings, beaten = give_way(settings, written, typed)
    _warn(document, [*beaten, *advice(settings)])
    _refuse_what_cannot_run(settings, document, runnable)
    settings = with_one_start(settings, typed)
    return _deterministic(settings) if overrides.get("deterministic") else settings


def settings_yaml(settings: RunSettings) -> str:
    """Every resolved setting, as YAML that loads to equal settings.

    Keys that ML-Agents lacks are left out while at their defaults, so that it can read the file too.
    """
    values, changed = settings.model_dump(), settings.model_dump(exclude_defaults=True)
    defaults, behaviors = values["default_settings"], values["behaviors"]
    parameters = values["environment_parameters"]
    values = _without_own_defaults(values, changed)
    values["behaviors"] = {
        name: _without_own_defaults(each, changed["behaviors"][name], defaults)
        for name, each in behaviors.items()
    }
    values["environment_parameters"] = {
        name: _without_own_defaults(each, changed["environment_parameters"][name])
        for name, each in parameters.items()
    } or None
    if not behaviors and defaults is None:
        del values["behaviors"]  # Empty, it would be read as the defaults for all.
    return yaml.dump(values, Dumper=Dumper, sort_keys=False, allow_unicode=True)


def read_config(source: Path | Mapping[str, Any] | None) -> Document:
    """A configuration as it was written, in today's layout and not yet validated."""
    if source is None:
        return from_mapping({"default_settings": {}})
    document = from_mapping(source) if isinstance(source, Mapping) else read_yaml(Path(source))
    if document.values.get("behaviors") == {} and document.values.get("default_settings") is None:
        # ML-Agents saves this for a run that had no config, in which every behavior has the defaults.
        return Document(document.values | {"default_settings": {}}, document.places)
    if not is_flat(document):
        return document
    converted, notes = convert_flat(document)
    _warn(document, notes)
    return converted


def _overridden(document: Document, typed: Document) -> Document:
    flags: dict[KeyPath, Place] = {
        path: Place(name) for path, name in flag_names().items() if path in typed.places
    }
    return Document(merged(document.values, typed.values), typed.places | document.places | flags)


def _validated(document: Document) -> RunSettings:
    values = dict(document.values)
    errors: list[Problem] = []
    defaults = values.get("default_settings")
    if defaults is not None:
        checked = validate(BehaviorSettings, defaults, ("default_settings",))
        _warn(document, checked.ignored)
        defaults = checked.section or defaults  # Faulty defaults are reported with everything else, below.
    if isinstance(listed := values.get("behaviors"), dict):
        strays = listed.keys() & (BehaviorSettings.model_fields.keys() | RunSettings.model_fields.keys())
        errors += [Problem(("behaviors", key), f"a setting, not a behavior.{belongs(key)}") for key in strays]
        values["behaviors"] = {
            name: merged(_inherited(defaults, own), own) for name, own in listed.items() if name not in strays
        }
    run = validate(RunSettings, values)
    _warn(document, run.ignored)
    if run.section is None or errors:
        raise _error(document, errors + run.errors)
    return run.section


def _inherited(defaults: Any, own: Any) -> Any:
    """What a behavior starts from: the fully resolved defaults, less what its own trainer does not take."""
    written = own.get("trainer_type") if isinstance(own, dict) else None
    try:
        section = hyperparameters_of(ALGORITHMS.name_for(written))
    except (ValueError, ConfigError):  # It names none, or one that is reported later.
        section = None
    if not isinstance(defaults, BehaviorSettings):  # Faulty ones must not cause further, false errors.
        return defaults | {"hyperparameters": None} if isinstance(defaults, dict) and section else defaults
    base = defaults.model_dump()
    if section is not None and section is not type(defaults.hyperparameters):
        theirs, known = type(defaults.hyperparameters).model_fields, section.model_fields
        shared = theirs.keys() & known.keys()
        # Between algorithms whose defaults differ, only written values carry over.
        alike = all(theirs[key].default == known[key].default for key in shared)
        base["hyperparameters"] = defaults.hyperparameters.model_dump(include=shared, exclude_unset=not alike)
    return base


def _refuse_what_cannot_run(settings: RunSettings, document: Document, runnable: bool) -> None:
    if impossible := list(conflicts(settings)):
        raise _error(document, impossible)
    refused = list(stuck_lessons(settings))
    unfit = list(misfits(settings))
    # Without an env_path, --env may still name a game that fits.
    if (runnable and (refused or unfit)) or (unfit and settings.env_settings.env_path):
        raise _error(document, unfit + refused if runnable else unfit)
    _warn(document, [Problem(path, f"training will refuse this: {text}") for path, text in refused + unfit])


def _deterministic(settings: RunSettings) -> RunSettings:
    def switched(behavior: BehaviorSettings) -> BehaviorSettings:
        network = behavior.network_settings.model_copy(update={"deterministic": True})
        return behavior.model_copy(update={"network_settings": network})

    return settings.with_each_behavior(switched)


def _against(opponent: str, behavior: BehaviorSettings) -> BehaviorSettings:
    """Turns are short, unless the config has its own, so that both sides of the game are learned together."""
    if not opponent.strip():
        raise ConfigError("--against is empty. Name a model, baseline:random or module:function.")
    league = behavior.self_play or SelfPlaySettings()
    changes: dict[str, Any] = {"opponents": [opponent], "opponent_ratio": 1.0}
    if "team_change" not in league.model_fields_set:
        changes["team_change"] = max(behavior.max_steps // _TURNS_AGAINST, 1)
    return behavior.model_copy(update={"self_play": league.model_copy(update=changes)})


def _with_behavior_flags(settings: RunSettings, overrides: Mapping[str, Any]) -> RunSettings:
    typed = {key: overrides[key] for key in _FOR_EVERY_BEHAVIOR if key in overrides}
    if not typed:
        return settings
    checked = validate(BehaviorSettings, typed)
    if checked.section is None:
        raise _error(Document(typed, {(key,): Place(flag_names()[key,]) for key in typed}), checked.errors)
    values = checked.section.model_dump(include=set(typed))
    settings = settings.with_each_behavior(lambda behavior: behavior.model_copy(update=values))
    return (
        settings.with_each_behavior(BehaviorSettings.fitted_to_max_steps)
        if "max_steps" in values
        else settings
    )


def _without_own_defaults(values: Any, changed: Any, inherited: Any = None) -> Any:
    """Drop the keys that ML-Agents lacks and that are not among the `changed`, unless another value is `inherited`."""
    if isinstance(values, list) and isinstance(changed, list):
        return list(map(_without_own_defaults, values, changed))
    if not isinstance(values, dict):
        return values
    changed, inherited, kept = changed or {}, inherited or {}, {}
    for key, value in values.items():
        if key == "hyperparameters" and values["trainer_type"] not in _MLAGENTS_TRAINERS:
            kept[key] = value
        elif key in MLAGENTS_KEYS and key != "value":
            kept[key] = _without_own_defaults(value, changed.get(key), inherited.get(key))
        elif key in changed or value != inherited.get(key, value):
            kept[key] = value
    return kept


def _warn(document: Document, problems: list[Problem]) -> None:
    for line in document.describe(problems):
        logger.warning("%s", line)


def _error(document: Document, problems: list[Problem]) -> ConfigError:
    return ConfigError("\n".join(document.describe(problems)))
