"""Cooperative communication: a speaker sees which landmark a listener must reach."""

import torch
from torch import Tensor

from marl_rllib.envs.batched.particles import Body, GoalEnv

LANDMARKS = WORDS = 3


class SimpleSpeakerListener(GoalEnv):
    """The twin of mpe2.simple_speaker_listener_v4."""

    def __init__(
        self,
        *,
        copies: int,
        device: torch.device,
        max_cycles: int = 25,
        continuous_actions: bool = False,
    ) -> None:
        bodies = [
            Body("speaker_0", observes=3, radius=0.075, actions=WORDS, acceleration=0),
            Body("listener_0", observes=2 + 2 * LANDMARKS + WORDS, radius=0.075),
        ]
        super().__init__(bodies, LANDMARKS, max_cycles, continuous_actions, copies, device)
        self._words = torch.eye(WORDS, device=device)
        colours = 0.15 + 0.5 * self._words
        self._goal_colours = torch.nn.functional.pad(colours, (0, self.spec.obs_size - 3))
        self.said = torch.zeros(copies, WORDS, device=device)

    def restart(self, mask: Tensor) -> None:
        super().restart(mask)
        self.said = self.said.masked_fill(mask.unsqueeze(1), 0)

    def advance(self, action: Tensor) -> Tensor:
        self.said = action[:, 0, :WORDS] if self.spec.continuous else self._words[action[:, 0]]
        return super().advance(action)

    def observations(self) -> Tensor:
        heard = [self.velocity[:, 1], self.to_landmarks[:, 1].flatten(1), self.said]
        return torch.stack([self._goal_colours[self.goal], torch.cat(heard, -1)], 1)

    def rewards(self) -> Tensor:
        return -self.to_goal()[:, 1:].square().sum(-1).expand(-1, 2)
