"""MiniGrid's games with the image as their only observation."""

import gymnasium
from minigrid.wrappers import ImgObsWrapper


def door_key() -> gymnasium.Env:
    return ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))


def key_corridor() -> gymnasium.Env:
    return ImgObsWrapper(gymnasium.make("MiniGrid-KeyCorridorS3R1-v0"))
