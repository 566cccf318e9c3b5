"""Layers over [..., N, features] whose weights the agents share, or hold one stack of each."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from marl_rllib.networks.per_agent import PerAgent

Activation = Literal["relu", "tanh", "elu", "gelu", "silu", "leaky_relu"]
Memory = Literal["none", "gru", "lstm"]


def activation(name: Activation) -> nn.Module:
    """A module that may overwrite its input, which is always a layer's fresh output."""
    if name in ("tanh", "gelu"):
        return nn.Tanh() if name == "tanh" else nn.GELU()
    kinds = {"relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU, "leaky_relu": nn.LeakyReLU}
    module: nn.Module = kinds[name](inplace=True)
    return module


class Linear(PerAgent):
    """An affine map, with separate weights for each of `stack` agents if that is given."""

    def __init__(self, inputs: int, outputs: int, stack: int | None = None) -> None:
        super().__init__()
        lead = () if stack is None else (stack,)
        bound = 1 / math.sqrt(max(inputs, 1))
        self.weight = nn.Parameter(torch.empty(*lead, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(*lead, outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.ndim == 2:
            return torch.matmul(x, self.weight.mT).to(self.bias.dtype).add_(self.bias)
        by_agent = x.flatten(0, -3).transpose(0, 1)  # [N, rest, inputs]
        y = torch.baddbmm(self.stacked(self.bias)[:, None], by_agent, self.stacked(self.weight).mT)
        return y.to(self.bias.dtype).transpose(0, 1).reshape(*x.shape[:-1], -1)


def mlp(widths: Sequence[int], name: Activation, stack: int | None = None) -> nn.Sequential:
    """Linear layers through `widths`, with the activation between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [Linear(inputs, outputs, stack), activation(name)]
    return nn.Sequential(*layers[:-1])


class Recurrent(nn.Module):
    """A GRU or LSTM with torch's equations, which unlike torch's can hold weights per agent."""

    def __init__(self, kind: Memory, width: int, stack: int | None = None) -> None:
        super().__init__()
        gates, self.memory_size = (3, width) if kind == "gru" else (4, 2 * width)
        self.kind = kind
        self.from_input = Linear(width, gates * width, stack)
        self.from_memory = Linear(width, gates * width, stack)

    def forward(self, x: Tensor, memory: Tensor, advance: Tensor) -> tuple[Tensor, Tensor]:
        """Unrolls x [B, T, N, W] from memory [B, N, H], which moves only where `advance` holds."""
        cell = self._gru if self.kind == "gru" else self._lstm
        outputs = []
        moves = advance.unsqueeze(-1).unbind(1)
        for gates, move in zip(self.from_input(x).unbind(1), moves, strict=True):
            output, moved = cell(gates, memory)
            memory = torch.where(move, moved, memory)
            outputs.append(output)
        return torch.stack(outputs, 1), memory

    def _gru(self, gates: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        sizes = [2 * self.memory_size, self.memory_size]
        gate_x, new_x = gates.split_with_sizes(sizes, -1)
        gate_h, new_h = self.from_memory(hidden).split_with_sizes(sizes, -1)
        reset, keep = (gate_x + gate_h).sigmoid().chunk(2, -1)
        hidden = torch.lerp(torch.addcmul(new_x, reset, new_h).tanh(), hidden, keep)
        return hidden, hidden

    def _lstm(self, gates: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = memory.chunk(2, -1)
        write, keep, new, read = (gates + self.from_memory(hidden)).chunk(4, -1)
        cell = keep.sigmoid() * cell + write.sigmoid() * new.tanh()
        hidden = read.sigmoid() * cell.tanh()
        return hidden, torch.cat([hidden, cell], -1)
