"""Hallway: read a symbol in the middle of a long room, then walk to the goal that bears the same one.

An agent is an upright unit cube that slides and spins on the floor, among fixed boxes that are parallel to the axes.
Seen from above, x is to the right and z is ahead; a heading is in radians, clockwise from +z. Impulses are per
unit of mass.
"""

import math

import numpy as np

from sparring.engines.builtin.scene import TICK, FrameStack, Ledger, Scene, Variables
from sparring.ops.compiled import kernel
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import TERMINATED, Actions, Aggregation, Array, Stat

# The columns of a body, and those of a box.
X, Z, HEADING, HEIGHT, SPEED_X, SPEED_Z, SPIN, SINKING = range(8)  # HEIGHT is the gap to the floor
BODY_SIZE = 8
HALF_X, HALF_Z = 2, 3  # A box begins with its centre's X and Z.

HALF_SIDE = 0.5
REACH = HALF_SIDE * math.sqrt(2)  # from the centre to a corner
CORNERS = ((-1.0, -1.0), (-1.0, 1.0), (1.0, -1.0), (1.0, 1.0))
INERTIA = 1 / 6  # of a unit cube
FRICTION = 0.6
FLOOR_FRICTION = 2 * FRICTION  # The engine grips a flat contact at two points, each with the whole load.
MAX_SPIN = 7.0  # rad/s, the engine's default
SOLVER_PASSES = 4
SKIN = 0.001  # so that corners meet when the body lines up exactly with a box of its own width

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


class Hallway(Scene):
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

    def act(self, actions: Actions, ledger: Ledger) -> None:
        _steer(actions.discrete, self.bodies, ledger.reward)

    def advance(self, ledger: Ledger) -> None:
        correct, wrong = _move_and_judge(self.bodies, self.rooms, ledger.reward, ledger.ending)
        if correct or wrong:
            ledger.stats += [Stat(_CORRECT, correct, Aggregation.SUM), Stat(_WRONG, wrong, Aggregation.SUM)]

    def variables(self) -> Variables:
        return {
            "rng": self._rng,
            "bodies": self.bodies,
            "rooms": self.rooms,
            "casts": self._casts.frames,
            "clocks": self._clocks.frames,
        }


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


@kernel
def slide(body: Array, boxes: Array, gravity: float, drag: float) -> None:
    """Advance one body by a tick, in place."""
    kept = 1 - drag * TICK
    body[SPEED_X] *= kept
    body[SPEED_Z] *= kept
    body[SINKING] = (body[SINKING] + gravity * TICK) * kept
    _rub_floor(body)
    travel = math.hypot(body[SPEED_X], body[SPEED_Z]) * TICK
    for box in range(len(boxes)):
        if _outside_box(boxes[box], body[X], body[Z]) < REACH + travel:
            _collide(body, boxes[box])
    body[SPIN] = min(max(body[SPIN], -MAX_SPIN), MAX_SPIN)
    body[X] += body[SPEED_X] * TICK
    body[Z] += body[SPEED_Z] * TICK
    body[HEADING] += body[SPIN] * TICK
    body[HEIGHT] -= body[SINKING] * TICK


@kernel
def overlaps(body: Array, box: Array) -> bool:
    """Whether a body and a box meet, seen from above."""
    return _outside_box(box, body[X], body[Z]) <= REACH and _separation(body, box)[0] <= 0


@kernel
def cast(x: float, z: float, dx: float, dz: float, radius: float, box: Array) -> float:
    """How far a disc gets from (x, z) along the unit vector (dx, dz) before it meets a box; inf if never."""
    x, z = x - box[X], z - box[Z]
    enter_x, leave_x = _crossing(x, dx, box[HALF_X] + radius)
    enter_z, leave_z = _crossing(z, dz, box[HALF_Z] + radius)
    enter, leave = max(enter_x, enter_z, 0.0), min(leave_x, leave_z)
    if enter >= leave:
        return math.inf
    at_x, at_z = x + dx * enter, z + dz * enter
    if abs(at_x) <= box[HALF_X] or abs(at_z) <= box[HALF_Z]:
        return enter
    # The box, grown by the radius, has round corners.
    x, z = math.copysign(box[HALF_X], at_x) - x, math.copysign(box[HALF_Z], at_z) - z
    along, across = x * dx + z * dz, x * dz - z * dx
    if along < 0 or abs(across) > radius:
        return math.inf
    return max(along - math.sqrt(radius**2 - across**2), 0.0)


@kernel
def _crossing(start: float, direction: float, half: float) -> tuple[float, float]:
    """When a moving coordinate enters and leaves [-half, half]."""
    if direction == 0:
        return (-math.inf, math.inf) if abs(start) < half else (math.inf, math.inf)
    middle, span = -start / direction, half / abs(direction)
    return middle - span, middle + span


@kernel
def _rub_floor(body: Array) -> None:
    """Stop the fall at the floor; friction is in proportion to the push that this takes."""
    push = max(body[SINKING] - body[HEIGHT] / TICK, 0.0)
    body[SINKING] -= push
    motion = math.sqrt(body[SPEED_X] ** 2 + body[SPEED_Z] ** 2 + INERTIA * body[SPIN] ** 2)
    kept = 1 - FLOOR_FRICTION * push / motion if motion > FLOOR_FRICTION * push else 0.0
    for column in (SPEED_X, SPEED_Z, SPIN):
        body[column] *= kept


@kernel
def _collide(body: Array, box: Array) -> None:
    """Stop each corner, of the body or of the box, that would end this tick inside the other."""
    gap, normal_x, normal_z = _separation(body, box)
    # An overlap, as after a turn next to a wall, is undone without giving the body any speed.
    body[X] -= min(gap, 0.0) * normal_x
    body[Z] -= min(gap, 0.0) * normal_z
    for _ in range(SOLVER_PASSES):
        for side_x, side_z in CORNERS:
            arm_x, arm_z = _turned(side_x * HALF_SIDE, side_z * HALF_SIDE, body[HEADING])
            vx, vz = _point_velocity(body, arm_x, arm_z)
            x, z = body[X] + arm_x, body[Z] + arm_z
            if _outside_box(box, x + vx * TICK, z + vz * TICK) < SKIN:
                _contact(body, arm_x, arm_z, normal_x, normal_z, _outside_box(box, x, z))

            arm_x, arm_z = box[X] + side_x * box[HALF_X] - body[X], box[Z] + side_z * box[HALF_Z] - body[Z]
            vx, vz = _point_velocity(body, arm_x, arm_z)
            if _outside_body(body, arm_x - vx * TICK, arm_z - vz * TICK) < SKIN:
                _contact(body, arm_x, arm_z, normal_x, normal_z, _outside_body(body, arm_x, arm_z))


@kernel
def _separation(body: Array, box: Array) -> tuple[float, float, float]:
    """The widest gap along any axis of either shape (negative: overlap), and its direction to the body."""
    sin, cos = math.sin(body[HEADING]), math.cos(body[HEADING])
    widest = (-math.inf, 0.0, 0.0)
    for dx, dz in ((1.0, 0.0), (0.0, 1.0), (cos, -sin), (sin, cos)):
        apart = (body[X] - box[X]) * dx + (body[Z] - box[Z]) * dz
        body_reach = HALF_SIDE * (abs(dx * cos - dz * sin) + abs(dx * sin + dz * cos))
        gap = abs(apart) - body_reach - box[HALF_X] * abs(dx) - box[HALF_Z] * abs(dz)
        if gap > widest[0]:
            widest = (gap, dx, dz) if apart > 0 else (gap, -dx, -dz)
    return widest


@kernel
def _contact(body: Array, arm_x: float, arm_z: float, normal_x: float, normal_z: float, gap: float) -> None:
    """Let the body's point at `arm` close the gap and no more, with friction along the surface."""
    push = _push(body, arm_x, arm_z, normal_x, normal_z, -max(gap, 0.0) / TICK, 0.0, math.inf)
    _push(body, arm_x, arm_z, normal_z, -normal_x, 0.0, -FRICTION * push, FRICTION * push)


@kernel
def _push(
    body: Array, arm_x: float, arm_z: float, dx: float, dz: float, speed: float, least: float, most: float
) -> float:
    """Apply and return the bounded impulse along (dx, dz) that brings the point at `arm` to `speed`."""
    vx, vz = _point_velocity(body, arm_x, arm_z)
    lever = arm_z * dx - arm_x * dz
    impulse = min(max((speed - vx * dx - vz * dz) / (1 + lever**2 / INERTIA), least), most)
    body[SPEED_X] += impulse * dx
    body[SPEED_Z] += impulse * dz
    body[SPIN] += impulse * lever / INERTIA
    return impulse


@kernel
def _point_velocity(body: Array, arm_x: float, arm_z: float) -> tuple[float, float]:
    return body[SPEED_X] + body[SPIN] * arm_z, body[SPEED_Z] - body[SPIN] * arm_x


@kernel
def _outside_box(box: Array, x: float, z: float) -> float:
    """How far a point is beyond the box's faces; negative inside."""
    return max(abs(x - box[X]) - box[HALF_X], abs(z - box[Z]) - box[HALF_Z])


@kernel
def _outside_body(body: Array, arm_x: float, arm_z: float) -> float:
    right, ahead = _turned(arm_x, arm_z, -body[HEADING])
    return max(abs(right), abs(ahead)) - HALF_SIDE


@kernel
def _turned(x: float, z: float, clockwise: float) -> tuple[float, float]:
    sin, cos = math.sin(clockwise), math.cos(clockwise)
    return x * cos + z * sin, z * cos - x * sin
