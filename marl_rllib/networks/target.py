"""Slowly moving copies of networks."""

import copy

import torch
from torch import nn


def frozen_copy(online: nn.Module) -> nn.Module:
    return copy.deepcopy(online).requires_grad_(False)


class Follower:
    """Moves a target network towards the online one."""

    def __init__(self, target: nn.Module, online: nn.Module) -> None:
        self._parameters = list(target.parameters()), list(online.parameters())
        # Moving to a device keeps parameters and replaces buffers, so those are looked up anew.
        self._with_buffers = (target, online) if list(target.buffers()) else None

    @torch.no_grad()
    def __call__(self, rate: float) -> None:
        """Parameters go `rate` of the way, and buffers are copied."""
        if self._parameters[0]:
            torch._foreach_lerp_(*self._parameters, rate)  # type: ignore[arg-type]
        if self._with_buffers:
            for stale, fresh in zip(*(each.buffers() for each in self._with_buffers), strict=True):
                stale.copy_(fresh)
