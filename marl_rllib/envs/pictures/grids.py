"""Pictures of level-based foraging and of the warehouse."""

from torch import Tensor

from marl_rllib.envs.batched.foraging import LOAD, Foraging
from marl_rllib.envs.batched.warehouse import HEADINGS, REQUESTED, Warehouse
from marl_rllib.envs.pictures.canvas import (
    AMBER,
    BLUE,
    FAINT,
    GREEN,
    GREY,
    INK,
    PAPER,
    RED,
    Canvas,
    Colour,
    Painter,
    tint,
)


class _Grid:
    """Draws its lines at once."""

    def __init__(self, canvas: Canvas, height: int, width: int) -> None:
        self._canvas, self._width, self.side = canvas, width, 0.88 / max(height, width)
        self._left, self._top = 0.5 - self.side * width / 2, 0.48 - self.side * height / 2
        right, bottom = self._left + self.side * width, self._top + self.side * height
        for y in (self._top + self.side * row for row in range(height + 1)):
            canvas.line([(self._left, y), (right, y)], FAINT, 0.003)
        for x in (self._left + self.side * column for column in range(width + 1)):
            canvas.line([(x, self._top), (x, bottom)], FAINT, 0.003)

    def at(self, cell: int, down: float = 0, across: float = 0) -> tuple[float, float]:
        row, column = divmod(cell, self._width)
        return (
            self._left + self.side * (column + 0.5 + across),
            self._top + self.side * (row + 0.5 + down),
        )

    def square(self, cell: int, colour: Colour, half: float = 0.42) -> None:
        self._canvas.box(self.at(cell, -half, -half), self.at(cell, half, half), colour)


class Field(Painter):
    """Agents are blue discs, with a rim while they load, and food is green. Both show levels."""

    env: Foraging
    fps = 4

    def paint(self, canvas: Canvas, action: Tensor | None) -> str:
        env, grid = self.env, _Grid(canvas, self.env.size, self.env.size)
        for cell, level in zip(env.food_cell[0].tolist(), env.food_level[0].tolist(), strict=True):
            if level:
                grid.square(cell, GREEN, 0.36)
                canvas.text(grid.at(cell), str(level), PAPER, 0.55 * grid.side)
        for agent, cell in enumerate(env.cell[0].tolist()):
            if action is not None and action[agent] == LOAD:
                canvas.disc(grid.at(cell), 0.48 * grid.side, AMBER)
            canvas.disc(grid.at(cell), 0.38 * grid.side, BLUE)
            canvas.text(grid.at(cell), str(int(env.level[0, agent])), PAPER, 0.55 * grid.side)
        return f"{1 - env.food_level[0].sum() / env.spawned[0, 0]:.0%} loaded"


class Shelves(Painter):
    """Requested shelves are green and goals dark. A robot is blue, or red while it carries one."""

    env: Warehouse

    def paint(self, canvas: Canvas, action: Tensor | None) -> str:
        env, grid = self.env, _Grid(canvas, self.env.height, self.env.width)
        for goal in env.goals:
            grid.square(goal, INK, 0.5)
        for cell, shelf in enumerate(env.shelf[0].tolist()):
            if shelf:
                grid.square(cell, GREEN if shelf == REQUESTED else tint(GREY, 0.45))
        robots = (each[0].tolist() for each in (env.cell, env.heading, env.loaded))
        for cell, heading, loaded in zip(*robots, strict=True):
            canvas.disc(grid.at(cell), 0.33 * grid.side, RED if loaded else BLUE)
            nose = grid.at(cell, *(0.33 * each for each in HEADINGS[heading]))
            canvas.line([grid.at(cell), nose], PAPER, 0.12 * grid.side)
        return ""
