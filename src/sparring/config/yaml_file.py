"""Reading a YAML file into a `Document`, within limits, with a cause for everything that can go wrong.

Scalars stay text until a settings model gives them a type. So `5e5` can be an integer and `007` a run id,
whatever YAML would have made of them.
"""

import logging
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic_core import to_jsonable_python

from sparring.config.document import Document, KeyPath, Place, holds_arguments
from sparring.config.fields import did_you_mean
from sparring.errors import ConfigError

logger = logging.getLogger(__name__)

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000  # Counted after aliases are expanded.

_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = {_TAG + name for name in ("bool", "int", "float")}
_PLAIN_TAGS = _TYPED_TAGS | {_TAG + name for name in ("null", "str", "timestamp", "value", "seq", "map")}
# ML-Agents saves its settings with PyYAML's full dumper, which tags whatever was not made plain before.
_THEIR_TAG = re.compile(
    rf"{re.escape(_TAG)}python/(tuple|object(/apply|/new)?:(mlagents\.[\w.]+|collections\.defaultdict))"
)

# Lines that are wrong wherever they stand, and that YAML would misread or blame on another line.
_BAD_LINES = {
    r"(<{7}|={7}|>{7})(\s|$)": "this is a merge-conflict marker. Keep one side and delete the markers.",
    r" *\t\s*[^\s#]": "this line is indented with a tab. YAML needs spaces.",
    r" *[^\S \t]\s*[^\s#]": "this line is indented with non-breaking or wide spaces. Retype them.",
    r"[\w -]+:[^\S \t]": "the space after the colon is a non-breaking or wide one. Retype it.",
    "```": "this is a Markdown code fence, not YAML. Delete it.",
}
# What to add to YAML's own complaint, by a part of it.
_SYNTAX_HINTS = {
    r"'\t'": "YAML allows no tab here: use spaces.",
    "escape": "Between double quotes a backslash starts an escape: use single quotes or forward slashes.",
    "mapping values are not": "Check the indentation here, and that the line before has ': ' after its key.",
    "could not find expected ':'": "A key needs a colon and a space after it.",
    "expected <block end>": "Check that this line is indented like the keys it stands beside.",
    "alphabetic or numeric": "Put quotes around text that starts with * or &.",
}


class _Loader(yaml.SafeLoader):
    pass


class Dumper(yaml.SafeDumper):
    """Quotes exactly the text that `read_yaml` would take for something else."""


# For the keys of a user's class, which may be paths or enums.
Dumper.add_multi_representer(object, lambda dumper, value: dumper.represent_data(to_jsonable_python(value)))


# PyYAML follows YAML 1.1, where a float needs a dot and a signed exponent, so 1e-3 would be text.
for _resolver in (_Loader, Dumper):
    _resolver.add_implicit_resolver(
        _TAG + "float", re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )


def read_yaml(file: Path) -> Document:
    """The file's settings, with anchors and merge keys expanded."""
    text = _read_text(file)
    for number, line in enumerate(text.splitlines(), start=1):
        for pattern, cause in _BAD_LINES.items():
            if re.match(pattern, line):
                raise ConfigError(f"{file}:{number}: {cause}")
    root = _compose(file, text)
    if not isinstance(root, yaml.MappingNode):
        found = "is empty" if root is None else "has no `key: value` lines at its top level"
        raise ConfigError(f"{file}: the file {found}. A configuration usually starts with `behaviors:`.")
    expander = _Expander(str(file))
    values = expander.expand(root, (), depth=0, typed=False)
    for warning in dict.fromkeys(expander.warnings):
        logger.warning("%s", warning)
    return Document(values, expander.places | {(): Place(str(file))})


def _read_text(file: Path) -> str:
    try:
        if file.is_dir():
            raise ConfigError(f"{file} is a folder. Name the YAML file itself.")
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except FileNotFoundError:
        hint = did_you_mean(file.name, (other.name for other in file.parent.glob("*.y*ml*")))
        raise ConfigError(
            f"{file}: there is no such file (looked in {file.absolute().parent}).{hint}"
        ) from None
    except OSError as error:
        raise ConfigError(f"{file} cannot be read: {error.strerror}.") from None
    if file.suffix.lower() in (".demo", ".onnx", ".pt"):
        raise ConfigError(
            f"{file} stands where a YAML configuration belongs. Check the order of the arguments."
        )
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{file} is larger than a configuration may be ({MAX_BYTES >> 20} MiB).")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{file}:{line}: the file is not UTF-8 text. Save it again as UTF-8.") from None


def _compose(file: Path, text: str) -> yaml.Node | None:
    try:
        return yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        complaint = ", ".join(filter(None, [error.context, error.problem]))
        # An unfinished key or quote is noticed lines later; the place where it starts is the one to mend.
        unfinished = "while scanning" in complaint and error.context_mark
        mark = error.context_mark if unfinished else error.problem_mark
        hint = next((f" {hint}" for part, hint in _SYNTAX_HINTS.items() if part in complaint), "")
        place = Place(str(file), mark.line + 1 if mark else 0)
        raise ConfigError(f"{place}: not valid YAML: {complaint}.{hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(
            f"{file}:{line}: the file holds the control character U+{error.character:04X}. "
            "Delete it, or save the file again as UTF-8."
        ) from None
    except RecursionError:
        raise ConfigError(f"{file}: nested more than {MAX_DEPTH} levels deep.") from None


def _untagged(node: yaml.Node) -> yaml.Node:
    """The plain data in a node that ML-Agents tagged. What the tag names is never imported or called."""
    if isinstance(node, yaml.ScalarNode) or not _THEIR_TAG.fullmatch(node.tag):
        return node
    called = "python/object/" in node.tag
    if not called:  # A tuple, or an object's attributes.
        plain = "seq" if isinstance(node, yaml.SequenceNode) else "map"
        return type(node)(_TAG + plain, node.value, node.start_mark, node.end_mark)
    if isinstance(node, yaml.SequenceNode):  # An enum's value, or the factory of an empty defaultdict.
        held = [each for each in node.value if each.tag == _TAG + "str"]
    else:
        held = [value for key, value in node.value if key.value == "dictitems"]
    return held[0] if held else yaml.MappingNode(_TAG + "map", [], node.start_mark)


class _Expander:
    """Turns nodes into plain values. An alias is the same node again, so this is where limits apply."""

    def __init__(self, source: str) -> None:
        self.places: dict[KeyPath, Place] = {}
        self.warnings: list[str] = []
        self._source = source
        self._count = 0

    def expand(self, node: yaml.Node, path: KeyPath, depth: int, typed: bool) -> Any:
        """The value of `node`. With `typed`, scalars become what YAML says they are instead of text."""
        node = _untagged(node)
        self._check(node, depth)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth + 1, typed)
        if isinstance(node, yaml.SequenceNode):
            self.places |= {(*path, index): self._place(item) for index, item in enumerate(node.value)}
            return [self.expand(item, (*path, i), depth + 1, typed) for i, item in enumerate(node.value)]
        return None if node.tag == _TAG + "null" else self._scalar(node, typed)

    def _mapping(self, node: yaml.MappingNode, path: KeyPath, depth: int, typed: bool) -> dict[Any, Any]:
        values: dict[Any, Any] = {}
        for source in self._merge_sources(node):
            values |= self.expand(source, path, depth, typed)
        own: dict[Any, Place] = {}
        for key_node, value_node in node.value:
            if key_node.tag == _TAG + "merge":
                continue
            place, key_node = self._place(key_node), _untagged(key_node)
            if not isinstance(key_node, yaml.ScalarNode):
                raise ConfigError(f"{place}: a key must be a name, not a list or a mapping.")
            key = self._scalar(key_node, typed)
            if key in own:
                self.warnings.append(
                    f"{place}: {key} is also set on line {own[key].line}; the later is used."
                )
            own[key] = self.places[(*path, key)] = place
            values[key] = self.expand(value_node, (*path, key), depth, typed or holds_arguments(path))
        return values

    def _merge_sources(self, node: yaml.MappingNode) -> list[yaml.Node]:
        """The mappings named by `<<` keys, weakest first."""
        sources: list[yaml.Node] = []
        for key, value in node.value:
            if key.tag == _TAG + "merge":
                named = value.value[::-1] if isinstance(value, yaml.SequenceNode) else [value]
                if not all(isinstance(source, yaml.MappingNode) for source in named):
                    raise ConfigError(f"{self._place(key)}: << needs an alias of a mapping, such as *name.")
                sources += named
        return sources

    def _scalar(self, node: yaml.Node, typed: bool) -> Any:
        if not (typed and node.tag in _TYPED_TAGS):
            return node.value
        try:
            return yaml.constructor.SafeConstructor().construct_object(node)
        except (ValueError, LookupError):
            kind = node.tag.removeprefix(_TAG)
            raise ConfigError(f"{self._place(node)}: {node.value!r} is not a valid {kind}.") from None

    def _check(self, node: yaml.Node, depth: int) -> None:
        self._count += 1
        if self._count > MAX_VALUES:
            raise ConfigError(f"{self._source}: more than {MAX_VALUES:,} values, with aliases expanded.")
        if depth > MAX_DEPTH:
            raise ConfigError(
                f"{self._place(node)}: nested more than {MAX_DEPTH} levels deep, or an alias contains itself."
            )
        if node.tag not in _PLAIN_TAGS:
            raise ConfigError(f"{self._place(node)}: the YAML tag {node.tag!r} is not allowed. Remove it.")

    def _place(self, node: yaml.Node) -> Place:
        return Place(self._source, node.start_mark.line + 1)
