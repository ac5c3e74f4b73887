"""Random episodes with every kind of sensor and action, and ways to tamper with their files."""

import numpy as np

from sparring.demos.framing import HEADER_BYTES, delimited, read_file
from sparring.demos.write import encode_demo
from sparring.engines.unity.messages import DemoStep
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import TERMINATED, TRUNCATED, Actions, Steps

VECTOR = BehaviorSpec((Sensor("v", (3,)),), 2, (3, 2))
EVERYTHING = BehaviorSpec(
    (
        Sensor("goal", (2,), goal=True),
        Sensor("entities", (3, 2)),
        Sensor("raw", (2, 4, 5)),
        *(Sensor(f"eye{channels}", (channels, 4, 5), "uint8") for channels in (1, 2, 3, 4)),
    ),
    2,
    (3, 2),
)


def random_episodes(spec, lengths=(3, 1, 4), seed=0):
    """Steps and actions for episodes of so many decisions. Every second one is interrupted."""
    rng, rows = np.random.default_rng(seed), np.add(lengths, 1)
    count, last = rows.sum(), rows.cumsum() - 1
    observations = [
        (rng.random((count, *sensor.shape)) * (256 if sensor.dtype == "uint8" else 1)).astype(sensor.dtype)
        for sensor in spec.sensors
    ]
    ending, reward = np.zeros(count, np.int8), rng.random(count, np.float32)
    ending[last], reward[last - lengths] = np.resize([TERMINATED, TRUNCATED], len(last)), 0
    discrete = rng.integers(0, spec.branches, (count, len(spec.branches)))
    masks = rng.random((count, sum(spec.branches))) < 0.5
    masks[np.arange(count)[:, None], np.cumsum([0, *spec.branches])[:-1] + discrete] = masks[last] = True
    steps = Steps.solo(np.repeat(np.arange(len(rows)), rows), observations, reward, ending, masks)
    return steps, Actions(rng.uniform(-1, 1, (count, spec.continuous)).astype(np.float32), discrete)


def write_demo(path, spec=VECTOR, episodes=None, name="Test"):
    path.write_bytes(b"".join(encode_demo(name, spec, *(episodes or random_episodes(spec)))))
    return path


def rewrite(path, change):
    """Let `change(header, brain, steps)` edit a file's messages."""
    file = read_file(path)
    steps = [DemoStep.FromString(step) for step in file.steps]
    change(file.header, file.brain, steps)
    header = delimited(file.header).ljust(HEADER_BYTES, b"\0")
    path.write_bytes(header + b"".join(map(delimited, [file.brain, *steps])))
    return path
