"""A tournament summed up by method, with intervals over each method's seeds."""

from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from marl_rllib.play.tournament import Games
from marl_rllib.report import stats
from marl_rllib.report.stats import Estimate

Summary = dict[str, dict[str, Estimate | None]]  # by method, and then by whom it played with


def by_method(methods: Sequence[str], games: Games, mean: Callable[[int, int], float]) -> Summary:
    """`methods` has each player's. Any later players in the `games` are held-out partners."""
    players = range(len(methods))
    held_out = sorted({column for _, column in games.returns if column not in players})
    companions: dict[str, Callable[[int], Sequence[int]]] = {
        "self_play": lambda row: [] if games.opposed else [row],
        "other_seeds": lambda row: [
            it for it in players if it != row and methods[it] == methods[row]
        ],
        "other_methods": lambda row: [it for it in players if methods[it] != methods[row]],
        "held_out": lambda row: held_out,
    }

    def estimate(method: str, others: Callable[[int], Sequence[int]]) -> Estimate | None:
        rows = [row for row in players if methods[row] == method and others(row)]
        means = [fmean(mean(row, column) for column in others(row)) for row in rows]
        return stats.mean([np.array(means)]) if means else None

    return {
        method: {kind: estimate(method, others) for kind, others in companions.items()}
        for method in methods
    }
