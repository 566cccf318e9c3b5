"""Between the environment's units of continuous actions, and the policies'."""

import torch
from torch import Tensor

from marl_rllib.envs.spaces.spec import EnvSpec


class ActionScale:
    """To a policy, a bounded dimension runs from -1 to 1. Actions are [..., N] or [..., N, A]."""

    def __init__(self, spec: EnvSpec, device: torch.device) -> None:
        self._continuous = spec.continuous
        self._low, self._high = (bound.to(device) for bound in spec.action_bounds())
        bounded = (self._high - self._low).isfinite()
        nearest_zero = torch.zeros_like(self._low).clamp(self._low, self._high)
        self._centre = torch.where(bounded, (self._high + self._low) / 2, nearest_zero)
        self._half_range = torch.where(bounded, (self._high - self._low) / 2, 1)

    def for_env(self, joint: Tensor) -> Tensor:
        return torch.addcmul(self._centre, joint, self._half_range).clamp_(self._low, self._high)

    def for_team(self, joint: Tensor, columns: slice | Tensor | list[int], team: EnvSpec) -> Tensor:
        """A team's share of actions that are as the environment takes them."""
        if not self._continuous:
            return joint[..., columns]
        scaled = (joint - self._centre) / torch.where(self._half_range > 0, self._half_range, 1)
        own = scaled[..., columns, : team.action_size]
        return own if team.continuous else own.argmax(-1)
