"""Telling whether an algorithm is still the code that the kernels restate, so that any change runs as it is written.

Each such function or class has a fingerprint of its syntax, in which comments, docstrings, annotations and layout
do not count. It is taken from the object in use, so a patched one shows like an edited one. Once the kernels match a
change (`tests/fast` compares them), `python -m sparring.fast.restated` prints the table to put here.
"""

import ast
import functools
import inspect
import pkgutil
import textwrap
import zlib
from collections.abc import Iterator
from dataclasses import is_dataclass
from types import CodeType
from typing import Any

from sparring.algorithms.a3c import A3C
from sparring.algorithms.poca import POCA
from sparring.algorithms.ppo import PPO
from sparring.algorithms.sac import SAC

# By the module that uses it, since that is where a patch takes effect.
FINGERPRINTS = {
    "algorithms.ppo:PPO.build_critic": "fdbee062",
    "algorithms.ppo:PPO.optimize": "cf53d64b",
    "algorithms.ppo:PPO.evaluate_actions": "1a77c8e7",
    "algorithms.ppo:PPO.loss": "d20e859d",
    "algorithms.ppo:clipped_policy_loss": "b88e24d2",
    "algorithms.ppo:value_loss": "3fc49cb5",
    "algorithms.on_policy:Critic": "7fb37fd3",
    "algorithms.on_policy:rollout_batch": "84939546",
    "algorithms.on_policy:RolloutBatch": "47198224",
    "algorithms.poca:POCA.build_critic": "1b70c27f",
    "algorithms.poca:POCA.optimize": "cf53d64b",
    "algorithms.poca:POCA.evaluate_actions": "f2f520dd",
    "algorithms.poca:POCA.loss": "2c48d6a1",
    "algorithms.poca:clipped_policy_loss": "b88e24d2",
    "algorithms.poca:value_loss": "3fc49cb5",
    "algorithms.poca:GroupCritic": "d8378601",
    "algorithms.sac:SAC.optimize": "265474b7",
    "algorithms.sac:SAC.gradient_step": "7127f6a9",
    "algorithms.sac:SAC.losses": "0ced1e97",
    "algorithms.sac:SAC.q_targets": "b4a958fa",
    "algorithms.sac:SAC.activities": "83f53653",
    "algorithms.sac:SoftPolicy": "8dc3d99c",
    "algorithms.sac:StateValue": "72c894cc",
    "algorithms.sac:ActionValue": "4875d9ac",
    "algorithms.sac:SoftCritics": "2f3896ac",
    "algorithms.sac:TargetValue": "6426c8f1",
    "algorithms.sac:activity": "a9322811",
    "algorithms.sac:taken_value": "813eb4cf",
    "algorithms.sac:entropy_targets": "dc986131",
    "ops.distributions:Gaussian": "b67634bc",
    "ops.distributions:SquashedGaussian": "4bb1be10",
    "ops.distributions:Categorical": "6eef1cba",
    "ops.distributions:ActionDistribution": "45e1bf0a",
    "nets.flat:FlatAdam.descend": "19c5630b",
}
_MODULES = {  # on which each built-in algorithm's gradient step rests
    PPO: ("algorithms.ppo", "algorithms.on_policy", "ops.distributions", "nets.flat"),
    POCA: ("algorithms.poca", "algorithms.on_policy", "ops.distributions", "nets.flat"),
    SAC: ("algorithms.sac", "ops.distributions", "nets.flat"),
    A3C: (),
}


def why_autograd(algorithm: type) -> str | None:
    """Why nothing may stand in for the class's gradient steps. None if it is a built-in one, unchanged."""
    if algorithm not in _MODULES:
        return f"{algorithm.__name__} is not a built-in algorithm"
    names = (name for name in FINGERPRINTS if name.partition(":")[0] in _MODULES[algorithm])
    changed = next((name for name in names if present_fingerprint(name) != FINGERPRINTS[name]), None)
    return changed and f"{changed.partition(':')[2]} has been changed"


def has_own_loop(algorithm: type[PPO | SAC]) -> bool:
    """Whether a subclass, a patch or an edit has changed how `optimize` goes from one gradient step to the next."""
    name = "algorithms.sac:SAC.optimize" if issubclass(algorithm, SAC) else "algorithms.ppo:PPO.optimize"
    return fingerprint(algorithm.optimize) != FINGERPRINTS[name]


def fingerprint(definition: Any) -> str | None:
    """Of a function, or of all methods of a class. None if its source cannot be read."""
    functions = [definition]
    if isinstance(definition, type):  # Without the methods that `dataclass` and `NamedTuple` write.
        init = [] if is_dataclass(definition) else ["__init__"]
        names = [name for name in vars(definition) if not name.startswith("__") or name in init]
        methods = (getattr(definition, name) for name in names)
        functions = [each for each in methods if callable(each) and each.__module__ != "collections"]
    try:
        syntax = " ".join(_syntax(each.__code__) for each in functions)
    except (AttributeError, OSError, SyntaxError):
        return None
    return f"{zlib.crc32(syntax.encode()):08x}"


def present_fingerprint(name: str) -> str | None:
    """Of what now stands under one of the names in `FINGERPRINTS`."""
    try:
        return fingerprint(pkgutil.resolve_name(f"sparring.{name}"))
    except AttributeError:  # It has been renamed or removed.
        return None


@functools.cache
def _syntax(code: CodeType) -> str:
    return " ".join(_words(ast.parse(textwrap.dedent(inspect.getsource(code)))))


def _words(node: Any) -> Iterator[str]:
    """Unlike `ast.dump`, they are the same in every version of Python."""
    if isinstance(node, list):
        for item in node:
            yield from _words(item)
    elif not isinstance(node, ast.AST):
        yield from () if node is None else [repr(node)]
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):  # a docstring
        yield f"{type(node).__name__}("
        for field, value in ast.iter_fields(node):
            yield from () if field in ("annotation", "returns") else _words(value)
        yield ")"


if __name__ == "__main__":
    for each in FINGERPRINTS:
        print(f'    "{each}": "{present_fingerprint(each)}",')
