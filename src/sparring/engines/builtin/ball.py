"""3DBall and 3DBallHard: tilt a cube so that the ball stays on top of it.

The cube's rotation is set directly, so Unity's physics engine takes it for a static collider: wherever it is put,
its surface has no velocity. A rising face pushes the ball out without throwing it, and a sinking face leaves it
in the air.

Positions are relative to the cube's centre, in world axes, y up. Quaternions are (x, y, z, w).
Vectors are tuples, which compiled code keeps in registers.
"""

import math

import numpy as np

from sparring.engines.builtin.scene import TICK, FrameStack, Ledger, Parameter, Scene, Variables
from sparring.ops.compiled import kernel
from sparring.spec import BehaviorSpec, Sensor
from sparring.steps import TERMINATED, Actions, Array

AGENTS = 12
DEGREES_A_TICK = 2.0  # at full action
MAX_TILT = 0.25  # a quaternion component: about 29 degrees
START_DEGREES, START_SPREAD, START_HEIGHT = 10.0, 1.5, 4.0
LOWEST, WIDEST = -2.0, 3.0  # beyond these the ball has fallen
BALANCE_REWARD, FALL_REWARD = 0.1, -1.0
HARD_FRAMES = 9

Vector = tuple[float, float, float]

X, Y, Z, W = range(4)

HALF_SIDE = 2.5
FRICTION = 0.6
INERTIA = 0.4  # of a solid ball, in units of mass * radius**2
ANGULAR_DRAG = 0.01
MAX_SPIN = 7.0  # rad/s, the engine's default
CONTACT_RANGE = 0.02  # both colliders' contact offsets: nearer than this, the solver sees the contact
CORRECTION = 0.8  # the share of a gap or overlap that one tick closes
MAX_PUSH_OUT = 10.0  # m/s, the engine's default


class Ball(Scene):
    """The agent sees the cube's tilt, and the ball's position and velocity."""

    behavior = "3DBall"
    spec = BehaviorSpec((Sensor("VectorSensor_size8", (8,)),), continuous=2)
    decision_period = 5
    max_step = 5000

    def __init__(self, rng: np.random.Generator, copies: int) -> None:
        self.count = AGENTS * copies
        self._rng = rng
        self._mass = Parameter("mass", 1.0, lowest=1e-7, highest=1e9)  # cancels out of the motion
        self._scale = Parameter("scale", 1.0, lowest=0.01, highest=100)  # the ball's diameter
        self._gravity = Parameter("gravity", 9.81, lowest=-1000, highest=1000)
        self.parameters = {each.name: each for each in (self._mass, self._scale, self._gravity)}
        self.rotation = np.zeros((self.count, 4))
        self.position, self.velocity, self.spin = np.zeros((3, self.count, 3))
        self.radius = np.zeros(self.count)

    def begin(self, agents: Array) -> None:
        _drop_balls(agents, self._rng.uniform(-1, 1, (len(agents), 4)), self.rotation, self.position)
        self.velocity[agents] = 0  # Unity's script leaves the spin as it is.
        self._size_balls(agents)

    def observe(self, agents: Array, ledger: Ledger) -> list[Array]:
        state = np.concatenate([self._tilt(), self.position, self.velocity], axis=1, dtype=np.float32)
        return [state[agents]]

    def act(self, actions: Actions, ledger: Ledger) -> None:
        _tilt_and_judge(actions.continuous, self.rotation, self.position, ledger.reward, ledger.ending)

    def advance(self, ledger: Ledger) -> None:
        # Unity sets gravity for the whole scene when the parameter arrives, and never draws it again.
        move_balls(self.rotation, self.position, self.velocity, self.spin, self.radius, self._gravity.value)

    def variables(self) -> Variables:
        return {
            "rng": self._rng,
            "rotation": self.rotation,
            "position": self.position,
            "velocity": self.velocity,
            "spin": self.spin,
            "radius": self.radius,
        }

    def _size_balls(self, agents: Array) -> None:
        for agent in agents:
            self.radius[agent] = self._scale.draw() / 2

    def _tilt(self) -> Array:
        """[A, 2] the quaternions' z and x."""
        return self.rotation[:, Z::-2]


class HardBall(Ball):
    """The agent sees no velocity, but a history of positions and tilts."""

    behavior = "3DBallHard"
    spec = BehaviorSpec(
        (
            Sensor("StackingSensor_size9_ObservableAttribute:Ball3DHardAgent.PositionDelta", (27,)),
            Sensor("StackingSensor_size9_ObservableAttribute:Ball3DHardAgent.Rotation", (18,)),
        ),
        continuous=2,
    )

    def __init__(self, rng: np.random.Generator, copies: int) -> None:
        super().__init__(rng, copies)
        self._positions = FrameStack(self.count, HARD_FRAMES, 3)
        self._tilts = FrameStack(self.count, HARD_FRAMES, 2)

    def begin(self, agents: Array) -> None:
        super().begin(agents)
        self._positions.clear(agents)
        self._tilts.clear(agents)

    def observe(self, agents: Array, ledger: Ledger) -> list[Array]:
        positions = self._positions.push(agents, self.position[agents])
        return [positions, self._tilts.push(agents, self._tilt()[agents])]

    def variables(self) -> Variables:
        return {**super().variables(), "positions": self._positions.frames, "tilts": self._tilts.frames}

    def _size_balls(self, agents: Array) -> None:
        """Each ball keeps the size of its first episode."""
        super()._size_balls(agents[self.radius[agents] == 0])


@kernel
def _drop_balls(agents: Array, chance: Array, rotation: Array, position: Array) -> None:
    """Tilt the cubes and hold the balls above them. `chance` is [agents, 4], uniform in [-1, 1]."""
    for row, agent in enumerate(agents):
        cube, ball = rotation[agent], position[agent]
        cube[0], cube[1], cube[2], cube[3] = 0.0, 0.0, 0.0, 1.0
        turn(cube, X, START_DEGREES * chance[row, 0])
        turn(cube, Z, START_DEGREES * chance[row, 1])
        ball[X], ball[Y], ball[Z] = START_SPREAD * chance[row, 2], START_HEIGHT, START_SPREAD * chance[row, 3]


@kernel
def _tilt_and_judge(action: Array, rotation: Array, position: Array, reward: Array, ending: Array) -> None:
    for agent in range(len(action)):
        cube, ball = rotation[agent], position[agent]
        for column, axis in enumerate((Z, X)):
            degrees = DEGREES_A_TICK * min(max(action[agent, column], -1.0), 1.0)
            if (degrees > 0 and cube[axis] < MAX_TILT) or (degrees < 0 and cube[axis] > -MAX_TILT):
                turn(cube, axis, degrees)
        if ball[Y] < LOWEST or abs(ball[X]) > WIDEST or abs(ball[Z]) > WIDEST:
            reward[agent], ending[agent] = FALL_REWARD, TERMINATED
        else:
            reward[agent] = BALANCE_REWARD


@kernel
def turn(rotation: Array, axis: int, degrees: float) -> None:
    """Turn a [4] quaternion, in place, about its own X, Y or Z axis."""
    half = math.radians(degrees) / 2
    sin, cos = math.sin(half), math.cos(half)
    i, j, k = axis, (axis + 1) % 3, (axis + 2) % 3
    q = rotation
    q[i], q[W] = cos * q[i] + sin * q[W], cos * q[W] - sin * q[i]
    q[j], q[k] = cos * q[j] + sin * q[k], cos * q[k] - sin * q[j]


@kernel
def move_balls(
    rotation: Array, position: Array, velocity: Array, spin: Array, radius: Array, gravity: float
) -> None:
    """Advance `A` balls by one tick, in place: rotation [A, 4], radius [A], the others [A, 3]."""
    for ball in range(len(radius)):
        p = _vector(position[ball])
        v = _add(_vector(velocity[ball]), (0.0, -gravity, 0.0), TICK)
        w = _limit(_scale(_vector(spin[ball]), 1 - ANGULAR_DRAG * TICK), MAX_SPIN)
        normal, distance = _nearest_surface(rotation[ball], p)
        gap = distance - radius[ball]
        travel = v
        if gap < CONTACT_RANGE:
            # The contact is solved twice. The answer that pushes the ball out moves it and is then
            # forgotten; the answer that does not is the velocity that the ball keeps.
            parting = min(-CORRECTION * gap / TICK, MAX_PUSH_OUT)
            travel, _ = _touch(v, w, normal, radius[ball], parting)
            v, w = _touch(v, w, normal, radius[ball], min(parting, 0.0))
        p = _add(p, travel, TICK)
        for axis in range(3):
            position[ball, axis], velocity[ball, axis], spin[ball, axis] = p[axis], v[axis], w[axis]


@kernel
def _touch(v: Vector, w: Vector, normal: Vector, radius: float, parting: float) -> tuple[Vector, Vector]:
    """Velocity and spin after a contact that needs a speed of at least `parting` along its normal.

    Impulses are per unit of mass: against a static collider, the mass cancels.
    """
    outward = _dot(v, normal)
    push = max(parting - outward, 0.0)
    slip = _add(_add(v, normal, -outward), _cross(normal, w), radius)  # of the touching point
    grip = _limit(_scale(slip, -INERTIA / (1 + INERTIA)), FRICTION * push)
    return _add(_add(v, normal, push), grip, 1.0), _add(w, _cross(grip, normal), 1 / (INERTIA * radius))


@kernel
def _nearest_surface(rotation: Array, point: Vector) -> tuple[Vector, float]:
    """The cube's outward normal at its face, edge or corner nearest to `point`, and the signed distance."""
    axis, w = _vector(rotation), rotation[W]
    x, y, z = _rotate(axis, -w, point)  # in the cube's own axes
    # From inside, the way out is through the nearest face: shrink the cube until the point is outside.
    half = min(HALF_SIDE, max(abs(x), abs(y), abs(z)) - 1e-9)
    away = (_beyond(x, half), _beyond(y, half), _beyond(z, half))
    length = math.sqrt(_dot(away, away))
    return _rotate(axis, w, _scale(away, 1 / length)), length - (HALF_SIDE - half)


@kernel
def _beyond(value: float, bound: float) -> float:
    return value - min(max(value, -bound), bound)


@kernel
def _rotate(axis: Vector, w: float, v: Vector) -> Vector:
    """`v` turned by the quaternion (*axis, w). Negating `w` turns it back."""
    twist = _scale(_cross(axis, v), 2.0)
    return _add(_add(v, twist, w), _cross(axis, twist), 1.0)


@kernel
def _limit(v: Vector, longest: float) -> Vector:
    length = math.sqrt(_dot(v, v))
    return _scale(v, longest / length) if length > longest else v


@kernel
def _vector(row: Array) -> Vector:
    return row[X], row[Y], row[Z]


@kernel
def _add(a: Vector, b: Vector, times: float) -> Vector:
    """a + b * times"""
    return a[0] + b[0] * times, a[1] + b[1] * times, a[2] + b[2] * times


@kernel
def _scale(v: Vector, times: float) -> Vector:
    return v[0] * times, v[1] * times, v[2] * times


@kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
