"""An upright unit cube that slides and spins on a floor, among fixed boxes that are parallel to the axes.

A body is a row of the first group of columns below, a box a row of the second. Seen from above, x is to
the right and z is ahead; a heading is in radians, clockwise from +z. Impulses are per unit of mass.
"""

import math

from sparring.engines.builtin.scene import TICK
from sparring.ops.compiled import kernel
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
SKIN = 0.001  # so that corners meet when the body lines up exactly with a box of its own width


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
