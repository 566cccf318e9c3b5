"""Physical deception: N agents cover a goal among N landmarks, which an adversary must guess."""

import torch
from torch import Tensor

from marl_rllib.envs.batched.base import whole
from marl_rllib.envs.batched.particles import MOST_BODIES, Body, GoalEnv


class SimpleAdversary(GoalEnv):
    """The twin of mpe2.simple_adversary_v3."""

    def __init__(
        self,
        *,
        copies: int,
        device: torch.device,
        N: int = 2,
        max_cycles: int = 25,
        continuous_actions: bool = False,
    ) -> None:
        whole("N", N, 1, MOST_BODIES)
        bodies = [Body("adversary_0", observes=4 * N, radius=0.15)]
        bodies += [Body(f"agent_{index}", observes=4 * N + 2, radius=0.15) for index in range(N)]
        super().__init__(bodies, N, max_cycles, continuous_actions, copies, device)

    def observations(self) -> Tensor:
        around = torch.cat([self.to_landmarks.flatten(2), self.to_others.flatten(2)], -1)
        informed = torch.cat([self.to_goal()[:, 1:], around[:, 1:]], -1)
        return torch.cat([torch.nn.functional.pad(around[:, :1], (0, 2)), informed], 1)

    def rewards(self) -> Tensor:
        distance = self.to_goal().norm(dim=-1)
        adversary, agents = distance[:, :1], distance[:, 1:]
        lead = adversary - agents.amin(1, keepdim=True)
        return torch.cat([-adversary, lead.expand_as(agents)], 1)
