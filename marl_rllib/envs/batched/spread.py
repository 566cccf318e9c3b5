"""Cooperative navigation: N agents cover N landmarks without colliding."""

import torch
from torch import Tensor

from marl_rllib.envs.batched.base import number, whole
from marl_rllib.envs.batched.particles import MOST_BODIES, Body, ParticleEnv


class SimpleSpread(ParticleEnv):
    """The twin of mpe2.simple_spread_v4."""

    def __init__(
        self,
        *,
        copies: int,
        device: torch.device,
        N: int = 3,
        local_ratio: float = 0.5,
        max_cycles: int = 25,
        continuous_actions: bool = False,
    ) -> None:
        whole("N", N, 1, MOST_BODIES)
        number("local_ratio", local_ratio, 0, 1)
        bodies = [Body(f"agent_{index}", observes=6 * N, radius=0.15) for index in range(N)]
        super().__init__(bodies, N, max_cycles, continuous_actions, copies, device)
        self._local_ratio = local_ratio
        self._silence = torch.zeros(copies, N, 2 * (N - 1), device=device)  # nobody speaks

    def observations(self) -> Tensor:
        around = [self.to_landmarks.flatten(2), self.to_others.flatten(2)]
        return torch.cat([self.velocity, self.position, *around, self._silence], -1)

    def rewards(self) -> Tensor:
        uncovered = self.landmark_distance.amin(1).sum(1, keepdim=True)
        return uncovered * (self._local_ratio - 1) - self.touching().sum(2) * self._local_ratio
