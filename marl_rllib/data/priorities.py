"""Prioritised replay (Schaul et al., 2016): a priority for each step that a Replay holds."""

from typing import NamedTuple

import torch
from torch import Tensor

from marl_rllib.errors import InputError


class Draw(NamedTuple):
    slots: Tensor  # [B] of the rows
    time: Tensor | None  # [B] of one step in each, unless the rows are whole
    odds: Tensor  # [B] each one's chance, over what it would be in uniform replay

    def weights(self, correction: float) -> Tensor:
        """[B], with a mean of 1, so that priorities leave the size of a loss as it was."""
        weights = self.odds**-correction
        return weights / weights.mean()


class Priorities:
    """A step's is 0 where it is not valid. A whole row's is the sum of its steps'."""

    def __init__(self, table: Tensor, generator: torch.Generator) -> None:
        """`table` [rows, steps] has those of the rows that replay already holds, by slot."""
        self.table, self._generator = table, generator
        self._of_rows = table.sum(1)

    def write(self, slots: Tensor, time: Tensor | None, values: Tensor) -> None:
        """`values` are [B, T] for whole rows, and else [B, 1]."""
        if not (values.isfinite() & (values >= 0)).all():
            raise InputError("priorities() must be finite, and not negative.")
        self._make_room(int(slots.max()) + 1, values.shape[1])
        # Of a step that was drawn twice, which of two writes wins would be left to chance.
        steps = self.table.shape[1]
        if time is None:
            values = torch.nn.functional.pad(values, (0, steps - values.shape[1]))
        times = torch.arange(steps, device=slots.device) if time is None else time.unsqueeze(1)
        places = (slots.unsqueeze(1) * steps + times).flatten()
        self.table.view(-1).scatter_reduce_(0, places, values.flatten(), "amax", include_self=False)
        self._of_rows[slots] = self.table[slots].sum(1)

    def _make_room(self, rows: int, steps: int) -> None:
        more = max(steps - self.table.shape[1], 0), max(rows - self.table.shape[0], 0)
        if any(more):
            self.table = torch.nn.functional.pad(self.table, (0, more[0], 0, more[1]))
            self._of_rows = self.table.sum(1)

    def draw(self, count: int, valid: Tensor, whole_rows: bool) -> Draw:
        """`valid` is Replay's. If no step is wanted, all are equally likely."""
        table, of_rows = self.table, self._of_rows
        if not of_rows.any():
            table, of_rows = valid.float(), valid.sum(1).float()
        slots = torch.multinomial(of_rows, count, replacement=True, generator=self._generator)
        if whole_rows:
            return Draw(slots, None, of_rows[slots] / of_rows.mean())
        time = torch.multinomial(table[slots], 1, generator=self._generator).squeeze(1)
        return Draw(slots, time, table[slots, time] * valid.sum() / of_rows.sum())
