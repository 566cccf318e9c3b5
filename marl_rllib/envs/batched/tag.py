"""Predator and prey: slow adversaries chase fast agents around obstacles."""

import torch
from torch import Tensor

from marl_rllib.envs.batched.base import whole
from marl_rllib.envs.batched.particles import MOST_BODIES, Body, ParticleEnv

CATCH = 10.0


class SimpleTag(ParticleEnv):
    """The twin of mpe2.simple_tag_v4."""

    landmark_radius = 0.2
    landmark_range = 0.9

    def __init__(
        self,
        *,
        copies: int,
        device: torch.device,
        num_good: int = 1,
        num_adversaries: int = 3,
        num_obstacles: int = 2,
        max_cycles: int = 25,
        continuous_actions: bool = False,
    ) -> None:
        prey = whole("num_good", num_good, 1, MOST_BODIES)
        self._predators = whole("num_adversaries", num_adversaries, 1, MOST_BODIES)
        whole("num_obstacles", num_obstacles, 0, MOST_BODIES)
        size = 2 * (1 + num_obstacles + self._predators + 2 * prey)
        bodies = [
            Body(f"adversary_{index}", size, radius=0.075, acceleration=3, max_speed=1)
            for index in range(self._predators)
        ] + [
            Body(f"agent_{index}", size - 2, radius=0.05, acceleration=4, max_speed=1.3)
            for index in range(prey)
        ]
        super().__init__(bodies, num_obstacles, max_cycles, continuous_actions, copies, device)
        # Whose velocities each agent sees: the other prey's, and for prey a row of zeros (-1).
        everyone = range(len(bodies))
        watched = [[j for j in everyone[self._predators :] if j != i] + [-1] for i in everyone]
        self._watched = torch.tensor([row[:prey] for row in watched], device=device)

    def observations(self) -> Tensor:
        velocities = torch.nn.functional.pad(self.velocity, (0, 0, 0, 1))[:, self._watched]
        around = [part.flatten(2) for part in (self.to_landmarks, self.to_others, velocities)]
        return torch.cat([self.velocity, self.position, *around], -1)

    def rewards(self) -> Tensor:
        predators = self._predators
        caught = CATCH * self.touching()[:, predators:, :predators].sum(2)  # [E, prey]
        out = self.position[:, predators:].abs()
        fence = torch.where(
            out < 1, (10 * (out - 0.9)).clamp(min=0), (2 * out - 2).exp().clamp(max=10)
        )
        catches = caught.sum(1, keepdim=True).expand(-1, predators)
        return torch.cat([catches, -caught - fence.sum(2)], 1)
