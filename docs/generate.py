"""Write what is generated from the code: the JSON Schema, and the pages of keys and of flags.

Run `python docs/generate.py` after changing a setting, a flag or the description of one.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from sparring.cli.commands import build_parser
from sparring.config.behavior import built_in_hyperparameters
from sparring.config.flags import flag_names
from sparring.config.load import MLAGENTS_KEYS
from sparring.config.parameters import SAMPLERS
from sparring.config.rewards import built_in_signals
from sparring.config.schema import Schema, config_schema, schema_text

ROOT = Path(__file__).resolve().parents[1]
_NOTICE = "<!-- Written by docs/generate.py. Edit the descriptions in the code, and run that. -->"


def pages() -> dict[Path, str]:
    return {
        ROOT / "sparring.schema.json": schema_text(),
        ROOT / "docs" / "keys.md": "\n".join(_keys_page()),
        ROOT / "docs" / "flags.md": "\n".join(_flags_page()),
    }


def _keys_page() -> Iterator[str]:
    schema = config_schema()
    models, flags = schema["definitions"], flag_names()
    # By the name of each section in the schema: where it stands in a file.
    headings = {
        "BehaviorSettings": "`behaviors.<name>` and `default_settings`",
        **{
            each.__name__: f"`hyperparameters` of {name}" for name, each in built_in_hyperparameters().items()
        },
        **{each.__name__: f"`reward_signals.{name}`" for name, each in built_in_signals().items()},
        **{each.__name__: f"`sampler_parameters` of {name}" for name, each in SAMPLERS.items()},
        "Curriculum": "A curriculum",
        "Lesson": "A lesson",
        "WrittenSampler": "A sampler",
    }
    yield from ("# Keys", "", _NOTICE, "")
    yield "Every key of the YAML file. [Configuration](configuration.md) says how a file is read. Keys marked † are"
    yield from ("Sparring's own; the others mean what they do in ML-Agents.", "")
    waiting, shown = [("The top level", (), schema, False)], set()
    while waiting:
        heading, path, section, own = waiting.pop(0)
        yield from (f"## {heading}{' †' * own}", "", "| Key | Default | Meaning |", "|---|---|---|")
        inner = []
        for key, field in section["properties"].items():
            is_own = own or key not in MLAGENTS_KEYS
            flag = f" (`{flags[*path, key]}`)" if (*path, key) in flags else ""
            default = "required" if key in section.get("required", ()) else _default(field)
            yield _row(f"`{key}`{' †' * (is_own and not own)}{flag}", default, _meaning(field))
            variants = [
                each["then"]["properties"].get(key) for each in section.get("allOf", ()) if "then" in each
            ]
            for name in _sections_in([variants, field]):
                if name not in shown:
                    shown.add(name)
                    inner.append((headings.get(name, f"`{key}`"), (*path, key), _keyed(models[name]), is_own))
        yield ""
        waiting[:0] = inner


def _sections_in(part: object) -> Iterator[str]:
    if isinstance(part, dict) and "$ref" in part:
        yield part["$ref"].rpartition("/")[2]
    elif isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from _sections_in(each)


def _keyed(section: Schema) -> Schema:
    """Of the forms in which a section may be written, the one with keys."""
    return next(form for form in [section, *section.get("anyOf", ())] if "properties" in form)


def _default(field: Schema) -> str:
    value = field.get("default")
    if value is None:
        return ""
    return f"{value:g}" if isinstance(value, float) else json.dumps(value).replace('"', "")


def _meaning(field: Schema) -> str:
    forms = [field, *field.get("anyOf", ())]
    words = [f"`{word}`" for form in forms for word in form.get("enum", ())]
    limits = [f" At most {form['maximum']:,.0f}." for form in forms if "maximum" in form]
    return field["description"] + (f" One of {', '.join(words)}." if words else "") + "".join(limits)


def _flags_page() -> Iterator[str]:
    commands = next(action for action in build_parser()._actions if action.choices).choices
    yield from ("# Flags", "", _NOTICE, "")
    yield "Every command's arguments, as `sparring COMMAND --help` gives them. Any unambiguous prefix of a flag works,"
    yield from ("such as `--run=ball`. A flag [beats the file](configuration.md).", "")
    first_with: dict[tuple[str, ...], str] = {}  # the command under which a group of flags is listed
    for name, command in commands.items():
        yield from (f"## sparring {name}", "", command.description, "")
        shared: dict[str, list[str]] = {}
        rows = []
        for group in command._action_groups:
            actions = [
                each
                for each in group._group_actions
                if each.help != argparse.SUPPRESS and each.dest != "help"
            ]
            own = tuple(_row(f"`{_usage(each)}`", (each.help or "") % vars(each)) for each in actions)
            if len(own) and group.title not in ("positional arguments", "options"):
                if first_with.setdefault(own, name) != name:
                    shared.setdefault(first_with[own], []).append(group.title)
                    continue
                rows.append(_row(f"**{group.title}**", ""))
            rows += own
        yield from ("| Argument | Meaning |", "|---|---|", *rows, "") if rows else ()
        for other, titles in shared.items():
            yield from (f"Also these flags of [`{other}`](#sparring-{other}): {'; '.join(titles)}.", "")


def _usage(action: argparse.Action) -> str:
    value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
    return " ".join(filter(None, [", ".join(action.option_strings), value]))


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, "utf-8", newline="\n")
