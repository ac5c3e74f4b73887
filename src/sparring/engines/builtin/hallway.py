"""Hallway: read a symbol in the middle of a long room, then walk to the goal that bears the same one."""

import math

import numpy as np

from sparring.engines.builtin.floor_physics import (
    BODY_SIZE,
    HEADING,
    HEIGHT,
    SINKING,
    SPEED_X,
    SPEED_Z,
    X,
    Z,
    cast,
    overlaps,
    slide,
)
from sparring.engines.builtin.parameters import Parameter
from sparring.engines.builtin.scene import FrameStack, Ledger
from sparring.ops.compiled import kernel
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import TERMINATED, Actions, Aggregation, Array, Stat

AGENTS = 16
MAX_STEP = 3000
CHOICES = IDLE, FORWARD, BACK, RIGHT, LEFT = range(5)
SPEED_A_TICK, TURN_A_TICK = 1.5, math.radians(3)
GRAVITY, DRAG, DROP_HEIGHT = 2 * 9.81, 2.0, 0.5
CORRECT_REWARD, WRONG_REWARD = 1.0, -0.1

# What a cast reports: one of the five tags or a miss, then the share of its length that it travelled.
O_GOAL, X_GOAL, O_CUE, X_CUE, WALL, MISS, FRACTION = range(7)
CAST_SIZE = 7
CAST_ANGLES = np.radians([0, 35, -35, 70, -70])  # clockwise
CAST_LENGTH, CAST_RADIUS = 12.0, 0.5
PAD_CAST_RADIUS = 0.22  # A pad is 0.05 high, so only the bottom of a cast's sphere meets it.
FRAMES = 3

RADIUS, TAG = 4, 5  # columns that follow a box's own
CUE, GOALS = 0, 5  # Rows before GOALS block the way; the others end the episode.
ROOM = np.array(
    [  # x, z, half x, half z, cast radius, tag
        [0, 0, 2, 0.5, CAST_RADIUS, O_CUE],
        [10.5, 0, 1, 26, CAST_RADIUS, WALL],
        [-10.5, 0, 1, 26, CAST_RADIUS, WALL],
        [0, 25.5, 11, 1, CAST_RADIUS, WALL],
        [0, -25.5, 11, 1, CAST_RADIUS, WALL],
        [7, 22.29, 2, 2, PAD_CAST_RADIUS, O_GOAL],
        [7, 24.79, 2.04, 0.57, CAST_RADIUS, O_GOAL],  # the sign behind the pad
        [-7, 22.29, 2, 2, PAD_CAST_RADIUS, X_GOAL],
        [-7, 24.79, 2.04, 0.57, CAST_RADIUS, X_GOAL],
    ]
)

_CORRECT, _WRONG = "Goal/Correct", "Goal/Wrong"


class Hallway:
    behavior = "Hallway"
    spec = BehaviorSpec(
        (
            Sensor("StackingSensor_size3_RayPerceptionSensor", (FRAMES * len(CAST_ANGLES) * CAST_SIZE,)),
            Sensor("StackingSensor_size3_VectorSensor_size1", (FRAMES,)),
        ),
        branches=(len(CHOICES),),
    )
    decision_period = 6
    max_step = MAX_STEP

    def __init__(self, rng: np.random.Generator, copies: int) -> None:
        self.count = AGENTS * copies
        self.parameters: dict[str, Parameter] = {}
        self._rng = rng
        self.bodies = np.zeros((self.count, BODY_SIZE))
        self.rooms = np.tile(ROOM, (self.count, 1, 1))
        self._casts = FrameStack(self.count, FRAMES, len(CAST_ANGLES) * CAST_SIZE)
        self._clocks = FrameStack(self.count, FRAMES, 1)

    def begin(self, agents: Array) -> None:
        uniform, toss = self._rng.uniform, self._rng.integers
        for agent in agents:
            body, room = self.bodies[agent], self.rooms[agent]
            body[X], body[Z], body[HEADING] = uniform(-3, 3), uniform(-20, -10), uniform(0, math.tau)
            body[HEIGHT], body[SPEED_X], body[SPEED_Z], body[SINKING] = DROP_HEIGHT, 0, 0, 0
            # Unity's script moves only the O cue sideways.
            room[CUE, TAG], room[CUE, X] = (O_CUE, uniform(-3, 3)) if toss(2) else (X_CUE, 0)
            room[CUE, Z] = uniform(-5, 5)
            room[GOALS:, X] = ROOM[GOALS:, X] * (1 if toss(2) else -1)
        self._casts.clear(agents)
        self._clocks.clear(agents)

    def observe(self, agents: Array, ledger: Ledger) -> list[Array]:
        casts = np.zeros((len(agents), len(CAST_ANGLES), CAST_SIZE), np.float32)
        look(agents, self.bodies, self.rooms, casts)
        clocks = self._clocks.push(agents, ledger.age[agents, None] / MAX_STEP)
        return [self._casts.push(agents, casts.reshape(len(agents), -1)), clocks]

    def masks(self, agents: Array) -> Array:
        return np.ones((len(agents), len(CHOICES)), bool)

    def act(self, actions: Actions, ledger: Ledger) -> None:
        _steer(actions.discrete, self.bodies, ledger.reward)

    def advance(self, ledger: Ledger) -> None:
        correct, wrong = _move_and_judge(self.bodies, self.rooms, ledger.reward, ledger.ending)
        if correct or wrong:
            ledger.stats += [Stat(_CORRECT, correct, Aggregation.SUM), Stat(_WRONG, wrong, Aggregation.SUM)]


@kernel
def look(agents: Array, bodies: Array, rooms: Array, casts: Array) -> None:
    """Write what these agents see into `casts`, [agents, angles, CAST_SIZE] and all zero."""
    for row, agent in enumerate(agents):
        body, room = bodies[agent], rooms[agent]
        for ray, angle in enumerate(CAST_ANGLES):
            dx, dz = math.sin(body[HEADING] + angle), math.cos(body[HEADING] + angle)
            nearest, tag = CAST_LENGTH, MISS
            for box in range(len(room)):
                distance = cast(body[X], body[Z], dx, dz, room[box, RADIUS], room[box])
                if distance < nearest:
                    nearest, tag = distance, int(room[box, TAG])
            casts[row, ray, tag] = 1
            casts[row, ray, FRACTION] = nearest / CAST_LENGTH


@kernel
def _steer(action: Array, bodies: Array, reward: Array) -> None:
    for agent in range(len(bodies)):
        body, choice = bodies[agent], action[agent, 0]
        reward[agent] -= 1 / MAX_STEP
        if choice in (FORWARD, BACK):
            speed = SPEED_A_TICK if choice == FORWARD else -SPEED_A_TICK
            body[SPEED_X] += speed * math.sin(body[HEADING])
            body[SPEED_Z] += speed * math.cos(body[HEADING])
        elif choice in (RIGHT, LEFT):
            body[HEADING] += TURN_A_TICK if choice == RIGHT else -TURN_A_TICK


@kernel
def _move_and_judge(bodies: Array, rooms: Array, reward: Array, ending: Array) -> tuple[int, int]:
    """Run one tick of physics, and return how many agents reached the correct and the wrong goal."""
    correct = wrong = 0
    for agent in range(len(bodies)):
        body, room = bodies[agent], rooms[agent]
        slide(body, room[:GOALS], GRAVITY, DRAG)
        for goal in range(GOALS, len(room)):
            if overlaps(body, room[goal]):
                matches = (room[goal, TAG] == O_GOAL) == (room[CUE, TAG] == O_CUE)
                reward[agent], ending[agent] = CORRECT_REWARD if matches else WRONG_REWARD, TERMINATED
                correct, wrong = correct + matches, wrong + (not matches)
                break
    return correct, wrong
