"""Run by ML-Agents' own Python: writes a results folder with one behavior for each kind of network."""

import sys
from pathlib import Path

import torch
from mlagents.plugins.trainer_type import register_trainer_plugins
from mlagents.trainers.behavior_id_utils import BehaviorIdentifiers
from mlagents.trainers.settings import TrainerSettings
from mlagents_envs.base_env import (
    ActionSpec,
    BehaviorSpec,
    DimensionProperty,
    ObservationSpec,
    ObservationType,
)

SMALL = {"hidden_units": 16, "normalize": True}
MEMORY = {"memory": {"memory_size": 12, "sequence_length": 4}}
# By behavior: the trainer, the network, the sensors' shapes, and which of them are goals.
CASES = {
    "plain": ("ppo", {"normalize": False, "num_layers": 3}, [(3,), (5,)], []),
    "shared": ("ppo", {}, [(3,)], []),
    "simple": ("ppo", {}, [(3,), (3, 24, 30)], []),
    "nature_cnn": ("ppo", {"vis_encode_type": "nature_cnn"}, [(1, 36, 44)], []),
    "resnet": ("ppo", {"vis_encode_type": "resnet"}, [(3, 17, 23), (2,)], []),
    "match3": ("ppo", {"vis_encode_type": "match3"}, [(2, 6, 7)], []),
    "fully_connected": ("ppo", {"vis_encode_type": "fully_connected"}, [(2, 3, 4)], []),
    "attention": ("ppo", {}, [(5, 3), (4,), (1, 20, 22), (4, 2)], []),
    "only_entities": ("ppo", {}, [(5, 3)], []),
    "goal": ("ppo", {}, [(2,), (2,), (2,)], [1]),
    "shallow_goal": ("ppo", {"num_layers": 1}, [(3,), (1, 20, 20), (2,)], [1, 2]),
    "memory": ("ppo", MEMORY, [(4,)], []),
    "sac": ("sac", MEMORY, [(4,), (1, 20, 20)], []),
    "poca": ("poca", MEMORY, [(4,), (3, 2)], []),
}


def sensor(index, shape, goal):
    plain, equivariant = DimensionProperty.NONE, DimensionProperty.TRANSLATIONAL_EQUIVARIANCE
    axes = [(plain,), (DimensionProperty.VARIABLE_SIZE, plain), (plain, equivariant, equivariant)]
    kind = ObservationType.GOAL_SIGNAL if goal else ObservationType.DEFAULT
    return ObservationSpec(shape, axes[len(shape) - 1], kind, f"sensor {index}")


def write(run, trainers, name, kind, network, shapes, goals):
    hyper = {"shared_critic": True} if name == "shared" else {}
    written = {"trainer_type": kind, "hyperparameters": hyper, "network_settings": SMALL | network}
    settings = TrainerSettings.structure(written, TrainerSettings)
    sensors = [sensor(index, shape, index in goals) for index, shape in enumerate(shapes)]
    trainer = trainers[kind](name, 1, settings, True, False, 0, str(run / name))
    identifiers = BehaviorIdentifiers.from_name_behavior_id(name)
    policy = trainer.create_policy(identifiers, BehaviorSpec(sensors, ActionSpec(2, (3, 2))))
    trainer.add_policy(identifiers, policy)
    # Untrained biases are zero and normalisers idle, which would hide a weight in the wrong place.
    for weights in policy.actor.parameters():
        if weights.requires_grad:
            weights.data += 0.05 * torch.randn_like(weights)
    for processor, shape in zip(policy.actor.network_body.processors, shapes):  # noqa: B905
        if getattr(processor, "normalizer", None) is not None:
            processor.update_normalization(torch.randn(9, *shape) * 2 + 1)
    policy.set_step(77)
    trainer.model_saver.save_checkpoint(name, 77)


if __name__ == "__main__":
    torch.manual_seed(0)
    trainer_types = register_trainer_plugins()[0]
    for behavior, case in CASES.items():
        write(Path(sys.argv[1]), trainer_types, behavior, *case)
