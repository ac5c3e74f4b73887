"""The JSON demonstrations of the Godot RL Agents plugin: a list of episodes, each [observations, actions].

An episode has T actions and T + 1 observations, the last of which may already be of the next. There are no rewards,
and nothing says what the numbers stand for, so reading them takes the game's spec.
"""

from pathlib import Path

import numpy as np
from pydantic import FiniteFloat, TypeAdapter, ValidationError

from sparring.demos.framing import DemoError, check_decoded_size, check_file_size
from sparring.experience.table import Experience
from sparring.spec import BehaviorSpec
from sparring.steps import TERMINATED, Array

Episode = tuple[list[list[FiniteFloat]], list[list[FiniteFloat]]]


def read_episodes(path: Path) -> list[Episode]:
    """Those that have an action."""
    try:
        check_file_size(path, [path.stat().st_size])
        episodes = TypeAdapter(list[Episode]).validate_json(path.read_text("utf-8-sig"))
    except OSError as error:
        raise DemoError(
            f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
        ) from error
    except (UnicodeError, ValidationError) as error:
        first = (
            error.errors()[0] if isinstance(error, ValidationError) else {"loc": (), "msg": "It is not UTF-8"}
        )
        place = "".join(f"[{each}]" for each in first["loc"])
        raise DemoError(
            f"{path}{place} is not as Godot's plugin records it: {first['msg']}. It should be a list of episodes, each "
            "[observations, actions] in flat lists of finite numbers. Record again, and close the window to save."
        ) from None
    for number, (observations, actions) in enumerate(episodes):
        if len(observations) != len(actions) + 1:
            raise DemoError(
                f"Episode {number} of {path} has {len(actions)} actions, and so needs {len(actions) + 1} observations, "
                f"not {len(observations)}. Record again."
            )
    return [each for each in episodes if each[1]]


def demonstrated_table(paths: list[Path], spec: BehaviorSpec) -> Experience:
    """The files' episodes as a linked table."""
    if len(spec.sensors) != 1 or len(spec.sensors[0].shape) != 1:
        raise DemoError(
            f"{paths[0]} holds only the vector `obs`, but the game has {spec.describe()}. Use that alone."
        )
    check_file_size(paths[0].parent, [each.stat().st_size for each in paths])
    episodes = [(path, each) for path in paths for each in read_episodes(path)]
    if not episodes:
        raise DemoError(f"{paths[0]} holds no observation with the action taken after it. Record for longer.")
    check_decoded_size(paths[0], spec, rows := sum(len(observations) for _, (observations, _) in episodes))
    table, start = Experience.blank(spec, 0, rows), 0
    table.masks[:], table.exchange[:] = True, np.arange(rows)
    for number, (path, (observations, actions)) in enumerate(episodes):
        own, last = slice(start, start + len(observations)), start + len(actions)
        table.observations[0][own] = _matrix(path, "observation", observations, spec.sensors[0].shape[0])
        table.continuous[start:last], table.discrete[start:last] = _split_actions(path, actions, spec)
        table.agent[own], table.age[own], table.ending[last] = (
            number,
            np.arange(len(observations)),
            TERMINATED,
        )
        table.successor[start:last] = np.arange(start, last) + 1
        start = last + 1
    return table


def _matrix(path: Path, what: str, rows: list[list[float]], width: int) -> Array:
    if (odd := next((each for each in rows if len(each) != width), None)) is not None:
        raise DemoError(
            f"{path} has an {what} of {len(odd)} numbers, but the game's has {width}. Record it again. "
            "get_action() must list the actions in the order of get_action_space(), a discrete one as its number."
        )
    return np.array(rows, np.float32)


def _split_actions(path: Path, actions: list[list[float]], spec: BehaviorSpec) -> tuple[Array, Array]:
    """[T, A] values and [T, B] choices, from flat lists in the order in which the game declares its actions."""
    values = _matrix(path, "action", actions, spec.components)
    declared = [leaf.discrete for leaf in spec.actions for _ in leaf.low]
    is_choice = np.array(declared or [False] * spec.continuous + [True] * len(spec.branches))
    choices = values[:, is_choice]
    if (wrong := (choices != choices.round()) | (choices < 0) | (choices >= spec.branches)).any():
        raise DemoError(
            f"{path} has {choices[wrong][0]:g} as a discrete action, of the sizes {list(spec.branches)}. In "
            "get_action(), give the number that set_action() would be given, from 0 on. Then record again."
        )
    return values[:, ~is_choice], choices
