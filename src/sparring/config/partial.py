"""Laying a partial config over a game's default settings. Both are plain data, in the shape of the YAML file."""

from collections.abc import Callable, Iterator
from typing import Any

from sparring.config.behavior import BOOKKEEPING
from sparring.config.document import merged
from sparring.config.registry import ALGORITHMS

Config = dict[str, Any]


def is_partial(config: Config) -> bool:
    """False for one like ML-Agents' files and saved runs, whose values were chosen beside ML-Agents' defaults."""
    if config.get("default_settings") == {} and not config.get("behaviors"):
        return False  # It asks for ML-Agents' defaults.
    if not all(isinstance(config.get(key) or {}, dict) for key in ("default_settings", "behaviors")):
        return False  # It is faulty, and is reported as it stands.
    return all(
        isinstance(own, dict)
        and str(own.get("trainer_type", "ppo")).lower()
        in ALGORITHMS.built_in  # The defaults were made for those.
        and not ("hyperparameters" in own and own.keys() & {"trainer_type", "network_settings"})
        for own in _behaviors(config)
    )


def says_how_to_learn(config: Config) -> bool:
    """Whether a partial config does more for its behaviors than say when to stop, report and save."""
    return any(own.keys() - BOOKKEEPING for own in _behaviors(config))


def laid_over(defaults: Config, config: Config) -> Config:
    """The partial `config`, with the game's `defaults` for whatever it leaves out."""
    common, listed = config.get("default_settings"), config.get("behaviors") or {}
    game_common, game_listed = defaults.get("default_settings"), defaults.get("behaviors") or {}
    whole = merged(defaults, config) | {"default_settings": None}
    # A config that only lists behaviors covers no others, so that a misspelt name is still an error.
    covers_all = common is not None or not listed
    if covers_all and (common is not None or game_common is not None):
        whole["default_settings"] = _behavior_over(game_common or {}, common or {})
    whole["behaviors"] = {
        name: _behavior_over(
            merged(game_common or {}, game_listed.get(name)), merged(common or {}, listed.get(name))
        )
        for name in (game_listed | listed if covers_all else listed)
    }
    return whole


def with_each_default(defaults: Config, changed: Callable[[str | None, Config], Config]) -> Config:
    """A copy in which each behavior is `changed`, given its name, or None for `default_settings`."""
    copy = dict(defaults)
    if defaults.get("default_settings") is not None:
        copy["default_settings"] = changed(None, defaults["default_settings"])
    if defaults.get("behaviors"):
        copy["behaviors"] = {name: changed(name, own or {}) for name, own in defaults["behaviors"].items()}
    return copy


def with_max_steps(defaults: Config, steps: int) -> Config:
    """A copy in which each behavior trains for so many steps, with ten summaries."""
    return with_each_default(defaults, lambda _, own: own | {"max_steps": steps, "summary_freq": steps // 10})


def with_values_of(saved: Any, defaults: Any) -> Any:
    """The keys of `defaults` that `saved` has too, with the values that they have there."""
    if not (isinstance(saved, dict) and isinstance(defaults, dict)):
        return saved
    return {key: with_values_of(saved[key], value) for key, value in defaults.items() if key in saved}


def _behaviors(config: Config) -> Iterator[Any]:
    common = config.get("default_settings") or {}
    yield common
    yield from (merged(common, own) for own in (config.get("behaviors") or {}).values())


def _behavior_over(game: Config, own: Config) -> Config:
    game, trainer = dict(game), game.get("trainer_type", "ppo")
    if str(own.get("trainer_type", trainer)).lower() != trainer:
        game.pop("hyperparameters", None)
    if str(own.get("trainer_type")).lower() == "a3c":  # It has no self-play.
        game.pop("self_play", None)
    if (
        isinstance(signals := own.get("reward_signals"), dict) and signals
    ):  # As ever, these replace the others.
        game["reward_signals"] = {
            name: each for name, each in (game.get("reward_signals") or {}).items() if name in signals
        }
    return merged(game, own)
