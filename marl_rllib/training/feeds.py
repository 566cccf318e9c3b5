"""A feed holds a team's data, and keeps its update clock."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import torch

from marl_rllib.algorithms.settings import FreshSettings, MethodSettings, ReplaySettings
from marl_rllib.data.batch import Batch, join
from marl_rllib.data.replay import Replay
from marl_rllib.training.plan import Plan

DEFAULT_REPLAY_STEPS = 200_000
Prepare = Callable[[Batch], Batch]


class Feed(ABC):
    @abstractmethod
    def minibatches(self, fresh: Batch, span: range, prepare: Prepare) -> Iterator[Batch]:
        """Takes the rows of the environment steps in `span`; yields a batch per update now due."""


class ReplayFeed(Feed):
    def __init__(
        self, settings: ReplaySettings, plan: Plan, team: str, generator: torch.Generator
    ) -> None:
        self._settings, self._plan, self._generator = settings, plan, generator
        assert settings.warmup_steps is not None and settings.steps_per_update  # by for_run()
        self._warmup, self._interval = settings.warmup_steps, settings.steps_per_update
        # Another team's recurrent policy needs whole rows too, to say what it would do next.
        watched = (plan.teams[other].blueprint for other in plan.watched_by(team))
        recurrent = any(each and each.settings.memory != "none" for each in watched)
        self._whole_rows = settings.needs_sequences or recurrent
        self.replay: Replay | None = None

    def _rows_for(self, steps: int, row_steps: float) -> int:
        """Rows end with their episodes. Padding may cost up to four times the work, and no more."""
        return math.ceil(steps / max(row_steps, self._plan.row_steps / 4))

    def _allocate(self, like: Batch) -> Replay:
        settings, steps = self._settings, self._plan.row_steps + self._plan.burn_in
        row_steps = int(like.valid.sum()) / like.rows
        rows = self._rows_for(settings.replay_steps or DEFAULT_REPLAY_STEPS, row_steps)
        if settings.replay_steps is None:
            rows = min(rows, int(settings.replay_gib * 2**30 / Replay.bytes_per_row(like, steps)))
        return Replay(like, max(rows, 1), steps, self._generator)

    def _due(self, env_steps: int) -> int:
        return int(max(env_steps - self._warmup, 0) / self._interval)

    def minibatches(self, fresh: Batch, span: range, prepare: Prepare) -> Iterator[Batch]:
        self.replay = self.replay or self._allocate(fresh)
        self.replay.add(fresh)
        size = self._settings.batch_steps
        for _ in range(self._due(span.stop) - self._due(span.start)):
            if self._whole_rows:
                yield prepare(
                    self.replay.sample_rows(
                        self._rows_for(size, self.replay.steps / self.replay.size)
                    )
                )
            else:
                yield prepare(self.replay.sample_steps(size))


class FreshFeed(Feed):
    """Gathers a batch from one policy, passes over it in shuffled minibatches, and drops it."""

    def __init__(self, settings: FreshSettings, generator: torch.Generator) -> None:
        self._settings, self._generator = settings, generator
        self._gathered: list[Batch] = []
        self._steps = 0

    def minibatches(self, fresh: Batch, span: range, prepare: Prepare) -> Iterator[Batch]:
        self._gathered.append(fresh)
        self._steps += len(span)
        if self._steps < (self._settings.batch_steps or 0):
            return
        batch = prepare(join(self._gathered))
        self._gathered, self._steps = [], 0
        parts = min(self._settings.minibatches, batch.rows)
        for _ in range(self._settings.epochs):
            order = torch.randperm(batch.rows, generator=self._generator, device=batch.valid.device)
            yield from map(batch.take, order.tensor_split(parts)) if parts > 1 else [batch]


def make_feed(settings: MethodSettings, plan: Plan, team: str, generator: torch.Generator) -> Feed:
    if isinstance(settings, ReplaySettings):
        return ReplayFeed(settings, plan, team, generator)
    assert isinstance(settings, FreshSettings)
    return FreshFeed(settings, generator)
