"""Whole updates as CUDA graphs."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from marl_rllib.algorithms.method import Method
from marl_rllib.compiling.captured import Captured
from marl_rllib.data.batch import Batch
from marl_rllib.planning.plan import Plan
from marl_rllib.training.updater import Forward, Updater


def make_updater(
    team: str, method: Method[Any], plan: Plan, device: torch.device, forward: Forward
) -> Updater:
    captures = plan.speedups.graphs_on(device) and plan.speedups.built_in
    return (CapturedUpdater if captures else Updater)(team, method, plan, device, forward)


class CapturedUpdater(Updater):
    """Launches each update as one graph, unless Python has to decide something within it."""

    capturable = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        title = f"An update of team {self.team!r}"
        self._graph: Captured[dict[str, Tensor]] | None
        self._graph = Captured(title, self._update_alone, self.generators)
        self._lengths: dict[torch.Size, int] = {}  # the updates that a batch of a shape counts as

    def _update(self, batch: Batch) -> None:
        first, length = self.updates, self._lengths.get(batch.valid.shape)
        if not self._graph or self.before_update or self.after_update:
            super()._update(batch)
        elif length is None or self._copies_targets(first, first + length):
            super()._update(batch)
            self._lengths[batch.valid.shape] = self.updates - first
        else:
            turn = first % math.lcm(*(phase.period for phase in self.phases))
            for phase, rows in self._graph(batch, key=turn).items():
                self._log.pending[phase].append(rows)
            self.updates = first + length

    def _copies_targets(self, first: int, last: int) -> bool:
        period = self._settings.target_steps().period
        return period is not None and first // period < last // period

    def _update_alone(self, batch: Batch) -> dict[str, Tensor]:
        """Gives its metrics, and leaves Python's counts as they were, as a graph would."""
        updates, pending, self._log.pending = self.updates, self._log.pending, defaultdict(list)
        try:
            super()._update(batch)
            return {phase: torch.vstack(rows) for phase, rows in self._log.pending.items()}
        finally:
            self.updates, self._log.pending = updates, pending

    def shuffled(self, count: int) -> list[int]:
        self._graph = None  # a graph would repeat the order that it was captured with
        return super().shuffled(count)

    def load_moments(self, phase: str, moments: Mapping[int, Any]) -> None:
        super().load_moments(phase, moments)
        if self._graph:
            self._graph.forget()
