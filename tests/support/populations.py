"""Environments with many agents, or with pictures."""

import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_rllib.envs.batched.base import FixedLengthEnv
from marl_rllib.envs.spaces.spec import EnvSpec

BATTLE = "magent2.environments.battle_v4"
SMALL_BATTLE = {"map_size": 12, "max_cycles": 20}


class Flock(ParallelEnv):
    """Birds that jump about and die, each observing its own number. `log` holds every step."""

    def __init__(self, size=9, teams=("bird",), tells=("position", "neighbors"), continuous=False):
        self.possible_agents = [f"{team}_{index}" for index in range(size) for team in teams]
        self.tells, self.log = tells, []
        self.actions = spaces.Box(-1, 1, (2,)) if continuous else spaces.Discrete(4)
        self.seen = spaces.Box(0, np.inf, (2,))

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.actions

    def observe(self, agents):
        everyone = self.possible_agents
        self.places = {
            agent: {
                "position": self.random.random(2).tolist(),
                "neighbors": self.random.choice(everyone, self.random.integers(5)).tolist(),
            }
            for agent in agents
        }
        infos = {a: {key: self.places[a][key] for key in self.tells} for a in agents}
        return {a: np.array([everyone.index(a), self.time], np.float32) for a in agents}, infos

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.time, self.agents = 0, list(self.possible_agents)
        return self.observe(self.agents)

    def step(self, actions):
        self.time += 1
        present = self.agents
        dead = {agent: self.random.random() < 0.15 for agent in present}
        self.agents = [agent for agent in present if not dead[agent] and self.time < 6]
        observations, infos = self.observe(present)
        living = [agent for agent in present if not dead[agent]]
        self.log.append((dict(actions), living, self.places))
        rewards = {agent: self.random.random() for agent in present}
        return observations, rewards, dead, dict.fromkeys(present, self.time == 6), infos


class Spot(FixedLengthEnv):
    """Two agents each earn 1 for naming the channel in which one pixel, anywhere, is lit."""

    def __init__(self, *, copies, device, continuous=False, side=6):
        picture = spaces.Box(0, 255, (side, side, 3), np.uint8)
        action = spaces.Box(0, 4, (1,)) if continuous else spaces.Discrete(3)
        spec = EnvSpec(("a_0", "a_1"), (picture,) * 2, (action,) * 2, 0).with_joined_state()
        super().__init__(spec, 5, copies, device)
        self.lit = self.draw()

    def draw(self):
        return torch.randint(self.spec.obs_size, (self.copies, 2), generator=self.generator)

    def restart(self, mask):
        self.lit = torch.where(mask[:, None], self.draw(), self.lit)

    def advance(self, action):
        channel, self.lit = self.lit % 3, self.draw()
        miss = action[..., 0] - 1 - channel if self.spec.continuous else action != channel
        return 1 - miss.float().abs()

    def look(self):
        obs = 255.0 * torch.nn.functional.one_hot(self.lit, self.spec.obs_size)
        return obs, obs.flatten(1)
