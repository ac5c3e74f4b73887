"""3DBall's cube and ball, seen from above one corner."""

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from sparring.engines.builtin.ball import Ball
from sparring.engines.builtin.ball_physics import HALF_SIDE
from sparring.steps import Array
from sparring.tools.watch.canvas import BLUE, GOLD, Canvas, shade

# From the world's axes to the picture's right, up and depth.
_VIEW = Rotation.from_euler("yx", [30, -34], degrees=True).as_matrix()
_LIGHT = 0.55, 1.0, 0.75  # of the faces that look along each axis
_CORNERS = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]])
# [6, 4, 3] the corners of each face of a cube of side 2, whose mean is the face's normal.
_FACES = np.array([np.insert(_CORNERS, axis, side, axis=1) for axis in range(3) for side in (-1, 1)])


def draw_ball(scene: Ball, agent: int) -> Image.Image:
    canvas = Canvas((200, 190), span=10.5, centre=(0, 0.6))
    turned = Rotation.from_quat(scene.rotation[agent])
    place, radius = scene.position[agent], scene.radius[agent]
    for face in _FACES:
        normal = turned.apply(face.mean(axis=0))
        if (_VIEW @ normal)[2] < 0:
            colour = shade(BLUE, np.abs(face.mean(axis=0)) @ _LIGHT)
            canvas.polygon(turned.apply(HALF_SIDE * face) @ _VIEW[:2].T, colour)
    local = turned.inv().apply(place)
    if local[1] > HALF_SIDE and np.abs(local[::2]).max() < HALF_SIDE - radius:
        shadow = turned.apply([local[0], HALF_SIDE, local[2]])
        canvas.disc(_VIEW[:2] @ shadow, radius, shade(BLUE, 0.7), flattened=0.55)
    if not _hidden(local, turned.inv().apply(-_VIEW[2])):
        centre = _VIEW[:2] @ place
        canvas.disc(centre, radius, shade(GOLD, 0.85))
        canvas.disc(centre + radius * np.array([-0.12, 0.15]), 0.75 * radius, GOLD)
    return canvas.picture()


def _hidden(place: Array, towards_viewer: Array) -> bool:
    """Whether the cube is in the way. Both vectors are in the cube's axes."""
    ray = place + np.linspace(0, 4 * HALF_SIDE, 20)[:, None] * towards_viewer
    return bool((np.abs(ray).max(axis=1) < HALF_SIDE).any())
