"""Small environments for the tests."""

import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_rllib.envs.batched.base import FixedLengthEnv
from marl_rllib.envs.spaces.spec import EnvSpec


class Cue(FixedLengthEnv):
    """Two agents each see one of three cues, and earn 1 for repeating it. The best return is 5."""

    def __init__(self, *, copies, device, continuous=False):
        action = spaces.Box(0, 4, (1,)) if continuous else spaces.Discrete(3)
        spec = EnvSpec(("a_0", "a_1"), (spaces.Box(0, 1, (3,)),) * 2, (action,) * 2, state_size=6)
        super().__init__(spec, 5, copies, device)
        self.cue = torch.zeros(copies, 2, dtype=torch.long, device=device)

    def draw(self):
        return torch.randint(3, self.cue.shape, generator=self.generator, device=self.device)

    def restart(self, mask):
        self.cue = torch.where(mask[:, None], self.draw(), self.cue)

    def advance(self, action):
        miss = action[..., 0] - 1 - self.cue if self.spec.continuous else action != self.cue
        self.cue = self.draw()
        return 1 - miss.float().abs()

    def look(self):
        obs = torch.nn.functional.one_hot(self.cue, 3).float()
        return obs, obs.flatten(1)


class Vault(FixedLengthEnv):
    """Two agents each turn a key by repeating a cue, which costs 0.2. Two steps later the vault
    pays both 5, but only if both did. The best return is 4.8, and a short-sighted team earns 0.
    """

    terminates = True

    def __init__(self, *, copies, device, continuous=False):
        action = spaces.Box(0, 4, (1,)) if continuous else spaces.Discrete(3)
        spec = EnvSpec(("a_0", "a_1"), (spaces.Box(0, 2, (5,)),) * 2, (action,) * 2, state_size=10)
        super().__init__(spec, 3, copies, device)
        self.cue = torch.zeros(copies, 2, dtype=torch.long, device=device)
        self.open, self.stage = (torch.zeros(copies, 1, device=device) for _ in range(2))

    def restart(self, mask):
        drawn = torch.randint(3, self.cue.shape, generator=self.generator, device=self.device)
        self.cue = torch.where(mask[:, None], drawn, self.cue)
        self.open, self.stage = (it * ~mask[:, None] for it in (self.open, self.stage))

    def advance(self, action):
        miss = (action[..., 0] - 1 - self.cue) / 2 if self.spec.continuous else action != self.cue
        turned, first = (1 - miss.float().abs()).clamp(min=0), self.stage == 0
        reward = -0.2 * turned * first + 5 * self.open * (self.stage == 2)
        self.open = torch.where(first, turned.prod(1, keepdim=True), self.open)
        self.stage = self.stage + 1
        return reward

    def look(self):
        cues = torch.nn.functional.one_hot(self.cue, 3) * (self.stage == 0)[..., None]
        rest = torch.stack([self.open, self.stage], -1).expand(-1, 2, -1)
        obs = torch.cat([cues, rest], -1)
        return obs, obs.flatten(1)


class Skirmish(ParallelEnv):
    """Everything awkward at once, with actions that it checks.

    Agents have unlike spaces, die, time out one by one, and one joins late. Legal actions change,
    episodes end both ways at any length, and the observation arrays are reused.
    """

    metadata = {"name": "skirmish"}

    def __init__(self, continuous=False, limit=9, teams=("unit",)):
        self.possible_agents = [f"{team}_{index}" for team in teams for index in range(3)]
        self.sizes = dict(zip(self.possible_agents, [4, 3, 2] * len(teams), strict=True))
        self.arrays = {agent: np.zeros(size, np.float32) for agent, size in self.sizes.items()}
        self.continuous, self.limit = continuous, limit
        self.random = np.random.default_rng(0)

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (self.sizes[agent],))

    def action_space(self, agent):
        if self.continuous:
            return spaces.Box(-1, 3, (self.sizes[agent] - 1,))
        return spaces.Discrete(self.sizes[agent], start=1)

    def state(self):
        return np.array([self.time, len(self.agents)], np.float32)

    def observe(self, agents):
        self.masks = {}
        for agent in agents:
            self.arrays[agent][:] = self.random.normal(size=self.sizes[agent])
            self.masks[agent] = self.random.random(self.sizes[agent]) < 0.5
            self.masks[agent][self.random.integers(self.sizes[agent])] = True
        infos = {agent: {"action_mask": self.masks[agent]} for agent in agents}
        return {agent: self.arrays[agent] for agent in agents}, infos

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.time, self.agents = 0, self.possible_agents[:-1]
        return self.observe(self.agents)

    def step(self, actions):
        assert set(actions) >= set(self.agents)
        for agent in self.agents:
            assert self.action_space(agent).contains(actions[agent]), "outside the action space"
            assert self.continuous or self.masks[agent][actions[agent] - 1], "an illegal action"
        self.time += 1
        rewards = {a: float(self.arrays[a][0] + 0.1 * np.sum(actions[a])) for a in self.agents}
        present = self.agents + self.possible_agents[-1:] * (self.time == 2)
        fate = {agent: self.random.random() if agent in self.agents else 0.5 for agent in present}
        dead = {agent: fate[agent] < 0.15 for agent in present}
        out = {agent: self.time == self.limit or fate[agent] > 0.95 for agent in present}
        self.agents = [agent for agent in present if not (dead[agent] or out[agent])]
        observations, infos = self.observe(present)
        return observations, rewards, dead, out, infos


class Faulty(Skirmish):
    """Goes wrong after `after` steps of one instance."""

    def __init__(self, fault="raise", after=300):
        super().__init__()
        self.fault, self.left = fault, after

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        self.left -= 1
        if self.left < 0 and "unit_1" in rewards:
            if self.fault == "raise":
                raise KeyError("the simulator broke")
            if self.fault == "reward":
                rewards["unit_1"] = float("inf")
            else:
                observations["unit_1"] = np.full(3 if self.fault == "nan" else 7, np.nan)
        return observations, rewards, *rest
