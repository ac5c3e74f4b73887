"""A run whose algorithm, reward signal, body and engine are classes that no other process could import."""

import json

import torch

import sparring
from sparring.checkpoints.checkpoint import read_checkpoint
from sparring.extend import BehaviorSpec, Engine, RewardSignal, Sensor
from tests.shaped_game import ShapedGame, Side


def train_with_own_classes(base, folder, hyperparameters, **top):
    """Train a subclass of `base` in a game that pays nothing, and check that the signal has taught it."""

    class Noise(Engine):
        def open(self, launch):
            return ShapedGame(Side("Lone", BehaviorSpec((Sensor("noise", (2,)),), continuous=1)), length=1)

    class Squashing(torch.nn.Linear):
        def __init__(self, sensors):
            super().__init__(2, 4)

        def forward(self, observations):
            return super().forward(observations[0].tanh())

    class Rightward(RewardSignal):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.register_buffer("seen", torch.tensor(0))

        def observe(self, batch):
            self.seen += len(batch)

        def reward(self, batch):
            return batch.continuous[:, 0]

    class Marking(base):
        class Hyperparameters(base.Hyperparameters):
            mark: float = 0.0

        def learn(self, experience, step):
            return {**super().learn(experience, step), "Mark": self.hyperparameters.mark}

    behavior = {
        "trainer_type": Marking,
        "hyperparameters": {"mark": 7, "learning_rate": 0.03, **hyperparameters},
        "network_settings": {"body": Squashing},
        "reward_signals": {"right": {"module": Rightward, "gamma": 0}},
        "max_steps": 1000,
        "summary_freq": 250,
    }
    settings = {"default_settings": behavior, "torch_settings": {"device": "cpu"}, **top}

    result = sparring.train(Noise, settings, results_dir=folder, seed=1, verbose=False)

    tags = json.loads((result.folder / "metrics.jsonl").read_bytes().splitlines()[-1])["tags"]
    assert tags["Mark"] == 7 and tags["Policy/Right Reward"] > 0.3, tags
    assert read_checkpoint(result.folder / "Lone/checkpoint.pt").learner["right"]["model"]["seen"] > 800
