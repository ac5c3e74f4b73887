"""Run by a Python that has pysc2-evolved: plays at random through its `SC2Env`, and saves what it did and saw.

python pysc2_player.py MAP WIDTH HEIGHT SEED EPISODES OUTPUT.npz
"""

import sys

import numpy as np
from absl import flags
from pysc2_evolved.env import sc2_env
from pysc2_evolved.lib import actions, features

FUNCTION_IDS = [0, 2, 7, 331, 12]  # no_op, select_point, select_army, Move_screen, Attack_screen


def choose(seen, rng):
    """A row of Sparring's `Commands`, and the same as pysc2's call."""
    function = rng.choice(np.flatnonzero(np.isin(FUNCTION_IDS, seen.available_actions)))
    side = np.asarray(seen.feature_screen.player_relative)
    pixels = np.argwhere(side == 1 if function == 1 else (side > 1) | (rng.random() < 0.3))
    mode, (y, x) = int(rng.integers(4)), rng.choice(pixels).tolist() if len(pixels) else (0, 0)
    arguments = [[], [[mode], [x, y]], [[0]], [[0], [x, y]], [[0], [x, y]]][function]
    return [function, mode, x, y], actions.FunctionCall(FUNCTION_IDS[function], arguments)


def main(map_name, width, height, seed, episodes, output):
    flags.FLAGS(["pysc2_player"])
    size, rng = (int(width), int(height)), np.random.default_rng(0)
    interface = features.AgentInterfaceFormat(feature_dimensions=features.Dimensions(size, size))
    players, commands, steps = [sc2_env.Agent(sc2_env.Race.terran)], [], []
    with sc2_env.SC2Env(
        map_name=map_name, players=players, agent_interface_format=interface, random_seed=int(seed)
    ) as env:
        for _ in range(int(episodes)):
            steps += env.reset()
            while not steps[-1].last():
                command, call = choose(steps[-1].observation, rng)
                commands.append(command)
                steps += env.step([call])
    np.savez(
        output,
        layers=[layer.name for layer in features.SCREEN_FEATURES],
        commands=commands,
        screens=[np.asarray(step.observation.feature_screen) for step in steps],
        available=[np.isin(FUNCTION_IDS, step.observation.available_actions) for step in steps],
        rewards=[step.reward for step in steps],
        scores=[step.observation.score_cumulative[0] for step in steps],
        last=[step.last() for step in steps],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
