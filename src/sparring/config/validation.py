"""Validating written settings, and putting pydantic's findings in the user's terms."""

import re
import reprlib
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from sparring.config import behavior, network, parameters, settings
from sparring.config.document import KeyPath, Problem
from sparring.config.fields import Section, UnknownIn, did_you_mean
from sparring.config.registry import REWARD_SIGNALS, STORED
from sparring.config.rewards import built_in_signals

S = TypeVar("S", bound=Section)

# Where each model's keys stand, for a key that is found elsewhere.
_HOMES: dict[str, list[type[Section]]] = {
    "at the top level": [settings.RunSettings],
    "directly under a behavior's name": [behavior.BehaviorSettings],
    "under network_settings": [network.NetworkSettings],
    "under network_settings.memory": [network.MemorySettings],
    "under self_play": [behavior.SelfPlaySettings],
    "under behavioral_cloning": [behavior.CloningSettings],
    "under env_settings": [settings.EnvSettings],
    "under engine_settings": [settings.EngineSettings],
    "under checkpoint_settings": [settings.CheckpointSettings],
    "under torch_settings": [settings.TorchSettings],
    "under a parameter's name": [parameters.Curriculum, parameters.WrittenSampler],
    "in a lesson": [parameters.Lesson],
    "under a lesson's value": [parameters.WrittenSampler],
    "under completion_criteria": [parameters.CompletionCriteria],
    "under sampler_parameters": [*parameters.SAMPLERS.values()],
}
# What was expected, by pydantic's name for the error. Braces are filled from the error's context.
_EXPECTED = {
    **dict.fromkeys(["int_parsing", "int_type", "int_from_float"], "a whole number"),
    **dict.fromkeys(["float_parsing", "float_type"], "a number"),
    **dict.fromkeys(["bool_parsing", "bool_type"], "true or false"),
    **dict.fromkeys(["model_type", "dict_type"], "indented `key: value` lines"),
    **dict.fromkeys(["list_type", "tuple_type"], "a list, as [a, b] or as lines that start with a dash"),
    "int_parsing_size": "a smaller number",
    "finite_number": "a finite number",
    "string_type": "text",
    "literal_error": "{expected}",
    "greater_than": "more than {gt:g}",
    "greater_than_equal": "{ge:g} or more",
    "less_than": "less than {lt}",
    "less_than_equal": "{le:g} or less",
    "too_short": "at least {min_length} entry",
    "too_long": "at most {max_length} entries",
}


class Validated(NamedTuple, Generic[S]):
    """The section, or None if there are errors; and the keys that were left out with a warning."""

    section: S | None
    errors: list[Problem]
    ignored: list[Problem]


def validate(model: type[S], written: Any, at: KeyPath = (), *, stored: bool = False) -> Validated[S]:
    """Validate what is written at the path `at`. Unknown keys that only warn are removed from it.

    With `stored`, none of the user's code is imported; see `BehaviorSettings.stored`.
    """
    try:
        return Validated(model.model_validate(written, context=STORED if stored else None), [], [])
    except ValidationError as failure:
        findings = failure.errors()
    harmless = [finding for finding in findings if _only_warns(finding)]
    if not harmless:
        return Validated(None, [Problem(at + found["loc"], _explain(found)) for found in findings], [])
    for finding in harmless:
        *parents, key = finding["loc"]
        reduce(getitem, parents, written).pop(key, None)  # Behaviors can share an inherited section.
    ignored = [Problem(at + found["loc"], _explain(found)) for found in harmless]
    return validate(model, written, at, stored=stored)._replace(ignored=ignored)


def belongs(key: str) -> str:
    """A sentence that says where a known key should stand; empty for any other key."""
    places = {
        "under hyperparameters": list(behavior.built_in_hyperparameters().values()),
        "under a reward signal that takes it": list(built_in_signals().values()),
    } | _HOMES
    homes = [home for home, models in places.items() if any(key in model.model_fields for model in models)]
    homes += ["under reward_signals"] if key in REWARD_SIGNALS.built_in else []
    return f" It belongs {' or '.join(homes)}: check the indentation." if homes else ""


def _only_warns(finding: ErrorDetails) -> bool:
    unknown = finding["input"]
    return isinstance(unknown, UnknownIn) and (unknown.section.lenient or _is_framework(finding))


def _is_framework(finding: ErrorDetails) -> bool:
    return finding["input"].section is behavior.BehaviorSettings and finding["loc"][-1] == "framework"


def _explain(finding: ErrorDetails) -> str:
    kind, context = finding["type"], finding.get("ctx", {})
    if isinstance(finding["input"], UnknownIn):
        if _is_framework(finding):
            return "ignored: training always uses PyTorch."
        return _explain_unknown(str(finding["loc"][-1]), finding["input"].section)
    if kind == "missing":
        return "required, but missing."
    if kind == "value_error":
        return f"{context['error']}.".replace("?.", "?")
    got = "nothing" if finding["input"] is None else reprlib.repr(finding["input"])
    if kind not in _EXPECTED:
        return f"{finding['msg']}, got {got}."
    return f"expected {_EXPECTED[kind].format(**context)}, got {got}.{_hint(finding)}"


def _explain_unknown(key: str, section: type[Section]) -> str:
    verdict = "unknown key, ignored." if section.lenient else "unknown key."
    # Sections whose keys depend on a choice made beside them.
    choices: dict[str, Mapping[str, type[Section]]] = {
        "trainer_type": behavior.built_in_hyperparameters(),
        "sampler_type": parameters.SAMPLERS,
    }
    for choice, variants in choices.items():
        owners = [name for name, model in variants.items() if key in model.model_fields]
        current = [name for name, model in variants.items() if model is section]
        if owners and current:
            return f"a key of {' and '.join(owners)}, but {choice} is {current[0]}."
    known = section.model_fields
    return verdict + (belongs(key) or did_you_mean(key, known) or f" The keys here are {', '.join(known)}.")


def _hint(finding: ErrorDetails) -> str:
    """The likely slip behind a wrong value."""
    text = str(finding["input"] or "")
    if finding["type"] == "literal_error":
        return did_you_mean(text, re.findall(r"'(\w+)'", finding["ctx"]["expected"]))
    if finding["type"] in ("int_parsing", "float_parsing") and re.fullmatch(r"[-\d., ]+", text):
        return " Write a dot for decimals, and nothing or _ between thousands."
    if re.match(r"\w+:\w", text):
        return " A key needs a space after its colon."
    return ""
