"""Tasks with a cost in their infos."""

import numpy as np
import torch
from gymnasium import spaces

from marl_rllib import EnvSpec
from marl_rllib.envs.batched.base import FixedLengthEnv
from tests.support.cues import Cues


class Road(FixedLengthEnv):
    """For ten steps, each driver sees a prize from 0 to 1, and earns it times its speed.

    Speed costs `unit` times its square. Going flat out earns 5 for a cost of 10. For a cost of 4,
    discrete drivers can earn 3.2, and those who ignore the prize earn 2.
    """

    def __init__(self, *, copies, device, continuous=False, unit=1.0):
        action = spaces.Box(0, 1, (1,)) if continuous else spaces.Discrete(2)
        spec = EnvSpec(("a_0", "a_1"), (spaces.Box(0, 1, (1,)),) * 2, (action,) * 2, state_size=2)
        super().__init__(spec, 10, copies, device)
        self.prize = self.speed = torch.zeros(copies, 2, device=device)
        self.unit = unit

    def restart(self, mask):
        self.prize = torch.where(mask[:, None], self._draw(self.copies, 2), self.prize)

    def advance(self, action):
        self.speed = action.float().view(self.copies, 2)
        earned, self.prize = self.prize * self.speed, self._draw(self.copies, 2)
        return earned

    def info(self):
        return {"cost": self.unit * self.speed.square(), "fuel": self.speed.sum(1)}

    def look(self):
        return self.prize.unsqueeze(-1), self.prize


class Tolls(Cues):
    """Each agent's toll is its action times `rate`, and the weather is the same for all."""

    def __init__(self, rate=1, bots=2):
        self.rate, self.possible_agents = rate, [f"bot_{n}" for n in range(bots)]

    def step(self, actions):
        *rest, _ = super().step(actions)
        infos = {agent: {"toll": np.float32(self.rate * it)} for agent, it in actions.items()}
        return *rest, infos | {"weather": self.time}
