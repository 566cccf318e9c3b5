"""A ring of rows, on the device of the rows that it is given.

Its room is reserved once and left unwritten. The system provides a page of memory when that is
first written, so nothing here may touch the rows beyond `size`.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from marl_rllib.data.batch import Batch
from marl_rllib.trees import map_tensors

LARGEST_HALVED = 1_024  # up to here, 16-bit floats keep whole numbers exact
DrawAgents = Callable[[int], Tensor]  # for so many rows, the agents [B, N] to keep


class Replay:
    """It may store narrower types than it is given. Samples come back in the full ones."""

    def __init__(self, like: Batch, capacity: int, steps: int, generator: torch.Generator) -> None:
        """Reserves `capacity` rows of `steps` steps, with the types and shapes of `like`."""
        self.capacity = capacity
        self.size = 0  # in rows
        self.added = 0  # the next row's number. Its slot is that, modulo the capacity
        self._generator = generator
        self.longest = 0  # samples leave out the padding that every row has
        self._rows = map_tensors(
            lambda tensor: tensor.new_empty(capacity, *tensor.shape[1:]), like.resized(steps)
        )
        self._device = like.valid.device
        # Each row's valid steps: when they are, how many, and how many up to this row's last.
        self._times = torch.empty(capacity, steps, dtype=torch.int16, device=self._device)
        self._lengths = torch.empty(capacity, dtype=torch.long, device=self._device)
        self._ends = self._lengths.new_zeros(1)

    @staticmethod
    def bytes_per_row(like: Batch, steps: int) -> int:
        sizes: list[int] = []
        row = map_tensors(lambda tensor: tensor[:1], like).resized(steps)
        map_tensors(lambda tensor: sizes.append(tensor.nbytes), row)
        return sum(sizes)

    def numbered(self, rows: range) -> Batch:
        """The rows with these numbers, as they are stored. A view, unless they wrap around."""
        if (first := rows.start % self.capacity) + len(rows) <= self.capacity:
            held = map_tensors(lambda tensor: tensor[first : first + len(rows)], self._rows)
            return held.resized(self.longest)
        slots = torch.arange(rows.start, rows.stop, device=self._device) % self.capacity
        return self._rows.take(slots).resized(self.longest)

    def start_at(self, number: int) -> None:
        """Before the rows of a buffer that had overwritten so many are put back, which fill it."""
        if number:
            self.added, self.size = number, self.capacity
            self._lengths.zero_()

    def put_back(self, rows: Batch) -> None:
        """Adds rows from `numbered`. If their buffer had been widened by then, this one is too."""
        self._rows = map_tensors(partial(_wide_enough, self.size), self._rows, rows)
        self.add(rows)

    @property
    def steps(self) -> int:
        """The valid ones."""
        return int(self._lengths[: self.size].sum())

    @property
    def bytes(self) -> int:
        """Of the rows held."""
        return self.size * self.bytes_per_row(self._rows, self._rows.steps)

    def add(self, batch: Batch) -> None:
        """Stores the rows of `batch` over the oldest ones."""
        self.longest = max(self.longest, batch.steps)
        if batch.steps > self._rows.steps:
            self._lengthen(batch.steps)
        batch = map_tensors(lambda tensor: tensor[-self.capacity :], batch)
        slots = (self.added + torch.arange(batch.rows, device=self._device)) % self.capacity
        batch = batch.resized(self._rows.steps)
        self._rows = map_tensors(partial(_store, self.size, slots), self._rows, batch)
        self._times[slots] = (~batch.valid).argsort(dim=1, stable=True).short()
        self._lengths[slots] = batch.valid.sum(1)
        self.added += batch.rows
        self.size = min(self.size + batch.rows, self.capacity)
        self._ends = self._lengths[: self.size].cumsum(0)

    def _lengthen(self, steps: int) -> None:
        like = map_tensors(lambda tensor: tensor[:1], self._rows).resized(steps)
        self._rows = map_tensors(partial(_padded, self.size), self._rows, like)
        self._times = _padded(self.size, self._times, like.valid)

    def sample_rows(self, count: int, agents: DrawAgents | None = None) -> Batch:
        rows = torch.randint(self.size, (count,), generator=self._generator, device=self._device)
        return self.rows_at(rows, agents)

    def rows_at(self, slots: Tensor, agents: DrawAgents | None = None) -> Batch:
        rows = self._rows
        taken = rows.take_agents(slots, agents(len(slots))) if agents else rows.take(slots)
        return _widened(taken.resized(self.longest))

    def sample_steps(self, count: int, agents: DrawAgents | None = None) -> Batch:
        """`count` rows of one step, uniform over the valid steps."""
        draw = torch.randint(2**62, (count,), generator=self._generator, device=self._device)
        step = draw % self._ends[-1]
        row = torch.searchsorted(self._ends, step, right=True)
        time = self._times[row, step - self._ends[row] + self._lengths[row]].long()
        return self.steps_at(row, time, agents)

    def steps_at(self, slots: Tensor, time: Tensor, agents: DrawAgents | None = None) -> Batch:
        chosen = agents(len(slots)) if agents else None
        return _widened(self._rows.single_steps(slots, time, chosen))

    def newest(self, count: int) -> Tensor:
        """The slots of the latest rows."""
        first = self.added - min(count, self.capacity)
        return torch.arange(first, self.added, device=self._device) % self.capacity

    @property
    def valid(self) -> Tensor:
        """[size, longest] by slot."""
        return self._rows.valid[: self.size, : self.longest]


def _store(size: int, slots: Tensor, stored: Tensor, new: Tensor) -> Tensor:
    """Values that stray from their space, and so from the narrow type, widen it for good."""
    narrow = new.to(stored.dtype)
    if narrow is not new and new.is_floating_point():
        kept = new.abs() <= LARGEST_HALVED if narrow.is_floating_point() else narrow == new
        if not kept.all():
            warnings.warn("Observations stray from their space, so replay grows.", stacklevel=1)
            stored = _wide_enough(size, stored, new)
            narrow = new.to(stored.dtype)
    return stored.index_copy_(0, slots, narrow)


def _padded(size: int, stored: Tensor, like: Tensor) -> Tensor:
    """With rows as long as those of `like`."""
    if like.shape[1:] == stored.shape[1:]:
        return stored
    longer = stored.new_empty(len(stored), *like.shape[1:])
    longer[:size, : stored.shape[1]] = stored[:size]
    longer[:size, stored.shape[1] :] = 0
    return longer


def _wide_enough(size: int, stored: Tensor, new: Tensor) -> Tensor:
    if (kind := torch.promote_types(stored.dtype, new.dtype)) == stored.dtype:
        return stored
    wide = torch.empty_like(stored, dtype=kind)
    wide[:size] = stored[:size]
    return wide


def _floats(stored: Tensor) -> Tensor:
    return stored if stored.dtype == torch.float64 else stored.float()


def _widened(batch: Batch) -> Batch:
    return replace(
        batch,
        obs=_floats(batch.obs),
        state=_floats(batch.state),
        history=_floats(batch.history),
        last_action=batch.last_action.float(),
        action=batch.action if batch.action.is_floating_point() else batch.action.long(),
        others=tuple(map(_widened, batch.others)),
    )
