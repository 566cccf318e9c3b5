"""The environment's own numbers, from one per step to one per episode."""

from collections.abc import Mapping

import torch
from torch import Tensor


class Tally:
    """Keeps each number's last value, or its sum, mean or max. NaN means that none was given."""

    def __init__(self, reductions: Mapping[str, str]) -> None:
        self._reductions = reductions
        self.held: dict[str, tuple[Tensor, Tensor]] = {}  # [E] each: the value, and its count

    def add(self, info: Mapping[str, Tensor]) -> None:
        for name, new in info.items():
            new = new.nanmean(1) if new.ndim > 1 else new  # of the agents
            value, count = self.held.get(name) or (torch.zeros_like(new), torch.zeros_like(new))
            given, how = new.isfinite(), self._reductions.get(name, "last")
            if how in ("sum", "mean"):
                new = value + new
            elif how == "max":
                new = torch.where(count > 0, value.maximum(new), new)
            self.held[name] = torch.where(given, new, value), count + given

    def read(self) -> dict[str, Tensor]:
        return {
            name: torch.where(
                count > 0,
                value / count if self._reductions.get(name) == "mean" else value,
                torch.nan,
            )
            for name, (value, count) in self.held.items()
        }

    def reset(self, mask: Tensor) -> None:
        for name, (value, count) in self.held.items():
            self.held[name] = value.masked_fill(mask, 0), count.masked_fill(mask, 0)
