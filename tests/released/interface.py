"""List the installed version's flags, config keys and public names: `python tests/released/interface.py`.

Each line is one fact that a user's program may rely on. So a change that only adds keeps every line.
"""

import argparse
import contextlib
import dataclasses
import enum
import importlib.util
import inspect
import io
import json
from unittest import mock

from sparring.cli.main import main, mlagents_learn


def parsers():
    """By the words that start the command."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = SystemExit
        for program in (main, mlagents_learn):
            with contextlib.suppress(SystemExit):
                program([])
    sparring, learn = (call.args[0] for call in parse.call_args_list)
    (commands,) = sparring._subparsers._group_actions
    return {"sparring": sparring, "mlagents-learn": learn} | commands.choices


def flags():
    for command, parser in parsers().items():
        for index, action in enumerate(parser._get_positional_actions()):
            yield f"argument {command} {index} nargs={action.nargs}"
        for flag, action in parser._option_string_actions.items():
            yield f"flag {command} {flag} nargs={action.nargs} {_default(action.default)}"
            yield from (f"choice {command} {flag} {choice}" for choice in action.choices or ())


def keys():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["schema"])
    schema = json.loads(printed.getvalue())
    del schema["properties"]["behaviors"]  # Each is as `default_settings`.
    return _keys(schema, "", schema["definitions"])


def names():
    for module in map(
        importlib.import_module, filter(importlib.util.find_spec, ["sparring", "sparring.extend"])
    ):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield from _name(path, value)
            if isinstance(value, type):
                yield from _members(path, value)


def interface():
    return {*flags(), *keys(), *names()}


def _default(value):
    """None, False and an empty value all mean that nothing was asked for."""
    plain = isinstance(value, str | int | float) and value and value != argparse.SUPPRESS
    return f"default={value}" if plain else "optional"


def _keys(node, path, definitions):
    if reference := node.get("$ref"):
        title = reference.rpartition("/")[2]
        if path.endswith("hyperparameters"):
            path += f"[{title.removesuffix('Hyperparameters').lower()}]"
        yield from _keys(definitions[title], path, definitions)
    yield from (f"value {path} {value}" for value in node.get("enum", ()))
    for key, child in node.get("properties", {}).items():
        own = f"{path}.{key}".removeprefix(".")
        yield f"key {own}"
        if child.get("default") is not None:
            yield f"default {own} {json.dumps(child['default'])}"
        yield from _keys(child, own, definitions)
    for child in (node.get("items"), node.get("additionalProperties")):
        if isinstance(child, dict):
            yield from _keys(child, f"{path}.*", definitions)
    for child in filter(None, [*node.get("anyOf", ()), *node.get("allOf", ()), node.get("then")]):
        yield from _keys(child, path, definitions)


def _members(path, kind):
    """Those that Sparring defines. What is inherited from a library is that library's to keep."""
    for base in kind.__mro__:
        if base.__module__.startswith("sparring."):
            fields = (
                [field.name for field in dataclasses.fields(base)] if dataclasses.is_dataclass(base) else []
            )
            for name in [*vars(base), *fields]:
                if not name.startswith("_"):
                    yield from _name(f"{path}.{name}", getattr(kind, name, None))
        elif base is not object:
            yield f"base {path} {base.__name__}"


def _name(path, value):
    yield f"name {path}"
    if isinstance(value, enum.EnumType):  # Its signature is Python's own, and differs between versions.
        return
    if inspect.isfunction(value) or inspect.ismethod(value) or isinstance(value, type):
        with contextlib.suppress(ValueError):  # An exception has no signature.
            for index, each in enumerate(inspect.signature(value).parameters.values()):
                place = index if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.name.lower()
                default = "required" if each.default is each.empty else _default(each.default)
                if each.name != "self":
                    yield f"parameter {path} {each.name} {place} {default}"


if __name__ == "__main__":
    print(*sorted(interface()), sep="\n")
