"""Converting the layout from before ML-Agents 1.0, in which a behavior is a flat list of keys at the top level."""

from collections import defaultdict
from typing import Any

from sparring.config.behavior import BehaviorSettings, built_in_hyperparameters
from sparring.config.document import Document, KeyPath, Place, Problem
from sparring.config.fields import Section, did_you_mean
from sparring.config.network import MemorySettings, NetworkSettings
from sparring.config.settings import RunSettings
from sparring.config.validation import belongs, validate
from sparring.errors import ConfigError

_TELLTALE_KEYS = {"trainer", "batch_size", "buffer_size", "hidden_units", "use_recurrent"}
_NOTICE = (
    "this is the flat layout from before ML-Agents 1.0. It was converted, and `sparring check` prints the "
    "result. max_steps and summary_freq count the steps of all agents together: in a file for 0.13 or "
    "earlier, multiply them by the number of agents."
)
_MIXED = "the rest of the file has the flat layout from before ML-Agents 1.0. Put it under `behaviors`, or use flags."
_SAC_CADENCE = "ignored: write steps_per_update instead, as agents x train_interval / num_update."
_NOT_CAPTURED_OVER = {
    "train_interval": _SAC_CADENCE,
    "num_update": _SAC_CADENCE,
    "gamma": "ignored: the gamma of each entry of reward_signals replaces it.",
    "use_curiosity": "ignored: write curiosity under reward_signals instead.",
}
# Where each flat key goes within a behavior, hyperparameters aside.
_HOMES: dict[str, KeyPath] = {
    **{key: (key,) for key in BehaviorSettings.model_fields.keys() - {"hyperparameters", "network_settings"}},
    **{key: ("network_settings", key) for key in NetworkSettings.model_fields.keys() - {"memory"}},
    **{key: ("network_settings", "memory", key) for key in MemorySettings.model_fields},
    "trainer": ("trainer_type",),
    "pretraining": ("behavioral_cloning",),
}


class _Switch(Section):
    use_recurrent: bool = False


def is_flat(document: Document) -> bool:
    return "behaviors" not in document.values and any(
        isinstance(section, dict) and section.keys() & _TELLTALE_KEYS and not belongs(name)
        for name, section in document.values.items()
    )


def convert_flat(old: Document) -> tuple[Document, list[Problem]]:
    """Today's layout, in which every key keeps its line; and what to tell the user about `old`."""
    new = Document({}, {(): old.places.get((), Place())})
    notes = [Problem((), _NOTICE)]
    places: defaultdict[KeyPath, dict[KeyPath, Place]] = defaultdict(dict)  # by section and flat key
    for path, place in old.places.items():
        places[path[:2]][path[2:]] = place
    for name, keys in old.values.items():
        at: KeyPath = ("default_settings",) if name == "default" else ("behaviors", name)
        if name in RunSettings.model_fields:
            raise ConfigError(old.describe([Problem((name,), _MIXED)])[0])
        if isinstance(keys, dict):
            _put(new, at, {})
            notes += _convert_behavior(old, places, name, new, at)
        else:  # Nothing means the defaults, and validation refuses anything else.
            _put(new, at, keys or {})
        new.places[at] = old.places[name,]
    return new, notes


def _convert_behavior(
    old: Document, places: dict[KeyPath, dict[KeyPath, Place]], name: str, new: Document, at: KeyPath
) -> list[Problem]:
    # A behavior's key replaced the default's whole, so each key has one owner.
    defaults = old.values.get("default")
    owners = dict.fromkeys(defaults if isinstance(defaults, dict) else (), "default")
    owners |= dict.fromkeys(old.values[name], name)
    written = {key: old.values[owner][key] for key, owner in owners.items()}
    homes = _homes(written)
    notes = []
    for key, owner in owners.items():
        if key in homes:
            _put(new, (*at, *homes[key]), _renamed(written[key]) if key == "self_play" else written[key])
            new.places.update(
                {(*at, *homes[key], *rest): place for rest, place in places[owner, key].items()}
            )
        elif owner == name and key != "use_recurrent":
            unknown = f"not a key of this trainer, ignored.{did_you_mean(key, homes)}"
            notes.append(Problem((name, key), _NOT_CAPTURED_OVER.get(key, unknown)))
    behavior = _section(new, at)
    network = behavior.setdefault("network_settings", {})
    recurrent = "use_recurrent" in owners and _is_recurrent(old, owners["use_recurrent"])
    network["memory"] = network.get("memory", {}) if recurrent else None
    if _trainer(written) == "ppo":  # These two fell whatever the learning rate did.
        for schedule in ("beta_schedule", "epsilon_schedule"):
            behavior.setdefault("hyperparameters", {}).setdefault(schedule, "linear")
    return notes + _kept_signals(old, name)


def _trainer(written: dict[str, Any]) -> str:
    return str(written.get("trainer", "ppo")).lower()


def _homes(written: dict[str, Any]) -> dict[str, KeyPath]:
    known = built_in_hyperparameters()
    model = known.get(_trainer(written), known["ppo"])
    homes = _HOMES | {key: ("hyperparameters", key) for key in model.model_fields}
    if "reward_signals" not in written:  # From before there were any.
        homes["gamma"] = ("reward_signals", "extrinsic", "gamma")
    return homes


def _is_recurrent(old: Document, owner: str) -> bool:
    checked = validate(_Switch, {"use_recurrent": old.values[owner]["use_recurrent"]}, (owner,))
    if checked.section is None:
        raise ConfigError("\n".join(old.describe(checked.errors)))
    return checked.section.use_recurrent


def _renamed(self_play: Any) -> Any:
    if not isinstance(self_play, dict):
        return self_play
    return {key.replace("_current_self_", "_latest_model_"): value for key, value in self_play.items()}


def _kept_signals(old: Document, name: str) -> list[Problem]:
    """The one thing that changes its meaning: reward signals now add to those of the defaults."""
    defaults, own = old.values.get("default"), old.values[name].get("reward_signals")
    if not (isinstance(defaults, dict) and isinstance(own, dict)):
        return []
    inherited = defaults.get("reward_signals")
    kept = [key for key in (inherited if isinstance(inherited, dict) else ["extrinsic"]) if key not in own]
    text = "now also has the default's {} signal. To do without, write it here with a strength of 0."
    return [Problem((name, "reward_signals"), text.format(signal)) for signal in kept]


def _put(document: Document, path: KeyPath, value: Any) -> None:
    _section(document, path[:-1])[path[-1]] = value


def _section(document: Document, path: KeyPath) -> dict[Any, Any]:
    section: dict[Any, Any] = document.values
    for key in path:
        section = section.setdefault(key, {})
    return section
