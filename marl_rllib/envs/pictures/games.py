"""Pictures of the matrix games, the Ising model and Gaussian squeeze."""

from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from marl_rllib.envs.batched.games import StageGame
from marl_rllib.envs.batched.ising import Ising
from marl_rllib.envs.batched.squeeze import GaussianSqueeze
from marl_rllib.envs.pictures.canvas import (
    AMBER,
    BLUE,
    FAINT,
    GREY,
    INK,
    PAPER,
    RED,
    Canvas,
    Painter,
    tint,
)

_MOST_LABELS = 12  # along a side of a payoff table


class Payoffs(Painter):
    """The table just played: a row for each action of the first agent, and a column for the second.

    With more agents, it is the slice that the others' actions pick.
    """

    env: StageGame
    fps = 1

    def paint(self, canvas: Canvas, action: Tensor | None) -> str:
        played = int(self.env.stage[0]) if action is None else self._stage
        self._stage: int = int(self.env.stage[0])
        chosen = [0] * self.env.spec.size if action is None else action.tolist()
        whole = self.env.tables[played]
        table = whole[:, None] if whole.ndim == 1 else whole[:, :, *chosen[2:]]
        rows, columns = table.shape
        side = 0.7 / max(rows, columns)
        left, top = 0.54 - side * columns / 2, 0.53 - side * rows / 2

        def corner(row: float, column: float) -> tuple[float, float]:
            return left + column * side, top + row * side

        most = float(self.env.tables.abs().max()) or 1
        shades = [
            [tint(BLUE if value >= 0 else RED, 0.05 + 0.5 * abs(value) / most) for value in row]
            for row in table.tolist()
        ]
        canvas.paste(
            Image.fromarray(np.array(shades, np.uint8)), corner(0, 0), corner(rows, columns)
        )
        if max(rows, columns) <= _MOST_LABELS:
            for row, column in np.ndindex(rows, columns):
                canvas.box(corner(row, column), corner(row + 1, column + 1), None, PAPER)
                text = f"{table[row, column]:.3g}"
                size = min(0.07, 1.3 * side / max(len(text), 3))
                canvas.text(corner(row + 0.5, column + 0.5), text, size=size)
            for row in range(rows):
                canvas.text((left - 0.03, corner(row + 0.5, 0)[1]), str(row), GREY)
            for column in range(columns * (whole.ndim > 1)):
                canvas.text((corner(0, column + 0.5)[0], top - 0.03), str(column), GREY)
        title = "agent_0 down, agent_1 across" if whole.ndim > 1 else "agent_0 down"
        stage = f"Stage {('1', '2A', '2B')[played]}: " if len(self.env.tables) > 1 else ""
        canvas.text((0.5, 0.06), stage + title)
        if action is None:
            return ""
        row, column = [*chosen, 0][:2]
        canvas.box(corner(row, column), corner(row + 1, column + 1), None, INK)
        return f"{tuple(chosen) if len(chosen) > 1 else row} pays {table[row, column]:g}"


class Spins(Painter):
    """Up is blue, and down is amber."""

    env: Ising

    def paint(self, canvas: Canvas, action: Tensor | None) -> str:
        up = (self.env.spin[0] > 0).view(self.env.shape).numpy()
        cells = np.where(up[..., None], tint(BLUE, 0.85), tint(AMBER, 0.6)).astype(np.uint8)
        half_height, half_width = (0.44 * side / max(up.shape) for side in up.shape)
        start, end = (0.5 - half_width, 0.48 - half_height), (0.5 + half_width, 0.48 + half_height)
        canvas.paste(Image.fromarray(cells), start, end)
        return f"order {self.env.info()['order'][0]:.2f}"


class Squeeze(Painter):
    """Above, where the sum falls on the payoff's curve. Below, how many agents pick each number."""

    env: GaussianSqueeze
    fps = 2

    def paint(self, canvas: Canvas, action: Tensor | None) -> str:
        env, left, width = self.env, 0.08, 0.84
        most = 9 * env.spec.size
        sums = np.linspace(0, most, 400)
        highest = max(self._payoff(sums).max(), 1e-30)

        def on_curve(total: float) -> tuple[float, float]:
            return left + width * total / most, 0.46 - 0.33 * self._payoff(total) / highest

        canvas.text((0.5, 0.06), "Payoff against the sum of the actions")
        canvas.line([(left, 0.46), (left + width, 0.46)], FAINT)
        canvas.line([on_curve(total) for total in sums], BLUE, 0.008)
        canvas.text((left, 0.5), "0", GREY, anchor="lm")
        canvas.text((left + width, 0.5), f"{most:,}", GREY, anchor="rm")
        canvas.text((0.5, 0.57), "Agents by action")
        canvas.line([(left, 0.85), (left + width, 0.85)], FAINT)
        for number in range(10):
            canvas.text((left + width * (number + 0.5) / 10, 0.885), str(number), GREY)
        if action is None:
            return ""
        counts = action.bincount().tolist()
        for number, count in enumerate(counts):
            if count:
                start = left + width * (number + 0.1) / 10, 0.85 - 0.23 * count / max(counts)
                canvas.box(start, (start[0] + width * 0.08, 0.85), tint(BLUE, 0.7))
        total = int(action.sum())
        canvas.line([(on_curve(total)[0], 0.46), on_curve(total)], tint(RED, 0.5))
        canvas.disc(on_curve(total), 0.02, RED, PAPER)
        return f"sum {total:,} pays {self._payoff(total):,.1f}"

    def _payoff(self, total: Any) -> Any:
        return total * np.exp(-np.square((total - self.env.mu) / self.env.sigma))
