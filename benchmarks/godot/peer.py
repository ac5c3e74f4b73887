"""One run of `godot-rl` with Stable-Baselines3, with the settings of its `gdrl` command. It prints its curve as JSON.

    python benchmarks/godot/peer.py GAME.x86_64 STEPS SEED PORT

It runs in that package's own environment, so it imports nothing of Sparring's.
"""

import json
import sys
import time

from godot_rl.wrappers.stable_baselines_wrapper import StableBaselinesGodotEnv
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor


def main(game: str, steps: int, seed: int, port: int) -> None:
    env = VecMonitor(StableBaselinesGodotEnv(env_path=game, speedup=1, seed=seed, port=port))
    model, episodes = PPO("MultiInputPolicy", env, ent_coef=0.0001, n_steps=32), []

    def note_episodes(local: dict, _: dict) -> bool:
        ended = (info["episode"] for info in local["infos"] if "episode" in info)
        episodes.extend([time.time(), model.num_timesteps, 1, float(each["r"])] for each in ended)
        return True

    model.learn(steps, note_episodes)
    print(json.dumps({"episodes": episodes, "ended": time.time()}))
    env.close()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
