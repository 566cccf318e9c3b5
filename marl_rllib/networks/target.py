"""Slowly moving copies of networks."""

import copy

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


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
            get_ema_multi_avg_fn(1 - rate)(*self._parameters, None)
        if self._with_buffers:
            for stale, fresh in zip(*(each.buffers() for each in self._with_buffers), strict=True):
                stale.copy_(fresh)
