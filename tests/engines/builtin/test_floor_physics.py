import numpy as np
import pytest

from sparring.engines.builtin.hallway import (
    BODY_SIZE,
    HEADING,
    SPEED_X,
    SPEED_Z,
    X,
    Z,
    cast,
    overlaps,
    slide,
)

BOX = np.array([0.5, -1.0, 2.0, 0.5])


def distance_to_box(points):
    return np.linalg.norm(np.maximum(np.abs(points - BOX[:2]) - BOX[2:], 0), axis=-1)


def body_at(x, z, heading):
    body = np.zeros(BODY_SIZE)
    body[[X, Z, HEADING]] = x, z, heading
    return body


def test_a_cast_stops_where_a_disc_moved_in_small_steps_first_touches():
    rng, travelled, hits = np.random.default_rng(0), np.arange(0, 12, 0.002), 0
    angles = [*rng.uniform(0, 2 * np.pi, 400), *[0.0] * 40]
    for angle in angles:
        start, direction = rng.uniform(-4, 4, 2), np.array([np.sin(angle), np.cos(angle)])
        touching = distance_to_box(start + travelled[:, None] * direction) <= 0.5
        expected = travelled[touching.argmax()] if touching.any() else np.inf
        hits += touching.any()
        if not touching[0]:
            assert cast(*start, *direction, 0.5, BOX) == pytest.approx(expected, abs=0.003)
    assert 100 < hits < len(angles) - 100


def test_a_body_overlaps_a_box_when_some_point_of_it_lies_inside():
    rng, side = np.random.default_rng(0), np.linspace(-0.5, 0.5, 41)
    square = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    for x, z, heading in rng.uniform([-3, -3, 0], [4, 1, 7], (500, 3)):
        sin, cos = np.sin(heading), np.cos(heading)
        nearest = distance_to_box(square @ [[cos, -sin], [sin, cos]] + (x, z)).min()
        if not 0 < nearest < 0.02:
            assert overlaps(body_at(x, z, heading), BOX) == (nearest == 0)


def test_a_pushed_body_reaches_the_speed_at_which_drag_and_friction_cancel_the_push():
    body = body_at(0, 100, 0)
    for _ in range(300):
        body[SPEED_Z] += 1.5
        slide(body, BOX[None], 20.0, 2.0)

    assert body[SPEED_Z] == pytest.approx((1.5 - 1.2 * 20 * 0.02) * 0.96 / 0.04, rel=1e-4)


@pytest.mark.parametrize("heading", [0.0, 0.2, -0.4])
def test_a_body_driven_into_a_thin_box_at_full_speed_ends_flush_against_it(heading):
    body = body_at(0.5 - 2 * np.tan(heading), -4, heading)
    body[[SPEED_X, SPEED_Z]] = 24 * np.sin(heading), 24 * np.cos(heading)
    for _ in range(40):
        body[SPEED_Z] += 1.5
        slide(body, np.array([[0.5, -1.0, 8.0, 0.5]]), 20.0, 2.0)

    assert body[Z] == pytest.approx(-2, abs=0.02)
    assert np.sin(2 * body[HEADING]) == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("offset", [0.0, 1e-4, 0.05])
def test_a_body_is_stopped_by_the_end_of_a_box_exactly_as_wide_as_itself(offset):
    body = body_at(-4, -1 + offset, 0)
    for _ in range(25):
        body[SPEED_X] += 1.5
        slide(body, BOX[None], 20.0, 2.0)

    assert body[X] == pytest.approx(-2, abs=0.05)
