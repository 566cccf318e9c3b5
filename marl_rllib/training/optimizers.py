"""The optimisers, and a step without their per-call bookkeeping."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from marl_rllib.algorithms.method import Phase
from marl_rllib.algorithms.settings import MethodSettings


class _Adam(torch.optim.Adam):
    # torch's wrappers would import its whole compiler, which takes seconds.
    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)
    state_dict = inspect.unwrap(torch.optim.Adam.state_dict)
    load_state_dict = inspect.unwrap(torch.optim.Adam.load_state_dict)


def make_optimizer(phase: Phase, settings: MethodSettings) -> torch.optim.Optimizer:
    eps = settings.optimizer_eps
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(phase.parameters, phase.lr, eps=eps, foreach=True)
    return _Adam(phase.parameters, phase.lr, eps=eps, fused=True)


def load_moments(optimizer: torch.optim.Optimizer, moments: Mapping[int, Any]) -> None:
    """By the parameters' indices. In format 1, a critic's go on to those of a shared trunk."""
    count = len(optimizer.param_groups[0]["params"])
    own = {index: each for index, each in moments.items() if index < count}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": own})


@torch.no_grad()
def descend(optimizer: torch.optim.Optimizer, gradients: Sequence[Tensor]) -> None:
    """The same as step(), in which sorting small tensors into lists takes longer than Adam."""
    (group,) = optimizer.param_groups
    parameters = group["params"]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.contiguous()  # the fused kernel ignores strides
    if not isinstance(optimizer, _Adam):
        optimizer.step()
        return
    states = [optimizer.state[parameter] for parameter in parameters]
    for state, parameter in zip(states, parameters, strict=True) if not states[0] else ():
        state.update({name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")})
        state["step"] = parameter.new_zeros(())
    steps = [state["step"] for state in states]
    torch._foreach_add_(steps, [torch.ones_like(steps[0])] * len(steps))
    torch._fused_adam_(
        parameters,
        [parameter.grad for parameter in parameters],
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        steps,
        lr=group["lr"],
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        weight_decay=group["weight_decay"],
        eps=group["eps"],
        amsgrad=False,
        maximize=False,
    )
