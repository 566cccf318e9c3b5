"""Multi-step returns. Every tensor is [B, T, K]: K is N for agents' returns and 1 for a team's."""

from typing import NamedTuple

import torch
from torch import Tensor


class Transitions(NamedTuple):
    """What a return is made of."""

    reward: Tensor
    discount: Tensor  # γ, or 0 where nothing follows
    mask: Tensor  # the steps that count

    @property
    def goes_on(self) -> Tensor:
        """Where the next step counts too. Elsewhere a return bootstraps in full."""
        return _next(self.mask)


def _next(tensor: Tensor) -> Tensor:
    return torch.cat([tensor[:, 1:], torch.zeros_like(tensor[:, :1])], 1)


def lambda_returns(steps: Transitions, next_value: Tensor, lam: float) -> Tensor:
    """G[t] = r[t] + γ[t] ((1 - λ) V[t+1] + λ G[t+1]) (Sutton and Barto, 2018, ch. 12)."""
    if lam == 0:
        return steps.reward + steps.discount * next_value
    trace = steps.discount * steps.goes_on * lam
    now = steps.reward + (steps.discount - trace) * next_value
    returns = list(now.unbind(1))
    traces = trace.unbind(1)
    for t in reversed(range(len(returns) - 1)):
        returns[t] = torch.addcmul(returns[t], traces[t], returns[t + 1])
    return torch.stack(returns, 1)


def n_step_returns(steps: Transitions, next_value: Tensor, n: int) -> Tensor:
    """n rewards and then a value, or as many rewards as the row still has."""
    returns, goes_on = steps.reward + steps.discount * next_value, steps.goes_on
    for _ in range(min(n, returns.shape[1]) - 1):
        returns = steps.reward + steps.discount * torch.where(goes_on, _next(returns), next_value)
    return returns
