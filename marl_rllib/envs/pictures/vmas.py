"""Pictures of a VMAS world. Its own renderer needs a display and OpenGL."""

import math
from typing import Any

from PIL import Image

from marl_rllib.envs.pictures.canvas import INK, Canvas, Colour, tint


def draw_world(env: Any) -> Image.Image:
    """The first copy's bodies, without sensors or a scenario's own decorations."""
    world, canvas = env.world, Canvas()
    balls = [body for body in world.landmarks if hasattr(body.shape, "radius") and not body.movable]
    shown = [body for body in (*world.agents, *balls) if body.is_rendering[0]]
    reach = max(float(body.state.pos[0].abs().max()) for body in shown)
    bound = max(world.x_semidim or 0, world.y_semidim or 0)
    view = (bound or max(1, math.ceil(reach * 2 - 0.2) / 2)) + 0.25
    unit = 0.5 / view
    for body in (*world.landmarks, *world.agents):
        if not body.is_rendering[0]:
            continue
        x, y = body.state.pos[0].tolist()
        shape, turn = body.shape, complex(math.cos(a := float(body.state.rot[0])), -math.sin(a))
        centre, colour = complex(0.5 + x * unit, 0.5 - y * unit), _colour(body.color)
        if hasattr(shape, "radius"):
            rim = INK if body in world.agents else None
            canvas.disc((centre.real, centre.imag), shape.radius * unit, colour, rim)
        else:  # a box or a line, both drawn as a stroke
            half = turn * shape.length * unit / 2
            width = shape.width * unit if type(shape).__name__ == "Box" else 0.008
            ends = [(end.real, end.imag) for end in (centre - half, centre + half)]
            canvas.line(ends, colour, width)
    return canvas.finish(f"step {int(env.steps[0])}")


def _colour(colour: Any) -> Colour:
    """From three shares, or from a tensor that has them for each copy."""
    shares = colour[0] if getattr(colour, "ndim", 1) > 1 else colour
    red, green, blue = (round(255 * min(max(float(share), 0), 1)) for share in shares[:3])
    return tint((red, green, blue), 0.85)
