"""Pictures of a MuJoCo robot. Its own renderer needs OpenGL, which a server seldom has."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from marl_rllib.envs.pictures.canvas import BLUE, FAINT, RED, Canvas, tint

_PLANE, _CAPSULE, _CYLINDER = 0, 3, 5  # MuJoCo's numbers for these shapes


def draw_robot(model: Any, data: Any) -> Image.Image:
    """From the side and above, following the robot. Shapes with no axis are drawn as balls."""
    canvas = Canvas()
    shapes = np.flatnonzero((model.geom_type != _PLANE) & (model.geom_rgba[:, 3] > 0))
    moving = shapes[model.geom_bodyid[shapes] > 0]
    flat = np.ptp(data.geom_xpos[moving, 2]) < 0.02  # a swimmer or an arm is best seen from above
    tilt = math.radians(70 if flat else 20)
    right, up = np.array([1.0, 0, 0]), np.array([0, math.sin(tilt), math.cos(tilt)])
    centre = data.geom_xpos[moving].mean(0) * [1, 1, 0]
    width = np.ptp(data.geom_xpos[moving], axis=0).max() + 2 * model.geom_rbound[moving].max()
    reach = 2.0 ** math.ceil(math.log2(1.3 * width))  # metres across; it changes in steps

    def at(point: NDArray[Any]) -> tuple[float, float]:
        offset = (point - centre) / reach
        return 0.5 + float(offset @ right), (0.5 if flat else 0.72) - float(offset @ up)

    gap = 2.0 ** round(math.log2(reach / 6))  # between the floor's lines
    corner = np.round(centre / gap) * gap
    for along, across in ((right, np.array([0, 1.0, 0])), (np.array([0, 1.0, 0]), right)):
        for line in range(-6, 7):
            middle = corner + across * gap * line
            canvas.line([at(middle - along * 6 * gap), at(middle + along * 6 * gap)], FAINT, 0.003)
    for shape in shapes[np.argsort(-data.geom_xpos[shapes, 1], kind="stable")]:
        place, (radius, half, _) = data.geom_xpos[shape], model.geom_size[shape]
        body = model.geom_bodyid[shape]
        colour = tint(BLUE, 0.55 + 0.45 * (body % 2)) if body else tint(RED, 0.5)
        long = model.geom_type[shape] in (_CAPSULE, _CYLINDER)
        axis = data.geom_xmat[shape, 2::3] * half * long
        ends = [at(place - axis), at(place + axis)]
        canvas.line(ends, colour, 2 * radius / reach)
        for end in ends:
            canvas.disc(end, radius / reach, colour)
    return canvas.finish(f"{data.time:.2f} s")
