"""A tournament's results: its JSON, its tables and its heat map."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_rllib.play.scores import with_interval
from marl_rllib.play.tournament import Games
from marl_rllib.report import figures
from marl_rllib.report.methods import Summary, by_method
from marl_rllib.report.ratings import ratings, wilson
from marl_rllib.report.stats import Estimate
from marl_rllib.report.style import Picture, styled
from marl_rllib.report.tables import Cell, Table

FORMAT = 1
FILES = (
    "tournament.json",
    "tournament.md",
    "matrix.csv",
    "players.csv",
    "methods.csv",
    "matrix.png",
    "matrix.pdf",
)
BY_METHOD = "By method, and by whom it played with. These intervals are over its seeds."
Matrix = list[list[Estimate]]


@dataclass(frozen=True)
class Results:
    names: Sequence[str]
    matrices: dict[str, Matrix]  # the first is the one shown
    by_player: dict[str, list[Estimate]]
    by_method: Summary
    opposed: bool

    @classmethod
    def of(cls, names: Sequence[str], games: Games, methods: Sequence[str] = ()) -> "Results":
        """Every cell pools the pair's two seatings. By default, each player is its own method."""
        players = range(len(names))

        def matrix(cell: Callable[[int, int], Estimate]) -> Matrix:
            return [[cell(row, column) for column in players] for row in players]

        def pooled(values: Callable[[int, int], Tensor], row: int) -> Tensor:
            return torch.stack([values(row, other) for other in players if other != row])

        if not games.opposed:
            sizes = torch.tensor([float(len(seat)) for seat in games.seats])

            def together(row: int, column: int) -> Tensor:
                both = games.returns[row, column] + games.returns[column, row]
                return both @ sizes / (2 * sizes.sum())

            returns = matrix(lambda *pair: _mean(together(*pair)))
            by_player = {
                "self_play": [returns[row][row] for row in players],
                "cross_play": [_mean(pooled(together, row).mean(0)) for row in players],
            }
            summary = by_method(methods or names, games, lambda *it: float(together(*it).mean()))
            return cls(names, {"return": returns}, by_player, summary, opposed=False)

        def results(row: int, column: int) -> Tensor:
            return torch.cat([games.results[row, column], 1 - games.results[column, row]])

        def own_returns(row: int, column: int) -> Tensor:
            return (games.returns[row, column][:, 0] + games.returns[column, row][:, 1]) / 2

        def share(of: float) -> Matrix:
            return matrix(lambda *pair: _rate(results(*pair) == of))

        matrices = {"score": matrix(lambda *pair: _rate(results(*pair)))}
        matrices |= {"win_rate": share(1), "draw_rate": share(0.5)}
        matrices["return"] = matrix(lambda *pair: _mean(own_returns(*pair)))
        counts = [
            [
                [int((games.results[row, other] == it).sum()) for it in (1, 0.5, 0)]
                for other in players
            ]
            for row in players
        ]
        by_player = {
            "rating": ratings(np.array(counts, float)),
            "score": [_rate(pooled(results, row)) for row in players],
        }
        summary = by_method(methods or names, games, lambda *it: float(results(*it).mean()))
        return cls(names, matrices, by_player, summary, opposed=True)

    @property
    def caption(self) -> str:
        if self.opposed:
            return "The row's wins against the column, in both seats. A draw counts as half a win."
        return "Return per agent when the row and the column each play part of the agents."

    def matrix_table(self) -> Table:
        numbers = [f"({number})" for number in range(1, len(self.names) + 1)]
        cells = zip(numbers, self.names, next(iter(self.matrices.values())), strict=True)
        rows: list[list[Cell]] = [[f"{number} {name}", *row] for number, name, row in cells]
        return Table(["player", *numbers], rows, numbers)

    def players_table(self) -> Table:
        rows: list[Any] = list(zip(self.names, *self.by_player.values(), strict=True))
        rows.sort(key=lambda row: -row[1 if self.opposed else 2].value)
        return Table(["player", *self.by_player], rows, list(self.by_player))

    def methods_table(self) -> Table:
        kinds = list(next(iter(self.by_method.values())))
        rows: list[Any] = [[name, *each.values()] for name, each in self.by_method.items()]
        return Table(["method", *kinds], rows, kinds)

    @property
    def says_more_by_method(self) -> bool:
        return len(self.by_method) < len(self.names) or any(
            it["held_out"] for it in self.by_method.values()
        )

    def to_json(self) -> dict[str, Any]:
        def entry(estimate: Estimate) -> dict[str, Any]:
            value, *interval = estimate
            return {"mean": value, "interval": None if None in interval else interval}

        return {
            "players": list(self.names),
            "opposed": self.opposed,
            "matrices": {
                name: [list(map(entry, row)) for row in matrix]
                for name, matrix in self.matrices.items()
            },
            "by_player": {name: list(map(entry, each)) for name, each in self.by_player.items()},
            "by_method": {
                name: {kind: it and entry(it) for kind, it in each.items()}
                for name, each in self.by_method.items()
            },
        }

    def files(self, content: dict[str, Any]) -> dict[str, bytes]:
        values = [[cell.value for cell in row] for row in next(iter(self.matrices.values()))]
        with styled():
            figure = figures.tournament(self.names, np.array(values), self.opposed)
            picture = Picture.of(figure, "matrix", self.caption)
        matrix, players = self.matrix_table(), self.players_table()
        page = f"{self.caption} Intervals are at 95%.\n\n{matrix.markdown()}\n{players.markdown()}"
        if self.says_more_by_method:
            page += f"\n{BY_METHOD}\n\n{self.methods_table().markdown()}"
        texts = (
            json.dumps({"format": FORMAT, **content}, indent=1),
            page,
            matrix.csv(),
            players.csv(),
            self.methods_table().csv(),
        )
        return dict(zip(FILES, [*map(str.encode, texts), picture.png, picture.pdf], strict=True))


def _mean(values: Tensor) -> Estimate:
    stats = with_interval(values)
    return Estimate(stats["mean"], *stats["interval"] or ())


def _rate(results: Tensor) -> Estimate:
    return wilson(float(results.sum()), results.numel())
