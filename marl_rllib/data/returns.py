"""Multi-step returns. Every tensor is [B, T, K]: K is N for agents' returns and 1 for a team's."""

from typing import NamedTuple

import torch
from torch import Tensor


class Transitions(NamedTuple):
    """What a return is made of."""

    reward: Tensor
    discount: Tensor  # γ, or 0 where nothing follows
    mask: Tensor  # the steps that count
    last: Tensor | None = None  # in turn-based play, the last step before the next decision

    def then(self, values: Tensor) -> Tensor:
        """From `values` after each step, those after each decision has played out."""
        return values if self.last is None else values.expand_as(self.last).gather(1, self.last)

    @property
    def goes_on(self) -> Tensor:
        """Where the next decision counts too. Elsewhere a return bootstraps in full."""
        return self.then(_next(self.mask))


def _next(tensor: Tensor, steps: int = 1) -> Tensor:
    return torch.cat([tensor[:, steps:], torch.zeros_like(tensor[:, :steps])], 1)


def by_turns(steps: Transitions, decides: Tensor, waits: Tensor) -> Transitions:
    """Transitions from one decision to the next, which sum the rewards between and discount once.

    `steps.mask` is the valid steps, and `waits` those after which the turn is yet to come. A
    decision counts in the row where its last step is valid, though made in that row's prefix.
    """
    length = waits.shape[1]
    time = torch.arange(length, device=waits.device).unsqueeze(1)
    last = torch.where(waits, length, time).flip(1).cummin(1).values.flip(1)
    turns = steps._replace(last=last.clamp(max=length - 1))
    total = steps.reward.cumsum(1)
    return turns._replace(
        reward=turns.then(total) - total + steps.reward,
        discount=turns.then(steps.discount),
        mask=decides & turns.then(steps.mask) & (last < length),
    )


def lambda_returns(steps: Transitions, next_value: Tensor, lam: float) -> Tensor:
    """G[t] = r[t] + γ[t] ((1 - λ) V[t+1] + λ G[t+1]) (Sutton and Barto, 2018, ch. 12)."""
    next_value = steps.then(next_value)
    if lam == 0:
        return steps.reward + steps.discount * next_value
    trace = steps.discount * steps.goes_on * lam
    now = steps.reward + (steps.discount - trace) * next_value
    if steps.last is not None:  # a step between turns hands on the next decision's return
        now, trace = torch.where(steps.mask, now, 0), torch.where(steps.mask, trace, 1)
    return _discounted_sums(now, trace)


def _discounted_sums(values: Tensor, discount: Tensor) -> Tensor:
    """G[t] = values[t] + discount[t] G[t+1], in log T passes that each double the reach."""
    reach = 1
    while reach < values.shape[1]:
        values = torch.addcmul(values, discount, _next(values, reach))
        discount = discount * _next(discount, reach)
        reach *= 2
    return values


def n_step_returns(steps: Transitions, next_value: Tensor, n: int) -> Tensor:
    """n rewards and then a value, or as many rewards as the row still has."""
    next_value, goes_on = steps.then(next_value), steps.goes_on
    returns = steps.reward + steps.discount * next_value
    for _ in range(min(n, returns.shape[1]) - 1):
        following = torch.where(goes_on, steps.then(_next(returns)), next_value)
        returns = steps.reward + steps.discount * following
    return returns
