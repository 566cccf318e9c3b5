"""Layers across a team's agents, in the actor. Each maps features [B, T, N, W] to new ones.

Only the agents that are `present` [B, T, N] send messages, and the others' features do not count.
"""

import torch
from torch import Tensor, nn

from marl_rllib.networks.attention import AcrossAgents, attend
from marl_rllib.networks.layers import Activation, Linear, activation


class Broadcast(nn.Module):
    """Each agent attends to all, itself included."""

    def __init__(self, width: int, heads: int, nonlinearity: Activation, stack: int | None) -> None:
        super().__init__()
        self.attention = AcrossAgents(width, heads, stack)
        self.out = nn.Sequential(Linear(2 * width, width, stack), activation(nonlinearity))

    def heard(self, x: Tensor, present: Tensor, neighbors: Tensor | None) -> Tensor:
        heard: Tensor = self.attention(x, x, present.unsqueeze(-2))
        return heard

    def forward(self, x: Tensor, present: Tensor, neighbors: Tensor | None) -> Tensor:
        heard = self.heard(x, present, neighbors) * present.unsqueeze(-1)
        changed: Tensor = x + self.out(torch.cat([x, heard], -1))
        return changed


class Graph(Broadcast):
    """Each agent attends to its `neighbors` [B, T, N, K], which are indices or -1."""

    def heard(self, x: Tensor, present: Tensor, neighbors: Tensor | None) -> Tensor:
        assert neighbors is not None
        listed = neighbors.flatten(0, 1).movedim(-1, 0)  # [K, M, N]
        frames = torch.arange(listed.shape[1], device=x.device).unsqueeze(1)
        index = (listed.clamp(min=0) + frames * x.shape[2]).flatten()

        def gathered(values: Tensor) -> Tensor:
            return torch.unflatten(values.flatten(0, 2).index_select(0, index), 0, listed.shape)

        maps = self.attention
        keys, values = gathered(maps.key(x)), gathered(maps.value(x))
        seen = gathered(present) & (listed >= 0)
        queries = maps.query(x).flatten(0, 1)[None]
        return attend(queries, keys, values, seen[None], maps.heads).reshape(x.shape)
