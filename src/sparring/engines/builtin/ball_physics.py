"""A solid ball on a cube whose rotation is set directly, stepped as Unity's physics engine steps it.

The engine takes the cube for a static collider: wherever it is put, its surface has no velocity. So a
rising face pushes the ball out without throwing it, and a sinking face leaves it in the air.

Positions are relative to the cube's centre, in world axes, y up. Quaternions are (x, y, z, w).
Vectors are tuples, which compiled code keeps in registers.
"""

import math

from sparring.engines.builtin.scene import TICK
from sparring.ops.compiled import kernel
from sparring.steps import Array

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
