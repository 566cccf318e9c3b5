"""Slowly moving copies of networks."""

import copy

import torch
from torch import nn


def frozen_copy(online: nn.Module) -> nn.Module:
    return copy.deepcopy(online).requires_grad_(False)


@torch.no_grad()
def follow(target: nn.Module, online: nn.Module, rate: float) -> None:
    """Moves the target's parameters `rate` of the way to the online ones, and copies buffers."""
    if parameters := list(target.parameters()):
        torch._foreach_lerp_(parameters, list(online.parameters()), rate)  # type: ignore[arg-type]
    for stale, fresh in zip(target.buffers(), online.buffers(), strict=True):
        stale.copy_(fresh)
