"""An environment with any number of agents and entities, and modules that look across agents."""

import numpy as np
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

ITEM = spaces.Box(-2, 2, (2,))
FREE = {"encoder": "attention", "agent_id": False}
MARKS = [1, {"name": "items", "size": 2, "count": "rest"}]


class Market(ParallelEnv):
    """Each agent may pass, or take an item. That pays 1 if it is the dearest, or for an agent whose
    taste is -1 the cheapest. There are three rounds, and some items are missing from each.
    """

    metadata = {"name": "market"}

    def __init__(self, agents=3, items=4, form="table", continuous=False, places="neighbors"):
        self.possible_agents = [f"buyer_{index}" for index in range(agents)]
        self.items, self.form, self.continuous, self.places = items, form, continuous, places
        self.random = np.random.default_rng(0)

    def observation_space(self, agent):
        if self.form == "flat":
            return spaces.Box(-2, 2, (1 + 2 * self.items,))
        table = spaces.Box(-2, 2, (self.items, 2))
        items = table if self.form == "table" else spaces.Sequence(ITEM)
        return spaces.Dict(taste=spaces.Box(-1, 1, (1,)), items=items)

    def action_space(self, agent):
        return spaces.Box(-1, 1, (2,)) if self.continuous else spaces.Discrete(1 + self.items)

    def offer(self):
        seen, infos, self.best = {}, {}, {}
        for at, agent in enumerate(self.agents):
            taste = self.random.choice([-1, 1], 1).astype(np.float32)
            count = self.random.integers(1, self.items + 1)
            table = np.zeros((self.items, 2), np.float32)
            table[:count, 0] = self.random.permutation(np.linspace(-2, 2, self.items))[:count]
            table[:count, 1] = 1
            self.best[agent] = 1 + np.argmax(table[:count, 0] * taste)
            items = table if self.form == "table" else tuple(table[:count])
            seen[agent] = {"taste": taste, "items": items}
            if self.form == "flat":
                seen[agent] = np.concatenate([taste, table.ravel()])
            places = {"neighbors": [self.agents[at - 1]], "position": [at, at**2]}
            infos[agent] = {key: it for key, it in places.items() if key == self.places}
            infos[agent]["action_mask"] = np.arange(1 + self.items) <= count
        return seen, infos

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.round = list(self.possible_agents), 0
        return self.offer()

    def step(self, actions):
        agents, self.round = self.agents, self.round + 1
        rewards = {agent: float(np.all(actions[agent] == self.best[agent])) for agent in agents}
        seen, infos = self.offer()
        self.agents = [] if self.round == 3 else agents
        ended = dict.fromkeys(agents, not self.agents)
        return seen, rewards, ended, dict.fromkeys(agents, False), infos


class Mean(torch.nn.Module):
    def __init__(self, width, gain=1.0):
        super().__init__()
        self.layer, self.gain = torch.nn.Linear(width, width), gain

    def forward(self, features, present):
        mean = features.sum(1, keepdim=True) / present.sum(1).clamp(min=1)[:, None, None]
        return features + self.gain * self.layer(mean)


def market(targets="items", **kwargs):
    """Its `env` section."""
    section = {"id": f"{__name__}:Market", "kwargs": kwargs}
    section |= {"targets": targets} if targets and not kwargs.get("continuous") else {}
    section |= {"entities": MARKS} if kwargs.get("form") == "flat" else {}
    return section | (
        {"max_entities": kwargs.get("items", 4)} if kwargs.get("form") == "list" else {}
    )
