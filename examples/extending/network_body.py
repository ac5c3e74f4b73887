"""A network body of your own: it compares a query with each of several keys, using the same weights for all.

Run it with `python network_body.py`. In YAML, the same body is written

    network_settings:
      body: {module: "network_body:KeyMatcher", arguments: {width: 16}}
"""

import gymnasium
import numpy as np
from torch import Tensor, nn

import sparring
from sparring.extend import Sensor


class KeyMatcher(nn.Module):
    """Its features are one similarity for each key. The policy and each critic build their own."""

    def __init__(self, sensors: tuple[Sensor, ...], width: int = 8) -> None:
        super().__init__()
        (self.size,) = next(sensor.shape for sensor in sensors if sensor.name == "query")
        self.embed_keys = nn.Linear(self.size, width)
        self.embed_query = nn.Linear(self.size, width)

    def forward(self, observations: list[Tensor]) -> Tensor:
        """One [agents, *shape] tensor for each sensor in, and [agents, features] out."""
        keys, query = observations
        keys = keys.unflatten(1, (-1, self.size))  # A Box that is no image arrives flat.
        return (self.embed_keys(keys) * self.embed_query(query).unsqueeze(1)).sum(dim=2)


class Lookup(gymnasium.Env):
    """One step: say which of 8 random keys equals the query. Guessing pays 0.125."""

    KEYS, SIZE = 8, 12
    observation_space = gymnasium.spaces.Dict(
        keys=gymnasium.spaces.Box(-1, 1, (KEYS, SIZE)), query=gymnasium.spaces.Box(-1, 1, (SIZE,))
    )
    action_space = gymnasium.spaces.Discrete(KEYS)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        keys = self.np_random.choice(np.float32([-1, 1]), (self.KEYS, self.SIZE))
        self.answer = self.np_random.integers(self.KEYS)
        self.observation = {"keys": keys, "query": keys[self.answer]}
        return self.observation, {}

    def step(self, action: int) -> tuple:
        return self.observation, float(action == self.answer), True, False, {}


SETTINGS = {
    "env_settings": {"num_envs": 16},
    "default_settings": {
        "max_steps": 10_000,
        "summary_freq": 2_000,
        "hyperparameters": {"batch_size": 64, "buffer_size": 256, "learning_rate": 2e-2},
        "network_settings": {"body": {"module": KeyMatcher, "arguments": {"width": 16}}},
    },
}

if __name__ == "__main__":
    result = sparring.train(Lookup, SETTINGS, run_id="lookup", seed=1, force=True)
    for score in sparring.evaluate(result.folder, Lookup).values():
        print(f"The right key is found in {score.mean_reward:.0%} of episodes.")
