"""Policies to export, and inputs for them."""

import numpy as np
import onnx
import torch

from sparring.config.network import NetworkSettings
from sparring.export.model import export_policy
from sparring.export.runtime import model_inputs, open_session
from sparring.nets.policy import Policy
from sparring.spec import BehaviorSpec, Sensor, SensorKind

VECTOR = Sensor("vector", (6,))


def make_policy(sensors=(VECTOR,), continuous=0, branches=(), kind=Policy, **settings):
    """A small policy whose weights have all moved, so that no zero bias hides a mistake."""
    torch.manual_seed(0)
    spec = BehaviorSpec(tuple(sensors), continuous, tuple(branches))
    policy = kind(spec, NetworkSettings(**{"hidden_units": 16, **settings}))
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter.add_(
                torch.randn_like(parameter) * (0.3 / parameter.shape[-1] if parameter.ndim == 2 else 0.03)
            )
    return policy


def exported(policy):
    return onnx.load_model_from_string(export_policy(policy))


def operators(model):
    return {node.op_type for node in model.graph.node}


def random_inputs(spec, rows, random):
    """Observations and masks as `Steps` holds them."""
    observations = []
    for sensor in spec.sensors:
        shape = (rows, *sensor.shape)
        if sensor.dtype == "uint8":
            values = random.integers(256, size=shape, dtype=np.uint8)
        else:
            values = random.standard_normal(shape, np.float32)
        if sensor.kind is SensorKind.ENTITIES:
            values *= random.random((*shape[:2], 1)) < 0.5
        observations.append(values)
    return observations, random.random((rows, sum(spec.branches))) < 0.7


def run(saved, observations, masks, memory):
    """Every output of a model, by name."""
    session = open_session(saved)
    results = session.run(None, model_inputs(observations, masks, memory))
    return {output.name: result for output, result in zip(session.get_outputs(), results, strict=True)}


@torch.no_grad()
def decide(policy, observations, masks, memory):
    """The policy's distribution and next memory."""
    tensors = [torch.tensor(values) for values in observations]
    distribution, memory = policy(tensors, torch.tensor(masks), torch.tensor(memory))
    return distribution, memory.numpy()
