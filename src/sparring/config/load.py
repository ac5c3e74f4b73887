"""From a YAML file or a mapping, and the typed flags, to the settings of a run; and back to YAML."""

import logging
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import yaml

from sparring.config.behavior import BehaviorSettings
from sparring.config.document import Document, KeyPath, Place, Problem, from_mapping, holds_arguments, merged
from sparring.config.flags import flag_names
from sparring.config.flat_layout import convert_flat, is_flat
from sparring.config.hyperparameters import HYPERPARAMETERS
from sparring.config.network import FULLY_CONV
from sparring.config.precedence import give_way, with_one_start
from sparring.config.review import advice, conflicts, misfits, stuck_lessons
from sparring.config.settings import RunSettings
from sparring.config.validation import belongs, validate
from sparring.config.yaml_file import Dumper, read_yaml
from sparring.errors import ConfigError

logger = logging.getLogger(__name__)

# Keys that ML-Agents does not have, with their defaults, by the section that holds them.
_OWN_KEYS: dict[str | int, dict[str, Any]] = {
    "hyperparameters": {
        **dict.fromkeys(
            ["clip_value_loss", "normalize_values", "steady_advantages", "growing_updates", "vtrace"], False
        ),
        "n_step": 1,
    },
    "checkpoint_settings": {"auto_resume": False},
    "self_play": {"favor_hard_opponents": False},
    "gail": {"demo_pairing": "auto", "demo_image_order": "auto"},
    "behavioral_cloning": {"demo_pairing": "auto", "demo_image_order": "auto"},
    "completion_criteria": {"statistic": None},
    "network_settings": {
        "standardize_images": True,
        "precision": "auto",
        "encoders": {},
        "convolutions": [layer.model_dump() for layer in FULLY_CONV],
    },
    "env_settings": {
        "env_kwargs": {},
        "subprocesses": False,
        "float_image_order": "auto",
        "unity_message_mib": 256,
        "agents": {},
        "starcraft": None,
    },
    # and any behavior
    "default_settings": {
        "frozen": False,
        "target_reward": None,
        "plateau_steps": None,
        "judged_episodes": 100,
    },
}
_OWN_TOP_KEYS = "preset", "cluster_settings", "max_minutes", "wandb_project"
_FOR_EVERY_BEHAVIOR = "target_reward", "plateau_steps"


def load_settings(
    source: Path | Mapping[str, Any] | None,
    overrides: Mapping[str, Any] = MappingProxyType({}),
    *,
    runnable: bool = True,
) -> RunSettings:
    """Resolve a configuration, or raise one ConfigError that lists its problems.

    Args:
        source: a YAML file, a mapping of the same shape, or None to train every behavior with the defaults.
        overrides: the same shape, laid over `source`; usually from `flag_overrides`. A top-level
            `deterministic`, `target_reward` or `plateau_steps` stands for that setting of every behavior.
        runnable: whether settings that training would refuse are errors. Otherwise they are warnings.
    """
    spread = "deterministic", *_FOR_EVERY_BEHAVIOR
    typed = from_mapping({key: value for key, value in overrides.items() if key not in spread})
    written = _read(source)
    document = _overridden(written, typed)
    settings, beaten = give_way(_with_stopping_flags(_validated(document), overrides), written, typed)
    _warn(document, [*beaten, *advice(settings)])
    _refuse_what_cannot_run(settings, document, runnable)
    settings = with_one_start(settings, typed)
    return _deterministic(settings) if overrides.get("deterministic") else settings


def settings_yaml(settings: RunSettings) -> str:
    """Every resolved setting, as YAML that loads to equal settings.

    Keys that ML-Agents lacks are left out while at their defaults, so that it can read the file too.
    """
    unset = {key for key in _OWN_TOP_KEYS if getattr(settings, key) == RunSettings.model_fields[key].default}
    values = settings.model_dump(exclude=unset)
    values["environment_parameters"] = values["environment_parameters"] or None
    inherited = values["default_settings"]
    values["behaviors"] = {
        name: _without_own_defaults(behavior, ("default_settings",), inherited)
        for name, behavior in values["behaviors"].items()
    }
    if not settings.behaviors and inherited is None:
        del values["behaviors"]  # Empty, it would be read as the defaults for all.
    for key in ("default_settings", "env_settings", "environment_parameters", "checkpoint_settings"):
        values[key] = _without_own_defaults(values[key], (key,), None)
    return yaml.dump(values, Dumper=Dumper, sort_keys=False, allow_unicode=True)


def _read(source: Path | Mapping[str, Any] | None) -> Document:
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
    trainer = str(own.get("trainer_type")).lower() if isinstance(own, dict) else None
    if not isinstance(defaults, BehaviorSettings):  # Faulty ones must not cause further, false errors.
        if isinstance(defaults, dict) and trainer in HYPERPARAMETERS:
            return defaults | {"hyperparameters": None}
        return defaults
    base = defaults.model_dump()
    if trainer in HYPERPARAMETERS and trainer != defaults.trainer_type:
        # Only PPO and POCA have the same defaults. Between any others, only written values carry over.
        alike = {trainer, defaults.trainer_type} == {"ppo", "poca"}
        values = defaults.hyperparameters.model_dump(exclude_unset=not alike)
        known = HYPERPARAMETERS[trainer].model_fields
        base["hyperparameters"] = {key: value for key, value in values.items() if key in known}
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


def _with_stopping_flags(settings: RunSettings, overrides: Mapping[str, Any]) -> RunSettings:
    typed = {key: overrides[key] for key in _FOR_EVERY_BEHAVIOR if key in overrides}
    checked = validate(BehaviorSettings, typed)
    if checked.section is None:
        raise _error(Document(typed, {(key,): Place(flag_names()[key,]) for key in typed}), checked.errors)
    values = checked.section.model_dump(include=set(typed))
    return settings.with_each_behavior(lambda behavior: behavior.model_copy(update=values))


def _without_own_defaults(values: Any, path: KeyPath, inherited: Any) -> Any:
    """Drop our own keys that are at their default, unless another value would then be inherited."""
    if isinstance(values, list):
        return [_without_own_defaults(item, (*path, index), None) for index, item in enumerate(values)]
    if not isinstance(values, dict) or holds_arguments(path):
        return values
    inherited = inherited or {}
    own = _OWN_KEYS.get(path[-1], {}) if path else {}
    return {
        key: _without_own_defaults(value, (*path, key), inherited.get(key))
        for key, value in values.items()
        if not (key in own and value == own[key] == inherited.get(key, value))
    }


def _warn(document: Document, problems: list[Problem]) -> None:
    for line in document.describe(problems):
        logger.warning("%s", line)


def _error(document: Document, problems: list[Problem]) -> ConfigError:
    return ConfigError("\n".join(document.describe(problems)))
