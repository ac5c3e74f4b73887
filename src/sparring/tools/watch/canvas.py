"""Drawing in a game's own coordinates."""

from collections.abc import Iterable, Sequence

from PIL import Image, ImageDraw

from sparring.steps import Array

Colour = tuple[int, int, int]
Point = Sequence[float] | Array

NIGHT, FLOOR, WALL, CHALK = (22, 27, 36), (44, 52, 66), (96, 108, 128), (232, 236, 242)
BLUE, RED, GREEN, GOLD = (74, 163, 255), (245, 101, 88), (88, 204, 134), (250, 196, 72)

_FINE = 3  # Pillow does not smooth edges, so shapes are drawn this many times larger and then reduced.


def shade(colour: Colour, light: float) -> Colour:
    red, green, blue = (min(round(channel * light), 255) for channel in colour)
    return red, green, blue


class Canvas:
    """A picture that shows `span` units across, around `centre`, with y pointing up."""

    def __init__(self, size: tuple[int, int], span: float, centre: Point = (0, 0)) -> None:
        self._image = Image.new("RGB", (size[0] * _FINE, size[1] * _FINE), NIGHT)
        self._draw = ImageDraw.Draw(self._image)
        self._scale, self._centre = self._image.width / span, centre

    def polygon(self, points: Iterable[Point], colour: Colour) -> None:
        self._draw.polygon(list(map(self._pixel, points)), colour)

    def box(self, centre: Point, half_width: float, half_height: float, colour: Colour) -> None:
        self._draw.rectangle(self._corners(centre, half_width, half_height), colour)

    def disc(self, centre: Point, radius: float, colour: Colour, *, flattened: float = 1) -> None:
        self._draw.ellipse(self._corners(centre, radius, radius * flattened), colour)

    def ring(self, centre: Point, radius: float, width: float, colour: Colour) -> None:
        self._draw.ellipse(self._corners(centre, radius, radius), outline=colour, width=self._pixels(width))

    def line(self, start: Point, end: Point, width: float, colour: Colour) -> None:
        self._draw.line([self._pixel(start), self._pixel(end)], colour, self._pixels(width))

    def picture(self) -> Image.Image:
        return self._image.reduce(_FINE)

    def _corners(self, centre: Point, half_width: float, half_height: float) -> list[tuple[float, float]]:
        x, y = centre
        return [
            self._pixel((x - half_width, y + half_height)),
            self._pixel((x + half_width, y - half_height)),
        ]

    def _pixel(self, point: Point) -> tuple[float, float]:
        right, up = (float(point[axis] - self._centre[axis]) * self._scale for axis in range(2))
        return self._image.width / 2 + right, self._image.height / 2 - up

    def _pixels(self, length: float) -> int:
        return max(round(length * self._scale), 1)
