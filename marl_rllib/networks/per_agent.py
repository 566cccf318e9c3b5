"""Tensors with an entry per agent, for minibatches that hold only some of the agents."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn


class PerAgent(nn.Module):
    present: Tensor | None = None  # [B, N] the agents in each row; None for all

    def per_row(self, values: Tensor) -> Tensor:
        """From [team, ...] to what broadcasts with [B, T, N, ...]."""
        return values if self.present is None else values[self.present].unsqueeze(1)

    def stacked(self, weights: Tensor) -> Tensor:
        """From [team, ...] to [N, ...]. Unshared weights need the same agents in every row."""
        return weights if self.present is None else weights[self.present[0]]


@contextmanager
def only_agents(root: nn.Module, agents: Tensor | None) -> Iterator[None]:
    """For a while, everything in `root` takes inputs whose columns are `agents` [B, N]."""
    modules = [] if agents is None else [m for m in root.modules() if isinstance(m, PerAgent)]
    outside = modules[0].present if modules else None
    for module in modules:
        module.present = agents
    try:
        yield
    finally:
        for module in modules:
            module.present = outside
