"""A built-in game's `state_dict` holds all that playing it changes."""

import numpy as np
import pytest

from sparring.config.parameters import UniformSampler
from sparring.config.starcraft import MINI_GAMES, StarCraftSettings
from sparring.engines.builtin.engine import SCENES, TEAM_GAMES, open_builtin
from sparring.engines.builtin.walks import Maze
from sparring.engines.starcraft.agents import Flat, SelectThenMove
from sparring.engines.starcraft.simulation import SimulatedGames
from sparring.steps import DECIDING, Actions

SAMPLED = {
    "3DBall": "scale",
    "3DBallHard": "gravity",
    "GridWorld": "gridSize",
    "Drawbridge": "reach",
    "Sumo": "ring",
}


def opened(name, seed, agents=None):
    if agents is not None:
        settings = StarCraftSettings(screen=(16, 16), step_mul=80)
        return agents(SimulatedGames(name, settings, 4, np.random.default_rng(seed)), settings)
    env = open_builtin(name, seed=seed)
    if name in SAMPLED:
        env.set_parameters({SAMPLED[name]: UniformSampler(min_value=2, max_value=4, seed=seed)})
    return env


def answer(env, report, rng):
    """Random allowed actions."""
    actions = {}
    for name, steps in report.steps.items():
        spec, masks = env.behaviors[name], steps.masks[steps.ending == DECIDING]
        scores = np.split(rng.random(masks.shape) * masks, np.cumsum(spec.branches, dtype=int), axis=1)[:-1]
        discrete = np.array([each.argmax(axis=1) for each in scores], np.int64).reshape(
            len(scores), len(masks)
        )
        if len(masks):
            continuous = rng.uniform(-1, 1, (len(masks), spec.continuous)).astype(np.float32)
            actions[name] = Actions(continuous, np.ascontiguousarray(discrete.T))
    return actions


def contents(value, where="env"):
    """Every value that can be reached from an object, by where it is. This asks no `state_dict`."""
    if isinstance(value, np.ndarray):
        return {where: (value.shape, value.dtype, value.tobytes())}
    if isinstance(value, np.random.Generator):
        parts = value.bit_generator.state
    elif isinstance(value, dict):
        parts = value
    elif isinstance(value, list | tuple):
        parts = dict(enumerate(value))
    elif type(value).__module__.startswith("sparring.config"):
        return {}  # Settings are given anew.
    elif names := getattr(value, "__dict__", None) or getattr(value, "__slots__", None):
        parts = {name: getattr(value, name) for name in names}
    else:
        return {where: value}
    return {at: item for key, part in parts.items() for at, item in contents(part, f"{where}.{key}").items()}


def unsaved(name, agents=None):
    """Where a new game that has loaded a played one's state differs from it, at any of its steps."""
    env, rng, found = opened(name, 1, agents), np.random.default_rng(0), set()
    report = env.reset()
    for _ in range(40):
        report = env.step(answer(env, report, rng))
        twin = opened(name, 2, agents)
        twin.load_state_dict(env.state_dict())
        played, loaded = contents(env), contents(twin)
        found |= {where for where in played | loaded if played.get(where) != loaded.get(where)}
    return found


@pytest.mark.parametrize("name", [*SCENES, *TEAM_GAMES])
def test_a_scene_saves_all_that_playing_changes(name):
    assert unsaved(name) == set()


@pytest.mark.parametrize("agents", [SelectThenMove, Flat])
@pytest.mark.parametrize("name", MINI_GAMES)
def test_a_mini_game_saves_all_that_playing_changes(name, agents):
    assert unsaved(name, agents) == set()


def test_state_that_a_game_forgets_to_save_is_noticed(monkeypatch):
    monkeypatch.setattr(
        Maze, "advance", lambda maze, _: setattr(maze, "ticks", getattr(maze, "ticks", 0) + 1)
    )

    assert unsaved("Maze") == {"env.scene.ticks"}


@pytest.mark.parametrize(
    ("name", "agents"), [("Hallway", None), ("Sumo", None), ("DefeatRoaches", SelectThenMove)]
)
def test_a_game_that_is_put_back_plays_the_same_again(name, agents):
    env = opened(name, 1, agents)
    first = env.reset()
    state = env.state_dict()

    def played():
        env.load_state_dict(state)
        reports, rng = [first], np.random.default_rng(0)
        for _ in range(60):
            reports.append(env.step(answer(env, reports[-1], rng)))
        return contents(reports)

    assert played() == played()


def test_the_state_of_a_larger_scene_is_refused():
    with pytest.raises(ValueError, match=r"'place' was saved with shape \(32, 2\)"):
        open_builtin("Maze", seed=0).load_state_dict(open_builtin("Maze", seed=0, copies=2).state_dict())
