"""Finding the classes that settings name: built in, installed as entry points, or the user's `module:Class`."""

import importlib
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from sparring.config.fields import Section, did_you_mean, spelled
from sparring.errors import ConfigError

STORED = {"stored": True}  # the context of a validation that must import none of the user's code
_Settings = TypeVar("_Settings", bound=Section)
_GIVEN: dict[str, type] = {}  # classes that importing would not find, by the names that `name_of` gave them


class Registry:
    """The classes of one kind, by name. None is imported before it is asked for."""

    def __init__(
        self, kind: str, base: str, entry_point_group: str, built_in: Mapping[str, str], if_unknown: str = ""
    ) -> None:
        """`kind` is a noun for messages. `base` and the values of `built_in` are `module:Class` paths."""
        self.kind, self.built_in = kind, built_in
        self._base, self._group, self._if_unknown = base, entry_point_group, if_unknown

    def names(self) -> list[str]:
        """Those that are built in or installed."""
        return list(dict.fromkeys([*self.built_in, *self._installed]))

    def name_for(self, written: Any) -> str:
        """The name to store for a class, or for a name in any letter case. Raises ValueError, as validators do."""
        if isinstance(written, type):
            path = name_of(written)
            return next((name for name in self.names() if self._path(name) == path), path)
        if not isinstance(written, str):
            raise ValueError(
                f"expected a name or a class, got an object of the type {type(written).__name__}"
            )
        if ":" in written:
            return checked_class_path(written)
        if (
            name := spelled(written, self.built_in)
        ) in self.built_in:  # Listing what is installed takes time.
            return name
        if (name := spelled(written, self.names())) in self._installed:
            return name
        known = f"{', '.join(map(repr, self.names()))} or " if self.names() else ""
        hint = did_you_mean(written, self.names()) or self._if_unknown
        raise ValueError(
            f"expected {known}your own {self.kind} as module:Class, got {written!r}.{hint}".removesuffix(".")
        )

    def find(self, name: str) -> Any:
        """The class, imported if need be."""
        if ":" not in name and name not in self.built_in and name not in self._installed:
            raise ConfigError(
                f"There is no {self.kind} {name!r}. Install the package that provides it, or choose one of: "
                f"{', '.join(self.names())}."
            )
        found = import_named(self._path(name))
        if name not in self.built_in:
            base = import_named(self._base)
            if not (isinstance(found, type) and issubclass(found, base)):
                raise ConfigError(
                    f"The {self.kind} {name!r} is not a subclass of {base.__name__}. Name a class that is."
                )
        return found

    def settings_class(self, name: str, attribute: str, base: type[_Settings]) -> type[_Settings]:
        """The class that validates the keys of the named class, which holds it under `attribute`."""
        section = getattr(self.find(name), attribute)
        if not (isinstance(section, type) and issubclass(section, base)):
            raise ConfigError(
                f"{name}.{attribute} is not a class of settings. Derive it from the one that it replaces."
            )
        return section

    def _path(self, name: str) -> str:
        return name if ":" in name else self.built_in.get(name) or self._installed[name]

    @cached_property
    def _installed(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        return {each.name: f"{each.module}:{each.attr}" for each in entry_points(group=self._group)}


ALGORITHMS = Registry(
    "algorithm",
    "sparring.algorithms.base:Algorithm",
    "sparring.algorithms",
    {
        "ppo": "sparring.algorithms.ppo:PPO",
        "sac": "sparring.algorithms.sac:SAC",
        "dsac": "sparring.algorithms.dsac:DSAC",
        "poca": "sparring.algorithms.poca:POCA",
        "a3c": "sparring.algorithms.a3c:A3C",
    },
    if_unknown=" Trainer plugins for ML-Agents are built on its own classes: port one as docs/extending.md shows.",
)
REWARD_SIGNALS = Registry(
    "reward signal",
    "sparring.rewards.base:RewardSignal",
    "sparring.reward_signals",
    {
        "extrinsic": "sparring.rewards.base:Extrinsic",
        "curiosity": "sparring.rewards.intrinsic:Curiosity",
        "rnd": "sparring.rewards.intrinsic:RND",
        "gail": "sparring.rewards.gail:GAIL",
    },
)
BODIES = Registry("network body", "torch.nn:Module", "sparring.bodies", {})
ENGINES = Registry(
    "engine",
    "sparring.engines.base:Engine",
    "sparring.engines",
    {
        "unity": "sparring.engines.unity.engine:UnityEngine",
        "godot": "sparring.engines.godot.engine:GodotEngine",
        "gym": "sparring.engines.python.engine:GymEngine",
        "pettingzoo": "sparring.engines.python.engine:PettingZooEngine",
        "builtin": "sparring.engines.builtin.engine:BuiltinEngine",
        "sc2": "sparring.engines.starcraft.engine:StarCraftEngine",
    },
)


@contextmanager
def as_value_error() -> Iterator[None]:
    """In a validator, so that a class that cannot be imported is reported with its line, like any wrong value."""
    try:
        yield
    except ConfigError as error:
        raise ValueError(str(error).removesuffix(".")) from error


def checked_class_path(path: str) -> str:
    """`path`, if it has the form `module:Class`. Raises ValueError, as validators do."""
    module, _, name = path.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), name.partition("#")[0]]):
        raise ValueError(f"expected package.module:ClassName, got {path!r}")
    return path


def name_of(kind: Any) -> str:
    """A name under which `import_named` finds a class or function: in any process, if it is at the top of a module."""
    module, own = (getattr(kind, each, getattr(type(kind), each)) for each in ("__module__", "__name__"))
    if getattr(sys.modules.get(module), own, None) is kind:
        return f"{module}:{own}"
    # Numbered, since one function may make several classes of one name.
    names = (f"{module}:{own.strip('<>')}#{number}" for number in itertools.count(1))
    return next(name for name in names if _GIVEN.setdefault(name, kind) is kind)


def needs_trust(name: str) -> bool:
    """Whether finding the class would run code that the user has neither imported nor installed for Sparring."""
    return ":" in name and name not in _GIVEN and name.partition(":")[0] not in sys.modules


def unimportable(names: Iterable[str]) -> dict[str, type]:
    """Of the named classes, those that a child process has to be sent, and to `adopt`."""
    wanted = [name for name in names if name in _GIVEN or name.startswith("__main__:")]
    return {name: import_named(name) for name in wanted}


def adopt(classes: dict[str, type]) -> None:
    _GIVEN.update(classes)


def import_named(name: str) -> Any:
    """The module `package.module`, or the attribute `package.module:Name`.

    The working directory is searched last, so a file beside the config needs no installing.
    """
    if name in _GIVEN:
        return _GIVEN[name]
    module_name, _, attribute = name.partition(":")
    if "#" in attribute or (module_name == "__main__" and not hasattr(sys.modules["__main__"], attribute)):
        raise ConfigError(
            f"Cannot import {name!r}: it was defined in a script or inside a function, where other processes do "
            "not find it. Use it from the code that defines it, or play the run's .onnx file. To use it "
            "anywhere, define it at the top level of a module of its own."
        )
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        module = importlib.import_module(module_name)
        return getattr(module, attribute) if attribute else module
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise ConfigError(
            f"Cannot import {name!r}: {type(error).__name__}: {error}. Check the spelling, and that the module "
            "and what it needs are installed or lie in the working directory."
        ) from error
