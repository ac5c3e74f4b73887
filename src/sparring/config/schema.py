"""A JSON Schema of the YAML file, for editors.

Pydantic describes the settings as they are once resolved. This adds the ways in which they may be written.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import models_json_schema

from sparring.config.behavior import built_in_hyperparameters
from sparring.config.fields import Section
from sparring.config.parameters import SAMPLERS, WrittenSampler
from sparring.config.registry import ALGORITHMS, REWARD_SIGNALS
from sparring.config.rewards import built_in_signals
from sparring.config.settings import RunSettings

Schema = dict[str, Any]

# Pydantic leaves a bound under its own name when that is added to a type which already has a validator.
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_NO_LIMIT = 2**63
# A heading may have nothing under it, and a name may look like a number.
_ALSO_WRITTEN = {"object": ["object", "null"], "string": ["string", "number"]}


def schema_text() -> str:
    return json.dumps(config_schema(), indent=1) + "\n"


def config_schema() -> Schema:
    """In draft 7, which every editor reads."""
    roots: list[type[Section]] = [
        RunSettings,
        WrittenSampler,
        *built_in_hyperparameters().values(),
        *built_in_signals().values(),
    ]
    _, found = models_json_schema(
        [(model, "validation") for model in roots], ref_template="#/definitions/{model}"
    )
    models: dict[str, Schema] = found["$defs"]
    for key in (key for model in models.values() for key in model["properties"].values()):
        key.update(*key.pop("allOf", [{}]))  # Before 2.9, pydantic wraps a reference that has a description.
        if "$ref" in key:
            key.setdefault("description", models[key["$ref"].rpartition("/")[2]]["description"])
    _describe_behaviors(models)
    models.pop(Section.__name__)  # It stood for any hyperparameters.
    _describe_parameters(models)
    for name in ("EncoderSettings", "BodySettings"):
        models[name] = {"anyOf": [{"type": "string"}, models[name]]}
    screen = models["StarCraftSettings"]["properties"]["screen"]
    screen |= screen["items"] | {"type": ["array", "integer"]}
    run = _tidied(models.pop("RunSettings")) | {"description": "A Sparring configuration."}
    definitions = {name: _tidied(model) for name, model in models.items()}
    return {"$schema": "http://json-schema.org/draft-07/schema#", **run, "definitions": definitions}


def _describe_behaviors(models: dict[str, Schema]) -> None:
    behavior = models["BehaviorSettings"]
    behavior["allOf"] = _variants("trainer_type", "hyperparameters", built_in_hyperparameters())
    keys = behavior["properties"]
    named = {"type": "string", "enum": ALGORITHMS.names()}
    keys["trainer_type"]["anyOf"] = [named, {"type": "string", "pattern": ":"}]
    keys["hyperparameters"] = {"type": "object", "description": keys["hyperparameters"]["description"]}
    any_built_in = {"anyOf": [_ref(section.__name__) for section in built_in_hyperparameters().values()]}
    behavior["allOf"].append(
        {"if": {"required": ["trainer_type"]}, "else": {"properties": {"hyperparameters": any_built_in}}}
    )
    signals = {
        name: _ref(section.__name__) | {"description": section.__doc__}
        for name, section in built_in_signals().items()
    }
    installed = {name: {"type": "object"} for name in REWARD_SIGNALS.names()}
    own = {"anyOf": [{"type": "object", "required": ["module"]}, {"type": "string", "pattern": ":"}]}
    keys["reward_signals"] |= {"properties": installed | signals, "additionalProperties": own}
    for model in models.values():  # A behavior may inherit its demo_path.
        if model.get("required") == ["demo_path"]:
            del model["required"]


def _describe_parameters(models: dict[str, Schema]) -> None:
    models["WrittenSampler"]["allOf"] = _variants("sampler_type", "sampler_parameters", SAMPLERS)
    values = [{"type": ["number", "boolean"]}, _ref("WrittenSampler")]
    models["Lesson"]["properties"]["value"]["anyOf"] = values
    parameters = models["RunSettings"]["properties"]["environment_parameters"]
    parameters["additionalProperties"] = {"anyOf": [*values, _ref("Curriculum")]}


def _variants(choice: str, section: str, models: Mapping[str, type[Section]]) -> list[Schema]:
    """The keys of `section` depend on the `choice` beside it."""
    return [
        {
            "if": {"properties": {choice: _in_any_case([name])}, "required": [choice]},
            "then": {"properties": {section: _ref(model.__name__)}},
        }
        for name, model in models.items()
    ]


def _in_any_case(words: list[str]) -> Schema:
    """A schema's patterns have no flag for that."""
    either = (re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", word) for word in words)
    return {"type": "string", "pattern": f"^({'|'.join(either)})$"}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _tidied(schema: Schema) -> Schema:
    tidy = {key: value for key, value in schema.items() if key not in ("title", *_BOUNDS)}
    tidy |= {name: schema[key] for key, name in _BOUNDS.items() if key in schema}
    for key in ("exclusiveMinimum", "exclusiveMaximum"):
        if abs(tidy.get(key, 0)) == _NO_LIMIT:
            del tidy[key]
    if isinstance(tidy.get("default"), dict | None):  # An editor would type it all out.
        tidy.pop("default", None)
    if isinstance(kind := tidy.get("type"), str) and "enum" not in tidy and "required" not in tidy:
        tidy["type"] = _ALSO_WRITTEN.get(kind, kind)
    if tidy.get("additionalProperties") is True:  # The default, which only some versions of pydantic write.
        del tidy["additionalProperties"]
    if "prefixItems" in tidy:
        tidy["items"] = tidy.pop("prefixItems")
    if "properties" in tidy:
        tidy["properties"] = {key: _tidied(value) for key, value in tidy["properties"].items()}
    for key in tidy.keys() & {"anyOf", "items", "additionalProperties"}:
        if isinstance(inner := tidy[key], list | dict):
            tidy[key] = _tidied(inner) if isinstance(inner, dict) else list(map(_tidied, inner))
    if "enum" in tidy:  # It stays, since editors complete from it.
        words = tidy.pop("enum")
        tidy["anyOf"] = [{"enum": words}, _in_any_case(words)]
    return dict(sorted(tidy.items()))
