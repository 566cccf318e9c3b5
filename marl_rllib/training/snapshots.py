"""A mirror's past policies, and the one, if any, that plays the next collection."""

import random
from collections import deque
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from marl_rllib.planning.plan import Plan
from marl_rllib.planning.team_settings import Snapshots
from marl_rllib.seeds import derive

State = dict[str, Tensor]
DECAY = 0.99  # of a snapshot's record with each game, since the learner keeps changing


def priorities(win_rates: Sequence[float], weighting: str) -> list[float]:
    """Of prioritised fictitious self-play (Vinyals et al., 2019), from the learner's win rates."""
    weights = [(1 - p) * (p if weighting == "even" else 1 - p) for p in win_rates]
    total = sum(weights)
    return [each / total if total > 0 else 1 / len(weights) for each in weights]


class Pool:
    def __init__(self, settings: Snapshots, plan: Plan, team: str, first: State) -> None:
        self._settings = settings
        self._every = settings.every or max(plan.steps // 20, 1)
        self._random = random.Random(derive(plan.seed, "snapshots", team))
        self.snapshots: deque[State] = deque([copied(first)], settings.keep)
        self._records = deque([(0.0, 0.0)], settings.keep)  # the learner's wins, and games
        self.playing: State | None = None
        self._drawn: int | None = None

    @property
    def win_rates(self) -> list[float]:
        """The learner's, against each snapshot. One drawn game is counted in, as a start."""
        return [(wins + 0.5) / (games + 1) for wins, games in self._records]

    def note(self, results: Sequence[float]) -> None:
        for result in results:
            if self._drawn is not None:
                wins, games = self._records[self._drawn]
                self._records[self._drawn] = DECAY * wins + result, DECAY * games + 1

    def move_on(self, span: range, current: State) -> None:
        if span.start // self._every < span.stop // self._every:
            self.snapshots.append(copied(current))
            self._records.append((0.0, 0.0))
        self.playing = self._drawn = None
        if self._random.random() < self._settings.probability:
            self._drawn = self._draw()
            # It explores as much as the current policy; its own old ε may be 1.
            exploration = {key: it for key, it in current.items() if key.endswith(".exploration")}
            self.playing = self.snapshots[self._drawn] | exploration

    def _draw(self) -> int:
        indices, weighting = range(len(self.snapshots)), self._settings.weighting
        if weighting == "uniform":
            return self._random.choice(indices)
        return self._random.choices(indices, priorities(self.win_rates, weighting))[0]

    def get_state(self) -> dict[str, Any]:
        return {
            "snapshots": [*self.snapshots],
            "records": [*self._records],
            "playing": self.playing,
            "drawn": self._drawn,
            "random": self._random.getstate(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.snapshots = deque(state["snapshots"], self._settings.keep)
        records = state.get("records", [(0.0, 0.0)] * len(self.snapshots))
        self._records = deque(records, self._settings.keep)
        self.playing = state["playing"]
        self._drawn = state.get("drawn") if len(records) == len(self._records) else None
        self._random.setstate(state["random"])


def copied(state: State) -> State:
    return {key: tensor.clone() for key, tensor in state.items()}
