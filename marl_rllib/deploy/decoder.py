"""ActionCodec.decode for a whole team, in tensor operations that a graph can hold."""

import math
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from marl_rllib.data.masked import greedy
from marl_rllib.envs.spaces.actions import ActionCodec
from marl_rllib.envs.spaces.gymnasium_spaces import Space, leaves
from marl_rllib.envs.spaces.spec import EnvSpec


class _Entry(NamedTuple):
    """One number of an action: a Box's dimension `at`, or a digit of the pick in group `at`."""

    at: int = 0
    stride: int = 1
    options: int = 1  # 0 for a Box's dimension; the defaults give padding, which is 0
    start: int = 0
    whole: bool = False  # of a Box of integers


def _ranges(leaf: Space) -> list[tuple[int, int]]:
    """The first value, and the number of values, of each discrete number in a space."""
    if isinstance(leaf, spaces.Discrete):
        return [(int(leaf.start), int(leaf.n))]
    if isinstance(leaf, spaces.MultiDiscrete):
        return list(zip(leaf.start.ravel().tolist(), leaf.nvec.ravel().tolist(), strict=True))
    return [(0, 2)] * spaces.flatdim(leaf) if isinstance(leaf, spaces.MultiBinary) else []


def _layout(codec: ActionCodec) -> tuple[list[_Entry], list[int]]:
    """An action's numbers, and the sizes of the groups that it picks from."""
    counts = [count for leaf in leaves(codec.space) for _, count in _ranges(leaf)]
    entries: list[_Entry] = []
    free = digit = 0
    for leaf in leaves(codec.space):
        if isinstance(leaf, spaces.Box):
            whole = leaf.low.dtype.kind != "f"
            entries += [_Entry(free + at, options=0, whole=whole) for at in range(leaf.low.size)]
            free += leaf.low.size
        for start, count in _ranges(leaf):
            place = (digit, 1) if codec.continuous else (0, math.prod(counts[digit + 1 :]))
            entries.append(_Entry(*place, count, start))
            digit += 1
    return entries, counts if codec.continuous else [codec.size]


class Decoder(nn.Module):
    """What JointPolicy.for_env gives, as the numbers [B, N, D] of each agent's own action space.

    They are integers unless some agent's space has a Box, and [B, N] if all are Discrete.
    """

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__()
        layouts = [_layout(codec) for codec in spec.action_codecs]
        width = max(len(entries) for entries, _ in layouts)
        table = torch.tensor([each + [_Entry()] * (width - len(each)) for each, _ in layouts])
        self.at, self.stride, options, self.start, whole = map(torch.clone, table.unbind(-1))
        self.free, self.options, self.whole = options == 0, options.clamp(min=1), whole.bool()
        groups = max(1, *(len(sizes) for _, sizes in layouts))
        self.groups = torch.zeros(spec.size, groups, spec.action_size, dtype=torch.bool)
        self.first = torch.zeros(spec.size, groups, dtype=torch.long)
        for agent, (codec, (_, sizes)) in enumerate(zip(spec.action_codecs, layouts, strict=True)):
            ends = codec.size - sum(sizes) + np.cumsum(sizes, dtype=int)
            for group, (size, end) in enumerate(zip(sizes, ends.tolist(), strict=True)):
                self.groups[agent, group, end - size : end] = True
                self.first[agent, group] = end - size
        self._vectors, self._boxes = spec.continuous, bool(self.free.any())
        self._plain = all(isinstance(space, spaces.Discrete) for space in spec.action_spaces)

    def forward(self, action: Tensor, legal: Tensor) -> Tensor:
        picks = action.unsqueeze(-1)
        if self._vectors:
            best = greedy(action.unsqueeze(2), legal.unsqueeze(2) & self.groups)
            picks = _take((best - self.first).clamp(min=0), self.at * ~self.free)
        numbers = picks // self.stride % self.options + self.start
        if not self._boxes:
            return numbers[..., 0] if self._plain else numbers
        values = _take(action, self.at * self.free)
        values = torch.where(self.whole, values.round(), values)
        return torch.where(self.free, values, numbers.float())


def _take(values: Tensor, index: Tensor) -> Tensor:
    """`values` [B, N, K] at `index` [N, D]."""
    return values.gather(2, index.expand(values.shape[0], -1, -1))
