"""Telling whether the code that the kernels restate is unchanged, so that any change runs as it is written.

A fingerprint covers the syntax of a function, or of a class's methods, with the package's functions and constants
that they name. Comments, docstrings, annotations and layout do not count. It is taken from the objects in use, so a
patch shows like an edit. Once the kernels match a change (`tests/fast` compares them),
`python -m sparring.fast.restated` prints the table to put here.
"""

import ast
import functools
import inspect
import pkgutil
import textwrap
import tokenize
import zlib
from collections.abc import Iterator
from dataclasses import is_dataclass
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

from sparring.algorithms.a3c import A3C
from sparring.algorithms.dsac import DSAC
from sparring.algorithms.poca import POCA
from sparring.algorithms.ppo import PPO
from sparring.algorithms.sac import SAC

FINGERPRINTS = {
    "ops.distributions:Gaussian": "cb6f52d8",
    "ops.distributions:SquashedGaussian": "4bb1be10",
    "ops.distributions:Categorical": "4f4afdd9",
    "ops.distributions:ActionDistribution": "45e1bf0a",
    "nets.policy:Policy.forward": "2a6681d4",
    "nets.policy:Policy.over_windows": "f3142f3c",
    "nets.policy:ActionHeads.forward": "887e8449",
    "nets.inputs:Inputs.forward": "4877dd97",
    "nets.inputs:Normalizer.forward": "f81998c5",
    "nets.inputs:PixelNormalizer.forward": "2cd5c435",
    "nets.body:Body.forward": "659e02e1",
    "nets.body:Body.over_windows": "9603c318",
    "nets.body:Body.perceive": "d5b7ccdb",
    "nets.body:Body.digest": "7d25aafd",
    "nets.body:SensorEncoder.planes": "30928829",
    "nets.body:SensorEncoder.forward": "7c220eb3",
    "nets.layers:MLP.forward": "adc83675",
    "nets.layers:Memory.step": "27eb7727",
    "nets.layers:Memory.over_windows": "6a3cf5ca",
    "nets.layers:unroll": "aa138516",
    "nets.attention:AttentionPool": "849d6f8a",
    "nets.flat:FlatAdam.descend": "bcd0b394",
    "experience.windows:Minibatch": "32f32994",
    "algorithms.ppo:PPO.build_critic": "db571cd8",
    "algorithms.ppo:PPO.optimize": "d1dc2a6e",
    "algorithms.ppo:PPO.gradient_step": "cc5fd3a4",
    "algorithms.ppo:PPO.evaluate_actions": "60e6d2d0",
    "algorithms.ppo:PPO.loss": "ee3682bc",
    "algorithms.on_policy:Critic": "6020d6df",
    "algorithms.on_policy:RolloutBatch": "47198224",
    "algorithms.poca:POCA.build_critic": "ed62c490",
    "algorithms.poca:POCA.optimize": "d1dc2a6e",
    "algorithms.poca:POCA.gradient_step": "cc5fd3a4",
    "algorithms.poca:POCA.evaluate_actions": "cbf2f93a",
    "algorithms.poca:POCA.loss": "ba8f30e6",
    "algorithms.poca:GroupCritic": "50f7ca3a",
    "algorithms.poca:GroupRolloutBatch": "00000000",
    "algorithms.sac:SAC.optimize": "cf1b45ed",
    "algorithms.sac:SAC.gradient_step": "41dc4812",
    "algorithms.sac:SAC.losses": "6af28246",
    "algorithms.sac:SAC.q_targets": "832f466c",
    "algorithms.sac:SAC.branch_activity": "e25d339c",
    "algorithms.sac:SACBatch": "1b26aae5",
    "algorithms.sac:Windows": "996e48fc",
    "algorithms.sac:SoftPolicy": "10a2e75f",
    "algorithms.sac:StateValue": "9b4d6518",
    "algorithms.sac:ActionValue": "46be4a6c",
    "algorithms.sac:SoftCritics": "4e77fd86",
    "algorithms.sac:TargetValue": "d0618a08",
    "nets.shared:NormalizedMLP.forward": "1116b3a0",
    "nets.shared:SharedBody.forward": "77cd3567",
    "nets.shared:SharedBody.encode": "a804abfa",
    "nets.shared:SharedBody.states": "f8e6fd37",
    "nets.boards:BoardConvolution.forward": "5476526b",
    "nets.boards:BoardPlanes.forward": "1888c8e3",
    "nets.cameras:CoarsePixels.forward": "5945413c",
    "algorithms.dsac:ReturnCritic.forward": "0f21dd3b",
    "algorithms.dsac:DSAC.optimize": "8c57602b",
    "algorithms.dsac:DSAC.states": "da6671bc",
    "algorithms.dsac:DSAC.step_encoders": "bea9ea64",
    "algorithms.dsac:DSAC.return_targets": "b4a958fa",
    "algorithms.dsac:DSAC.actor_loss": "32a92dce",
    "algorithms.dsac:DSAC._distribution": "3e91382d",
    "algorithms.dsac:DSAC._draw": "4bb5de39",
    "algorithms.dsac:DSAC._descend": "3f5a37cc",
}
# The beginnings of the names above on which acting rests, and those on which each algorithm's gradient step does.
_NETWORKS = "ops.", "nets.policy", "nets.inputs", "nets.body", "nets.layers"
_STEP = *_NETWORKS, "nets.flat", "experience."
_PPO_STEP = *_STEP, "algorithms.ppo", "algorithms.on_policy"
_RESTATED = {
    PPO: _PPO_STEP,
    POCA: (*_PPO_STEP, "nets.attention", "algorithms.poca"),
    SAC: (*_STEP, "algorithms.sac"),
    DSAC: (*_STEP, "nets.shared", "nets.boards", "nets.cameras", "algorithms.dsac"),
    A3C: _NETWORKS,
}


def why_autograd(algorithm: type) -> str | None:
    """Why nothing may stand in for the class's gradient steps. None if it is a built-in one, unchanged."""
    if algorithm not in _RESTATED:
        return f"{algorithm.__name__} is not a built-in algorithm"
    return _first_change(_RESTATED[algorithm])


def changed_networks() -> str | None:
    """Why no kernel may stand in for a built-in network or distribution. None if they are unchanged."""
    return _first_change(_NETWORKS)


def changed_for_acting_only() -> str | None:
    """A warning if a network's method for one step has been changed, and its twin for training has not."""
    for acting in ("nets.policy:Policy.forward", "nets.body:Body.forward", "nets.layers:Memory.step"):
        training = f"{acting.rpartition('.')[0]}.over_windows"
        if _has_source() and _is_changed(acting) and not _is_changed(training):
            return (
                f"{acting.partition(':')[2]} has been changed. Agents act by it, but are trained by "
                f"{training.partition(':')[2]}, so make the same change there."
            )
    return None


def has_own_loop(algorithm: type[PPO | SAC]) -> bool:
    """Whether a subclass, a patch or an edit has changed the methods that `--learners` replaces."""
    base, methods = (
        (SAC, ["optimize"]) if issubclass(algorithm, SAC) else (PPO, ["optimize", "gradient_step"])
    )
    if not _has_source():
        return any(getattr(algorithm, each) is not getattr(base, each) for each in methods)
    prefix = f"{base.__module__.removeprefix('sparring.')}:{base.__name__}."
    return any(fingerprint(getattr(algorithm, each)) != FINGERPRINTS[prefix + each] for each in methods)


def fingerprint(definition: Any) -> str | None:
    """A checksum of a function, or of a class's methods. None if one is not a function whose source can be read."""
    try:
        words = " ".join(word for each in functions_of(definition) for word in _function_words(each))
    except (AttributeError, OSError, RecursionError, SyntaxError, tokenize.TokenError):
        return None
    return f"{zlib.crc32(words.encode()):08x}"


def present_fingerprint(name: str) -> str | None:
    """The fingerprint of what stands under one of the names in `FINGERPRINTS`."""
    try:
        return fingerprint(pkgutil.resolve_name(f"sparring.{name}"))
    except AttributeError:  # It has been renamed or removed.
        return None


def functions_of(definition: Any) -> list[Any]:
    """A function itself, or a class's methods without those that `dataclass` and `NamedTuple` write."""
    if not isinstance(definition, type):
        return [definition]
    special = "__call__", "__post_init__" if is_dataclass(definition) else "__init__"
    names = (name for name in vars(definition) if not name.startswith("__") or name in special)
    members = (getattr(definition, name) for name in names)
    methods = (each.fget if isinstance(each, property) else each for each in members)
    return [each for each in methods if callable(each) and each.__module__ != "collections"]


def _first_change(prefixes: tuple[str, ...]) -> str | None:
    if not _has_source():
        return "Sparring is installed without its source, against which the kernels are checked"
    for name in FINGERPRINTS:
        if name.startswith(prefixes) and _is_changed(name):
            return f"{name.partition(':')[2]} or something that it uses has been changed"
    return None


def _is_changed(name: str) -> bool:
    return present_fingerprint(name) != FINGERPRINTS[name]


@functools.cache
def _has_source() -> bool:
    return fingerprint(functions_of) is not None


def _function_words(function: FunctionType) -> Iterator[str]:
    """Its syntax, then what each global that it names stands for. Other packages' code is left out."""
    syntax, names = _parse(function.__code__)
    yield syntax
    for value in map(function.__globals__.get, names):
        if isinstance(value, int | float | tuple):
            numbers = value if isinstance(value, tuple) else [value]
            # Rounded, since the last digit of a logarithm depends on the platform.
            yield from (f"{each:.9g}" for each in numbers if isinstance(each, int | float))
        elif isinstance(value, type | FunctionType) and value.__module__.startswith("sparring."):
            yield from [value.__name__] if isinstance(value, type) else _function_words(value)


@functools.cache
def _parse(code: CodeType) -> tuple[str, list[str]]:
    """A function's syntax, and the names in it."""
    words = list(_words(ast.parse(textwrap.dedent(inspect.getsource(code)))))
    names = {word.strip("'") for before, word in pairwise(words) if before == "Name("}
    return " ".join(words), sorted(names)


def _words(node: Any) -> Iterator[str]:
    """A syntax tree as words. Unlike `ast.dump`, they are the same in every version of Python."""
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
