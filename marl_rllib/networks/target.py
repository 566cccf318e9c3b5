"""Slowly moving copies of networks."""

import copy

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class TargetNetworks(nn.ModuleDict):
    """The copies by name. The online networks that they follow are not among its weights."""

    def __init__(self) -> None:
        super().__init__()
        self._parameter_pairs: list[tuple[list[nn.Parameter], list[nn.Parameter]]] = []
        # Moving to a device keeps parameters and replaces buffers, so those are looked up anew.
        self._with_buffers: list[tuple[nn.Module, nn.Module]] = []

    def add(self, name: str, online: nn.Module) -> None:
        self[name] = target = copy.deepcopy(online).requires_grad_(False)
        if parameters := list(target.parameters()):
            self._parameter_pairs.append((parameters, list(online.parameters())))
        if list(target.buffers()):
            self._with_buffers.append((target, online))

    @torch.no_grad()
    def follow(self, rate: float) -> None:
        """Parameters go `rate` of the way, and buffers are copied."""
        for pair in self._parameter_pairs:
            get_ema_multi_avg_fn(1 - rate)(*pair, None)
        for target, online in self._with_buffers:
            for stale, fresh in zip(target.buffers(), online.buffers(), strict=True):
                stale.copy_(fresh)
