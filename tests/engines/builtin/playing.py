"""Players for the built-in scenes.

A player maps a report's deciding rows, and which of them begin an episode, to `Actions`.
"""

from typing import NamedTuple

import numpy as np
import onnxruntime

from sparring.steps import DECIDING, Actions
from tests.reference_data import reference


class Episode(NamedTuple):
    reward: float
    decisions: int
    ending: int


def continuous(values):
    return Actions(np.asarray(values, np.float32), np.zeros((len(values), 0), np.int64))


def discrete(choices):
    return Actions(np.zeros((len(choices), 0), np.float32), np.asarray(choices, np.int64)[:, None])


def reset(env):
    (steps,) = env.reset().steps.values()
    return steps


def step(env, actions):
    (steps,) = env.step(dict.fromkeys(env.behaviors, actions)).steps.values()
    return steps


def deciding(steps):
    return steps.take(steps.ending == DECIDING)


def play(env, player, episodes_each=1):
    """Every agent's first episodes, so that short ones do not crowd out long ones."""
    steps = reset(env)
    finished = [[] for _ in steps.agent]
    reward, decisions = np.zeros(len(steps)), np.zeros(len(steps), int)
    while min(map(len, finished)) < episodes_each:
        decisions += 1
        steps = step(env, player(deciding(steps), decisions == 1))
        for row in np.flatnonzero(steps.ending):
            agent = steps.agent[row]
            finished[agent].append(
                Episode(reward[agent] + steps.reward[row], decisions[agent], steps.ending[row])
            )
            reward[agent], decisions[agent] = 0, 0
        reward += deciding(steps).reward * (decisions > 0)  # A first decision's reward follows no action.
    return [episode for episodes in finished for episode in episodes[:episodes_each]]


def mean_reward(episodes):
    return np.mean([episode.reward for episode in episodes])


def random_player(spec, seed):
    rng = np.random.default_rng(seed)

    def player(steps, fresh=None):
        if spec.branches:
            return discrete((rng.random(steps.masks.shape) * steps.masks).argmax(axis=1))
        return continuous(rng.uniform(-1, 1, (len(steps), spec.continuous)))

    return player


class UnityModel:
    """One of Unity's trained models, sampling its actions as it does in Unity by default."""

    def __init__(self, name):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3  # Some of the files declare a batch of 1 on an output.
        onnxruntime.set_seed(0)
        self._session = onnxruntime.InferenceSession(reference(f"unity/models/{name}.onnx"), options)
        self._shapes = {each.name: each.shape[1:] for each in self._session.get_inputs()}
        self._outputs = [each.name for each in self._session.get_outputs()]
        self._memory = 0.0

    def __call__(self, steps, fresh):
        feed = {f"obs_{index}": sensor for index, sensor in enumerate(steps.observations)}
        feed["action_masks"] = steps.masks.astype(np.float32)
        if "recurrent_in" in self._shapes:
            blank = np.zeros((len(steps), *self._shapes["recurrent_in"]), np.float32)
            feed["recurrent_in"] = np.where(fresh[:, None, None], blank, self._memory)
        if "vector_observation" in self._shapes:
            feed["vector_observation"] = np.concatenate(steps.observations, axis=1)
        values = self._session.run(None, {name: feed[name] for name in self._shapes})
        outputs = dict(zip(self._outputs, values, strict=True))
        self._memory = outputs.get("recurrent_out")
        if "continuous_actions" in outputs:
            return continuous(outputs["continuous_actions"])
        return discrete(outputs["discrete_actions"][:, 0])
