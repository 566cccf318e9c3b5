"""The rows of a dataset that one team's learner holds, and its minibatches of them."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch

from marl_rllib.data import replicas
from marl_rllib.data.batch import IMITATION, WEIGHT, Batch, join
from marl_rllib.data.replay import Replay
from marl_rllib.training.buffers import DRAWN_VALUES, Buffer

ON_POLICY_STEPS = 512  # in a minibatch, where `batch_steps` counts fresh steps instead
OBSERVED_PARTS = 16


def imitating(batch: Batch, weight: float) -> Batch:
    """Its `advice` is imitated with that weight, times any that its rows have. With 0, it goes."""
    if batch.advice is None:
        return batch
    extras = dict(batch.extras)
    merit = extras.pop(IMITATION) if IMITATION in extras else torch.ones_like(batch.reward)
    if not weight:
        return replace(batch, advice=None, extras=extras)
    return replace(batch, extras={**extras, IMITATION: weight * merit})


class DataRows:
    """A ring, in which a dataset that is streamed overwrites its oldest rows."""

    def __init__(
        self, buffer: Buffer, like: Batch, capacity: int, row_steps: int, generator: torch.Generator
    ) -> None:
        """It draws minibatches of the same form as the team's `buffer` does."""
        self._buffer, self._row_steps = buffer, row_steps
        like = like.with_team_reward() if buffer.samples_agents else like
        self.replay = Replay(buffer.as_stored(like), capacity, like.steps, generator)
        self._draw = self.replay.sample_rows if buffer.whole_rows else self.replay.sample_steps
        self._values_in_a_step = max(like.obs[0, 0].numel(), 1)
        self.steps_drawn = 0

    def add(self, rows: Batch) -> None:
        self.replay.add(rows.with_team_reward() if self._buffer.samples_agents else rows)

    def all_rows(self) -> Iterator[Batch]:
        """In as many parts on every learner."""
        device = self.replay.valid.device
        parts = min(OBSERVED_PARTS, replicas.fewest(self.replay.size, device))
        return map(
            self.replay.rows_at, torch.arange(self.replay.size, device=device).tensor_split(parts)
        )

    def minibatches(self, most: int) -> list[Batch]:
        """Up to so many, since small ones are drawn several at a time."""
        buffer = self._buffer
        size = ON_POLICY_STEPS if buffer.needs.on_policy else buffer.needs.batch_steps
        size = math.ceil(size / replicas.count)
        rows = math.ceil(size / self._row_steps) if buffer.whole_rows else size
        agents = buffer.draw_agents if buffer.samples_agents else None
        count = 1 if agents else min(max(DRAWN_VALUES // (size * self._values_in_a_step), 1), most)
        self.steps_drawn += size * count
        return list(self._draw(rows * count, agents).split(count))

    def beside(self, own: Batch, weight: float) -> Batch:
        """The learner's `own` rows, and as many of the data's, which are imitated by `weight`."""
        agents = own.agents
        logged = self._draw(own.rows, None if agents is None else lambda _: agents)
        self.steps_drawn += own.rows * own.steps
        logged = imitating(logged, weight)
        if WEIGHT in own.extras:
            logged = logged.weighted(torch.ones_like(logged.reward[..., 0]))
        if logged.advice is not None and own.advice is None:
            unshown = {**own.extras, IMITATION: torch.zeros_like(own.reward)}
            own = replace(
                own, advice=torch.cat([own.action, own.action[:, -1:]], 1), extras=unshown
            )
        return join([own, logged])
