"""An upright unit cube that slides and spins on a floor, among fixed boxes that are parallel to the axes.

A body is a row of the first group of columns below, a box a row of the second. Seen from above, x is to
the right and z is ahead; a heading is in radians, clockwise from +z. Impulses are per unit of mass.
"""

import math

from numba import njit

from sparring.envs.builtin.scene import TICK
from sparring.steps import Array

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


@njit(cache=True)
def slide(body: Array, boxes: Array, gravity: float, drag: float) -> None:
    """Advance one body by a tick, in place."""
    kept = 1 - drag * TICK
    body[SPEED_X] *= kept
    body[SPEED_Z] *= kept
    body[SINKING] = (body[SINKING] + gravity * TICK) * kept
    _rub_floor(body)
    for box in range(len(boxes)):
        travel = math.hypot(body[SPEED_X], body[SPEED_Z]) * TICK
        if _outside(boxes[box], body[X], body[Z])[0] < REACH + travel:
            for _ in range(SOLVER_PASSES):
                _collide(body, boxes[box])
    body[SPIN] = min(max(body[SPIN], -MAX_SPIN), MAX_SPIN)
    body[X] += body[SPEED_X] * TICK
    body[Z] += body[SPEED_Z] * TICK
    body[HEADING] += body[SPIN] * TICK
    body[HEIGHT] -= body[SINKING] * TICK


@njit(cache=True)
def overlaps(body: Array, box: Array) -> bool:
    """Whether a body and a box meet, seen from above: no axis of either one separates them."""
    x, z = box[X] - body[X], box[Z] - body[Z]
    if abs(x) > box[HALF_X] + REACH or abs(z) > box[HALF_Z] + REACH:
        return False
    sin, cos = abs(math.sin(body[HEADING])), abs(math.cos(body[HEADING]))
    right, ahead = _turned(x, z, -body[HEADING])
    return (
        max(abs(x) - box[HALF_X], abs(z) - box[HALF_Z]) <= HALF_SIDE * (sin + cos)
        and abs(right) <= HALF_SIDE + box[HALF_X] * cos + box[HALF_Z] * sin
        and abs(ahead) <= HALF_SIDE + box[HALF_X] * sin + box[HALF_Z] * cos
    )


@njit(cache=True)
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


@njit(cache=True)
def _crossing(start: float, direction: float, half: float) -> tuple[float, float]:
    """When a moving coordinate enters and leaves [-half, half]."""
    if direction == 0:
        return (-math.inf, math.inf) if abs(start) < half else (math.inf, math.inf)
    middle, span = -start / direction, half / abs(direction)
    return middle - span, middle + span


@njit(cache=True)
def _rub_floor(body: Array) -> None:
    """Stop the fall at the floor; friction is in proportion to the push that this takes."""
    push = max(body[SINKING] - body[HEIGHT] / TICK, 0.0)
    body[SINKING] -= push
    motion = math.sqrt(body[SPEED_X] ** 2 + body[SPEED_Z] ** 2 + INERTIA * body[SPIN] ** 2)
    kept = 1 - FLOOR_FRICTION * push / motion if motion > FLOOR_FRICTION * push else 0.0
    for column in (SPEED_X, SPEED_Z, SPIN):
        body[column] *= kept


@njit(cache=True)
def _collide(body: Array, box: Array) -> None:
    """Stop each corner, of the body or of the box, that would end this tick inside the other."""
    for side_x, side_z in CORNERS:
        arm_x, arm_z = _turned(side_x * HALF_SIDE, side_z * HALF_SIDE, body[HEADING])
        vx, vz = _point_velocity(body, arm_x, arm_z)
        x, z = body[X] + arm_x, body[Z] + arm_z
        if _outside(box, x + vx * TICK, z + vz * TICK)[0] < 0:
            gap, normal_x, normal_z = _outside(box, x, z)
            _contact(body, arm_x, arm_z, normal_x, normal_z, gap)

        arm_x, arm_z = box[X] + side_x * box[HALF_X] - body[X], box[Z] + side_z * box[HALF_Z] - body[Z]
        vx, vz = _point_velocity(body, arm_x, arm_z)
        if _outside_body(body, arm_x - vx * TICK, arm_z - vz * TICK)[0] < 0:
            gap, normal_x, normal_z = _outside_body(body, arm_x, arm_z)
            _contact(body, arm_x, arm_z, -normal_x, -normal_z, gap)


@njit(cache=True)
def _contact(body: Array, arm_x: float, arm_z: float, normal_x: float, normal_z: float, gap: float) -> None:
    """Let the body's point at `arm` close the gap and no more. An overlap is undone without any speed."""
    body[X] -= min(gap, 0.0) * normal_x
    body[Z] -= min(gap, 0.0) * normal_z
    push = _push(body, arm_x, arm_z, normal_x, normal_z, -max(gap, 0.0) / TICK, 0.0, math.inf)
    _push(body, arm_x, arm_z, normal_z, -normal_x, 0.0, -FRICTION * push, FRICTION * push)


@njit(cache=True)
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


@njit(cache=True)
def _point_velocity(body: Array, arm_x: float, arm_z: float) -> tuple[float, float]:
    return body[SPEED_X] + body[SPIN] * arm_z, body[SPEED_Z] - body[SPIN] * arm_x


@njit(cache=True)
def _outside(box: Array, x: float, z: float) -> tuple[float, float, float]:
    return _furthest_face(x - box[X], z - box[Z], box[HALF_X], box[HALF_Z])


@njit(cache=True)
def _outside_body(body: Array, arm_x: float, arm_z: float) -> tuple[float, float, float]:
    right, ahead = _turned(arm_x, arm_z, -body[HEADING])
    gap, right, ahead = _furthest_face(right, ahead, HALF_SIDE, HALF_SIDE)
    normal_x, normal_z = _turned(right, ahead, body[HEADING])
    return gap, normal_x, normal_z


@njit(cache=True)
def _furthest_face(x: float, z: float, half_x: float, half_z: float) -> tuple[float, float, float]:
    """How far a point is outside a centred rectangle (negative inside), and the normal of that face."""
    if abs(x) - half_x > abs(z) - half_z:
        return abs(x) - half_x, math.copysign(1.0, x), 0.0
    return abs(z) - half_z, 0.0, math.copysign(1.0, z)


@njit(cache=True)
def _turned(x: float, z: float, clockwise: float) -> tuple[float, float]:
    sin, cos = math.sin(clockwise), math.cos(clockwise)
    return x * cos + z * sin, z * cos - x * sin
