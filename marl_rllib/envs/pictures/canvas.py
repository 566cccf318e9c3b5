"""Anti-aliased shapes and text, for the built-in environments' pictures."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

SIDE = 360  # pixels
_FINE = 3  # shapes are drawn this many times larger, and then averaged down
Point = Sequence[float]
Colour = tuple[int, int, int]
PAPER, FAINT, GREY, INK = (250, 250, 248), (226, 228, 230), (134, 140, 148), (44, 50, 58)
# Okabe and Ito's, which stay apart for colour-blind eyes.
BLUE, RED, GREEN, AMBER = (0, 114, 178), (213, 94, 0), (0, 158, 115), (230, 159, 0)


def tint(colour: Colour, strength: float) -> Colour:
    """From the paper's colour at 0 to `colour` at 1."""
    red, green, blue = (round(p + (c - p) * strength) for c, p in zip(colour, PAPER, strict=True))
    return red, green, blue


class Canvas:
    """A square from (0, 0) at the top left to (1, 1). Lengths are shares of its side too."""

    _scale = SIDE * _FINE

    def __init__(self) -> None:
        self._image = Image.new("RGB", (self._scale, self._scale), PAPER)
        self._draw = ImageDraw.Draw(self._image)

    def _pixels(self, *points: Point) -> list[int]:
        return [round(value * self._scale) for point in points for value in point]

    def disc(
        self, at: Point, radius: float, fill: Colour | None, rim: Colour | None = None
    ) -> None:
        box = self._pixels([each - radius for each in at], [each + radius for each in at])
        self._draw.ellipse(box, fill, rim, width=round(0.005 * self._scale))

    def box(self, start: Point, end: Point, fill: Colour | None, rim: Colour | None = None) -> None:
        self._draw.rectangle(self._pixels(start, end), fill, rim, width=round(0.01 * self._scale))

    def line(self, points: Sequence[Point], colour: Colour, width: float = 0.005) -> None:
        self._draw.line(self._pixels(*points), colour, round(width * self._scale), "curve")

    def text(
        self, at: Point, text: str, colour: Colour = INK, size: float = 0.04, anchor: str = "mm"
    ) -> None:
        """`anchor` is Pillow's: l, m or r, and then m for the middle of the line."""
        x, y = self._pixels(at)
        self._draw.text((x, y), text, colour, _font(max(1, round(size * self._scale))), anchor)

    def paste(self, image: Image.Image, start: Point, end: Point) -> None:
        """Stretches `image` over a box, with sharp cells."""
        left, top, right, bottom = self._pixels(start, end)
        size = max(1, right - left), max(1, bottom - top)
        self._image.paste(image.resize(size, Image.Resampling.NEAREST), (left, top))

    def finish(self, time: str, caption: str = "") -> Image.Image:
        self.text((0.03, 0.96), time, GREY, anchor="lm")
        self.text((0.97, 0.96), caption, anchor="rm")
        return self._image.reduce(_FINE)


@cache
def _font(pixels: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(pixels)


class Painter(ABC):
    """Draws the first copy of a built-in environment, step after step."""

    fps = 10

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def paint(self, canvas: Canvas, action: Tensor | None) -> str:
        """Returns a caption. `action` [N, ...] led here, and is None at an episode's start."""

    def __call__(self, action: Tensor | None) -> Image.Image:
        canvas = Canvas()
        caption = self.paint(canvas, action)
        return canvas.finish(f"step {int(self.env.time[0])}", caption)
