"""A buffer holds a team's data, and keeps its update clock."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from marl_rllib.algorithms.settings import (
    MethodSettings,
    ReplaySettings,
)
from marl_rllib.data import replicas
from marl_rllib.data.batch import Batch, join
from marl_rllib.data.priorities import Priorities
from marl_rllib.data.replay import DrawAgents, Replay
from marl_rllib.planning.plan import Plan
from marl_rllib.planning.stored_types import narrowed
from marl_rllib.runs.pieces import Piece, Shard
from marl_rllib.seeds import restore
from marl_rllib.trees import map_tensors

DRAWN_VALUES = 2**19  # observed ones, in the minibatches that replay gives at once


class Buffer(ABC):
    def __init__(
        self, settings: MethodSettings, plan: Plan, team: str, generator: torch.Generator
    ) -> None:
        self._plan, self._team, self._generator = plan, team, generator
        self.needs = settings.buffer_needs()
        spec = plan.teams[team].spec
        self._population, self._agents = spec.size, settings.agents_per_row(spec)
        self.samples_agents = self._agents < self._population
        self.whole_rows = True  # whether a minibatch holds those, or single steps
        self._alike_rows = not settings.shares_all_weights

    def draw_agents(self, rows: int) -> Tensor:
        """[rows, N] evenly spaced from a random start: distinct, and all equally likely."""
        device, shape = self._generator.device, (1 if self._alike_rows else rows, 1)
        start = torch.randint(self._population, shape, generator=self._generator, device=device)
        spread = torch.arange(self._agents, device=device) * self._population // self._agents
        return ((start + spread) % self._population).expand(rows, -1)

    def as_stored(self, rows: Batch) -> Batch:
        """The first of them, in the types that a Replay should keep."""
        plan, team = self._plan, self._team
        specs, settings = (
            [plan.teams[it].spec for it in (team, *plan.watched_by(team))],
            plan.teams[team].settings,
        )
        assert settings
        return narrowed(map_tensors(lambda tensor: tensor[:1], rows), specs, settings)

    def get_state(self) -> dict[str, Any]:
        """Without replay, which is large and so is saved apart."""
        return {"generator": self._generator.get_state()}

    def set_state(self, state: dict[str, Any], env_steps: int) -> None:
        restore(self._generator, state.get("generator"), env_steps)

    @abstractmethod
    def batches(self, fresh: Batch, span: range) -> Iterator[Batch]:
        """Takes the rows of the environment steps in `span`; yields those now due to learn from."""

    def minibatches(self, batch: Batch) -> Iterator[Batch]:
        """What the gradient steps on one of those take."""
        yield batch


class ReplayBuffer(Buffer):
    def __init__(
        self, settings: ReplaySettings, plan: Plan, team: str, generator: torch.Generator
    ) -> None:
        super().__init__(settings, plan, team, generator)
        self._settings = settings
        assert settings.warmup_steps is not None  # by chosen_for()
        self._warmup = settings.warmup_steps
        # Another team's recurrent policy needs whole rows too, to say what it would do next.
        watched = (plan.teams[other].blueprint for other in plan.watched_by(team))
        recurrent = any(each and each.settings.memory != "none" for each in watched)
        self.whole_rows = settings.needs_sequences or recurrent or plan.spec.turn_based
        self.replay: Replay | None = None
        self.pieces: list[Piece] = []  # those that it was last saved in
        # After a resume without replay, updates wait for a new warm-up.
        self._refilled_at = self._saved_refill = 0

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "refilled_at": self._refilled_at}

    def set_state(self, state: dict[str, Any], env_steps: int) -> None:
        super().set_state(state, env_steps)
        self.replay, self.pieces, self._saved_refill = None, [], state.get("refilled_at", 0)
        self._refilled_at = env_steps + self._warmup

    def put_back(self, rows: Batch, shard: Shard) -> None:
        """After `set_state`, takes the next of the saved rows of `shard`."""
        if not rows.rows:
            return
        if not self.replay:
            like = map_tensors(lambda tensor: tensor[:1], rows)
            steps = max(self._plan.row_length, shard.longest)
            self.replay = Replay(like, shard.capacity, steps, self._generator)
            self.replay.start_at(shard.oldest)
        self.replay.put_back(rows)

    def skip_warmup(self) -> None:
        """All its rows are back."""
        self._refilled_at = self._saved_refill

    def _allocate(self, like: Batch) -> Replay:
        like, steps = self.as_stored(like), self._plan.row_length
        rows = self.needs.replay_rows(self._plan.row_steps, Replay.bytes_per_row(like, steps))
        return Replay(like, max(rows // replicas.count, 1), steps, self._generator)

    def _due(self, env_steps: int) -> int:
        return int(max(env_steps - self._warmup, 0) / self.needs.interval)

    def batches(self, fresh: Batch, span: range) -> Iterator[Batch]:
        fresh = fresh.with_team_reward() if self.samples_agents else fresh
        self.replay = replay = self.replay or self._allocate(fresh)
        self._add(replay, fresh)
        agents = self.draw_agents if self.samples_agents else None
        share = 0.5 if self._plan.data else 1  # the rest comes from the data
        size = math.ceil(share * self.needs.batch_steps / replicas.count)
        due = self._due(span.stop) - self._due(max(span.start, self._refilled_at))
        rows = math.ceil(size / self._plan.row_steps) if self.whole_rows else size
        # Small minibatches are drawn several at a time, which takes the operations of one.
        values = size * self._agents * max(fresh.obs.shape[-1], 1)
        most = 1 if agents else max(DRAWN_VALUES // values, 1)
        for first in range(0, due, most):
            yield from self._minibatches(replay, min(most, due - first), rows, agents, span.stop)

    def _add(self, replay: Replay, fresh: Batch) -> None:
        replay.add(fresh)

    def _minibatches(
        self, replay: Replay, count: int, rows: int, agents: DrawAgents | None, env_steps: int
    ) -> Iterator[Batch]:
        draw = replay.sample_rows if self.whole_rows else replay.sample_steps
        return draw(rows * count, agents).split(count)


class PrioritizedBuffer(ReplayBuffer):
    """Steps get their priorities as they arrive, and anew once they have been learnt from."""

    def __init__(self, *args: Any, priorities_of: Callable[[Batch], Tensor]) -> None:
        super().__init__(*args)
        self._priorities_of = priorities_of
        self._priorities: Priorities | None = None
        self._saved: tuple[int, Tensor] | None = None  # with the rows that replay had been given

    def get_state(self) -> dict[str, Any]:
        if self.replay and self._priorities:
            self._saved = self.replay.added, self._priorities.table.clone()
        return {**super().get_state(), "priorities": self._saved}

    def set_state(self, state: dict[str, Any], env_steps: int) -> None:
        super().set_state(state, env_steps)
        self._priorities, self._saved = None, state.get("priorities")

    def _rated(self, batch: Batch) -> Tensor:
        return torch.where(batch.valid, self._priorities_of(batch), 0) ** self._settings.priority

    def _add(self, replay: Replay, fresh: Batch) -> None:
        if self._priorities is None:
            table = replay.valid.float()  # for rows that came back without their priorities
            if self._saved and (self._saved[0], len(self._saved[1])) == (replay.added, replay.size):
                table = self._saved[1].to(table.device, copy=True)
            self._priorities = Priorities(table, self._generator)
        replay.add(fresh)
        slots = replay.newest(fresh.rows)
        self._priorities.write(slots, None, self._rated(fresh)[-len(slots) :])

    def _minibatches(
        self, replay: Replay, count: int, rows: int, agents: DrawAgents | None, env_steps: int
    ) -> Iterator[Batch]:
        assert self._priorities
        slots, time, _ = draw = self._priorities.draw(rows * count, replay.valid, self.whole_rows)
        batch = (
            replay.rows_at(slots, agents) if time is None else replay.steps_at(slots, time, agents)
        )
        weights = draw.weights(self._settings.priority_correction.at(env_steps, self._plan.steps))
        yield from batch.weighted(weights.unsqueeze(1)).split(count)
        self._priorities.write(slots, time, self._rated(batch))


class FreshBuffer(Buffer):
    """Gathers a batch from one policy, passes over it in shuffled minibatches, and drops it."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._gathered: list[Batch] = []
        self._steps = 0

    def batches(self, fresh: Batch, span: range) -> Iterator[Batch]:
        self._gathered.append(self._of_some_agents(fresh) if self.samples_agents else fresh)
        # Episodes' ends count too, so that every batch has the same number of collections.
        self._steps += max(len(span), self._plan.collection_steps)
        if self._steps < self.needs.batch_steps:
            return
        batch, self._gathered, self._steps = join(self._gathered), [], 0
        yield batch

    def minibatches(self, batch: Batch) -> Iterator[Batch]:
        parts = min(self.needs.minibatches, replicas.fewest(batch.rows, batch.valid.device))
        for _ in range(self.needs.epochs):
            order = torch.randperm(batch.rows, generator=self._generator, device=batch.valid.device)
            yield from map(batch.take, order.tensor_split(parts)) if parts > 1 else [batch]

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "gathered": self._gathered, "steps": self._steps}

    def set_state(self, state: dict[str, Any], env_steps: int) -> None:
        super().set_state(state, env_steps)
        self._gathered, self._steps = state.get("gathered", []), state.get("steps", 0)

    def _of_some_agents(self, fresh: Batch) -> Batch:
        agents = self.draw_agents(fresh.rows)
        if self._alike_rows and self._gathered and (first := self._gathered[0].agents) is not None:
            agents = first[:1].expand_as(agents)
        rows = torch.arange(fresh.rows, device=agents.device)
        return fresh.with_team_reward().take_agents(rows, agents)


def make_buffer(
    settings: Any,
    plan: Plan,
    team: str,
    generator: torch.Generator,
    priorities_of: Callable[[Batch], Tensor],
) -> Buffer:
    needs = settings.buffer_needs()
    if needs.prioritized:
        return PrioritizedBuffer(settings, plan, team, generator, priorities_of=priorities_of)
    kind = FreshBuffer if needs.on_policy else ReplayBuffer
    return kind(settings, plan, team, generator)
