"""The optimisers. Their rates are set from the schedules."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from marl_rllib.algorithms.method import Phase
from marl_rllib.algorithms.settings import MethodSettings
from marl_rllib.torch_internals import Adam


def make_optimizer(phase: Phase, settings: MethodSettings) -> torch.optim.Optimizer:
    eps = settings.optimizer_eps
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(phase.parameters, eps=eps, foreach=True)
    return Adam(phase.parameters, eps=eps, fused=True)


def load_moments(optimizer: torch.optim.Optimizer, moments: Mapping[int, Any]) -> None:
    """By the parameters' indices. In format 1, a critic's go on to those of a shared trunk."""
    count = len(optimizer.param_groups[0]["params"])
    own = {index: each for index, each in moments.items() if index < count}
    if any(("exp_avg" in each) != isinstance(optimizer, Adam) for each in own.values()):
        own = {}  # they are another kind of optimiser's
    optimizer.load_state_dict({**optimizer.state_dict(), "state": own})


@torch.no_grad()
def descend(optimizer: torch.optim.Optimizer, gradients: Sequence[Tensor]) -> None:
    (group,) = optimizer.param_groups
    for parameter, gradient in zip(group["params"], gradients, strict=True):
        parameter.grad = gradient.contiguous()  # the fused kernel ignores strides
    optimizer.step()
