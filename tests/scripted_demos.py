"""Recordings of scripts."""

import numpy as np

from sparring.config.settings import EnvSettings
from sparring.demos.write import encode_demo
from sparring.engines.python.open import open_factory
from sparring.steps import DECIDING, TERMINATED, Actions, Steps
from tests.lives import random_steps


def _write(path, spec, records, actions):
    steps = Steps.join(records)
    steps.agent[:] = 0
    columns = zip(zip(*actions, strict=True), (np.float32, np.int64), strict=True)
    joined = Actions(*(np.array(rows, dtype).reshape(len(steps), -1) for rows, dtype in columns))
    path.write_bytes(b"".join(encode_demo("Scripted", spec, steps, joined)))
    return str(path)


def record_script(path, game, script, episodes=60):
    """`script(observations)` gets the episode's so far, and returns continuous values in [-1, 1] and choices."""
    env = open_factory(game, EnvSettings(), seed=0)
    ((name, steps),) = env.reset().steps.items()
    records, actions, seen = [], [], []
    while episodes:
        for row in range(len(steps)):
            if episodes:
                ended = steps.ending[row] != DECIDING
                seen = [] if ended else [*seen, steps.observations[0][row]]
                records.append(steps.take(np.array([row])))
                actions.append(actions[-1] if ended else script(seen))
                episodes -= ended
        values, choices = actions[-1]
        steps = env.step({name: Actions(np.array([values], np.float32), np.array([choices], int))}).steps[
            name
        ]
    return _write(path, env.behaviors[name], records, actions)


def record_noise(path, spec, episodes=4, length=6):
    """Random observations, and the same action in each: 0.5, and the last choice of every branch."""
    rng, endings = np.random.default_rng(0), [DECIDING] * length + [TERMINATED]
    records = [random_steps(spec, rng, [0] * len(endings), endings) for _ in range(episodes)]
    action = [0.5] * spec.continuous, [size - 1 for size in spec.branches]
    return _write(path, spec, records, [action] * (episodes * len(endings)))
