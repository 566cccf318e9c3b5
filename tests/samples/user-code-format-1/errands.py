"""The environment of the recurrent samples. Each observation says which step it is."""

import torch
from gymnasium import spaces

from marl_rllib import BatchedEnv, EnvSpec, Observation, Step

LIMIT = 9


class Errands(BatchedEnv):
    """Two agents earn 1 for naming a sign. An episode ends after 3 steps or more, or at the limit.

    An agent sees its signed number, its copy, the episode's steps so far, and the copy's in all.
    """

    def __init__(self, copies, device):
        seen = spaces.Box(-torch.inf, torch.inf, (4,))
        self.spec = EnvSpec(["agent_0", "agent_1"], [seen] * 2, [spaces.Discrete(2)] * 2)
        self.generator = torch.Generator(device)
        self.number = torch.zeros(copies, 2, device=device)
        self.length, self.clock, self.age = torch.zeros(3, copies, device=device)

    def seed(self, seed):
        self.generator.manual_seed(seed)

    def observation(self):
        copy = torch.arange(len(self.age)).to(self.age)
        when = torch.stack([copy, self.clock, self.age], -1)[:, None].expand(-1, 2, -1)
        return Observation(obs=torch.cat([self.number[..., None], when], -1))

    def reset(self, mask):
        length = torch.empty_like(self.length).random_(3, LIMIT + 4, generator=self.generator)
        self.length = torch.where(mask, length, self.length)
        self.clock = torch.where(mask, 0, self.clock)
        return self.observation()

    def step(self, action):
        reward = action == (self.number > 0)
        self.clock, self.age = self.clock + 1, self.age + 1
        self.number = torch.empty_like(self.number).uniform_(-1, 1, generator=self.generator)
        over = self.clock == self.length
        cut = (self.clock == LIMIT) & ~over
        return Step(observation=self.observation(), reward=reward, terminated=over, truncated=cut)

    def get_state(self):
        tensors = {name: getattr(self, name) for name in ("number", "length", "clock", "age")}
        return {"tensors": tensors, "generator": self.generator.get_state()}

    def set_state(self, state):
        vars(self).update(state["tensors"])
        self.generator.set_state(state["generator"])
