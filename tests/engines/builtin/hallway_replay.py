"""Replays episodes of Unity's Hallway recording, which holds casts and actions but no positions.

Fitted to each episode: the agent's first position and heading, the cue's position, and the goals' sides.
Everything after the start is the simulation's own work.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from sparring.engines.builtin import hallway
from sparring.engines.builtin.engine import open_builtin
from sparring.engines.builtin.hallway import (
    BODY_SIZE,
    CUE,
    FRACTION,
    GOALS,
    HEADING,
    O_CUE,
    O_GOAL,
    ROOM,
    TAG,
    X_CUE,
    X_GOAL,
    X,
    Z,
)
from tests.demo_files import read_demo
from tests.engines.builtin.playing import discrete, reset, step

POSE = [X, Z, HEADING]


class Recorded(NamedTuple):
    casts: np.ndarray  # [T, 5, 7]
    action: np.ndarray  # [T] the answer to each frame
    reward: float  # of the ending


def clear_episodes():
    """The recorded episodes that show the cue and reach a goal without coming near anything else."""
    demo = read_demo("ExpertHallway")
    casts = demo.steps.observations[0].reshape(-1, 3, 5, 7)[:, -1]
    # In this old recording, an ending already shows the next episode's start.
    starts = [0, *np.flatnonzero(demo.steps.ending)]
    for start, end in itertools.pairwise(starts):
        seen = casts[start:end]
        if distances(seen).min() > 0.6 and seen[..., [O_CUE, X_CUE]].sum() >= 3:
            yield Recorded(seen, demo.discrete[start + 1 : end + 1, 0], demo.steps.reward[end])


def distances(casts):
    return casts[..., FRACTION] * 12.0


def tags(casts):
    return casts[..., :FRACTION].argmax(axis=-1)


def replay(episode):
    """The fitted start, the [T, 5, 7] casts simulated from it, and the reward of the ending, if any."""
    env = open_builtin("Hallway", seed=0)
    path = _path_in_the_open(env, episode.action)
    start = _fit_start(path, episode.casts)
    room = _room(start, episode.casts)
    seen = _look(_moved(path, *start[:3]), room)
    if (
        seen[..., O_GOAL] * episode.casts[..., X_GOAL] + seen[..., X_GOAL] * episode.casts[..., O_GOAL]
    ).any():
        room[GOALS:, X] *= -1
    reset(env)
    env.scene.bodies[:, POSE] = start[:3]
    env.scene.rooms[:] = room
    casts = [seen[0]]
    for action in [*episode.action, hallway.FORWARD]:
        steps = step(env, discrete([action] * env.scene.count))
        if steps.ending[0]:
            return start, np.array(casts), steps.reward[0]
        casts.append(steps.observations[0][0].reshape(3, 5, 7)[-1])
    return start, np.array(casts), None


def _path_in_the_open(env, actions):
    """[T, 3] the poses that these actions lead through from the origin, with no obstacles."""
    reset(env)
    env.scene.bodies[:, POSE] = 0
    env.scene.rooms[..., X] += 1000
    path = []
    for action in actions:
        path.append(env.scene.bodies[0, POSE])
        step(env, discrete([action] * env.scene.count))
    return np.array(path)


def _fit_start(path, recorded):
    """Fit the pose to the walls and goals from many guesses, then add the cue."""
    hits_cue = np.isin(tags(recorded), [O_CUE, X_CUE])

    def errors(start):
        return distances(_look(_moved(path, *start[:3]), _room(start, recorded)) - recorded)

    def without_cue(pose):
        return errors([*pose, 100, 0])[~hits_cue]

    rng = np.random.default_rng(0)
    pose = _best_fit(without_cue, rng.uniform([-3, -20, 0], [3, -10, 2 * np.pi], (300, 3)))
    cue = _best_fit(lambda cue: errors([*pose, *cue]).ravel(), rng.uniform([-3, -5], [3, 5], (60, 2)))
    return np.array([*pose, *cue])


def _best_fit(errors, guesses):
    likely = sorted(guesses, key=lambda guess: np.abs(errors(guess)).sum())[:4]
    fits = [least_squares(errors, guess, loss="cauchy", f_scale=0.3, max_nfev=20) for guess in likely]
    return min(fits, key=lambda fit: fit.cost).x


def _moved(path, x, z, heading):
    sin, cos = np.sin(heading), np.cos(heading)
    return path @ [[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]] + (x, z, heading)


def _room(start, recorded):
    room = ROOM.copy()
    room[CUE, [X, Z, TAG]] = *start[3:], O_CUE if recorded[..., O_CUE].any() else X_CUE
    return room


def _look(poses, room):
    bodies, casts = np.zeros((len(poses), BODY_SIZE)), np.zeros((len(poses), 5, 7), np.float32)
    bodies[:, POSE] = poses
    hallway.look(np.arange(len(poses)), bodies, np.tile(room, (len(poses), 1, 1)), casts)
    return casts
