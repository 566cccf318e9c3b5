"""An environment in which nothing happens, for anything from 20 to 60 steps."""

import torch
from gymnasium import spaces

from marl_rllib import BatchedEnv, EnvSpec, Observation, Step

SHORTEST, LONGEST = 20, 60


class Uneven(BatchedEnv):
    def __init__(self, copies, device):
        seen = spaces.Box(0, LONGEST, (1,))
        self.spec = EnvSpec(["agent_0", "agent_1"], [seen] * 2, [spaces.Discrete(2)] * 2)
        self.left = torch.zeros(copies, device=device)
        self.generator = torch.Generator(device)

    def seed(self, seed):
        self.generator.manual_seed(seed)

    def observe(self):
        return Observation(obs=self.left[:, None, None].expand(-1, 2, 1))

    def reset(self, mask):
        fresh = torch.empty_like(self.left).random_(SHORTEST, LONGEST + 1, generator=self.generator)
        self.left = torch.where(mask, fresh, self.left)
        return self.observe()

    def step(self, action):
        self.left = self.left - 1
        over, reward = self.left == 0, action.float().mean(1)
        never = torch.zeros_like(over)
        return Step(observation=self.observe(), reward=reward, terminated=over, truncated=never)
