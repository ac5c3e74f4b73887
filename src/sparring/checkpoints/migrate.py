"""Reading checkpoints of format version 1.

They differ from version 2 only in the episodes under way. In place of `rollout` they have `moment`, a copy of the
attributes of the objects that held them, as nested `(kind, content)` pairs. Most keys of a `rollout` are those
attributes' names without the leading underscore, and a key that nothing reads does no harm.
"""

import io
from typing import Any

import numpy as np
import torch

State = dict[str, Any]

_STEPS = "agent", "observations", "reward", "ending", "masks", "team", "group", "group_reward"
_MEMORIES = {
    "critic_memory": "critic_memory",
    "value_memory": "critic_memory",
    "baseline_memory": "baseline_memory",
}


def from_version_1(saved: State) -> State:
    """The fields of a checkpoint, as version 2 has them."""
    moment = saved.pop("moment", None)
    try:
        return saved | {"rollout": _rollout(moment) if moment else {}}
    except (AttributeError, LookupError, TypeError, ValueError):
        return saved | {"rollout": {"missing": "they were saved in a layout that no release has"}}


def _rollout(moment: State) -> State:
    parts, settings = _plain(moment["parts"]), dict(moment["when"])
    behaviors, turn, opponents = settings.pop("behaviors"), parts["turn"], parts["opponents"]
    return {
        "settings": settings,
        "behaviors": {
            name: {"step": step, "training": training, "replayed": replayed}
            for name, (step, _, training, replayed, _) in behaviors.items()
        },
        "actions": turn["actions"],
        "reset": turn["reset"],
        "game": turn["env"] | {"env": _game(turn["env"]["env"])},
        "lessons": parts["lessons"],
        "algorithms": {name: _algorithm(learner) for name, learner in parts["learners"].items()},
        "collectors": {name: _collector(collector) for name, collector in parts["collectors"].items()},
        "opponents": {
            key: {"collector": _collector(collector), "weights": moment["opponents"][key]}
            for key, collector in opponents.items()
        },
        "player": {
            "playing": [[name, None] for name, (*_, own) in behaviors.items() if not own["self_play"]]
        },
    }


def _plain(captured: Any) -> Any:
    """Arrays, tuples, lists and dictionaries. A generator becomes its state, and settings or a network None."""
    if isinstance(captured, torch.Tensor):
        return np.load(io.BytesIO(captured.numpy().tobytes()), allow_pickle=False)
    if not isinstance(captured, tuple):
        return captured
    kind, content = captured
    if kind in ("generator", "fixed"):
        return content
    if kind == "object":
        return {name.removeprefix("_"): _plain(item) for name, item in content.items()}
    if kind == "dict":
        return {key: _plain(item) for key, item in content.items()}
    return tuple(map(_plain, content)) if kind == "tuple" else list(map(_plain, content))


def _game(env: State) -> State:
    if "games" in env:  # StarCraft
        return env | {
            "sitting_out": [dict(zip(_STEPS, steps, strict=True)) for steps in env.get("sitting_out", ())]
        }
    parameters = {
        name: {"value": each["value"], "rng": each["source"] and each["source"][1]}
        for name, each in env["setter"]["known"].items()
    }
    if "rules" in env:
        return env | {"parameters": parameters}
    stacks = {
        name: each["frames"]
        for name, each in env["scene"].items()
        if isinstance(each, dict) and "frames" in each
    }
    continuous, discrete = env["held"]
    return {
        "scene": env["scene"] | stacks,
        "parameters": parameters,
        "age": env["ledger"]["age"],
        "continuous": continuous,
        "discrete": discrete,
    }


def _algorithm(learner: State) -> State:
    state = dict(learner.get("learner", learner))  # Cloning wrapped another.
    state["streams"] = {"sums": _carryover(state["streams"]["sums"]["so_far"])}
    for old, new in _MEMORIES.items():
        if old in state:
            state[new] = _carryover(state[old]["at_open_rows"])
    if tracker := state.get("tracker"):
        state["tracker"] = _carryover(tracker["owed"], tracker["last_exchange"])
    if replay := state.get("replay"):
        numbers = {agent: number + 1 for agent, number in replay["open"].items()}
        state["replay"] = {"open_rows": _carryover(numbers, replay["last_exchange"])}
    return state


def _carryover(by_agent: dict[int, Any], last_exchange: int = -1) -> State:
    return {"last_exchange": last_exchange, "by_agent": by_agent}


def _collector(collector: State) -> State:
    if (table := collector["table"]) is None:
        return collector
    columns = dict(table["columns"])
    columns |= {f"observations {index}": sensor for index, sensor in enumerate(columns.pop("observations"))}
    return collector | {"table": table | {"columns": columns}}
