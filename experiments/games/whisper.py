"""A game that only communication solves."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Whisper(ParallelEnv):
    """Agents sit in a ring, and each sees only the next one's cue. Naming its own earns 1.

    There are five rounds, so the best return is 5, and chance earns 5 / cues.
    """

    metadata = {"name": "whisper"}

    def __init__(self, agents: int = 3, cues: int = 4) -> None:
        self.possible_agents = [f"agent_{index}" for index in range(agents)]
        self.one_hot, self.random = np.eye(cues, dtype=np.float32), np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Box:
        return spaces.Box(0, 1, (len(self.one_hot),))

    def action_space(self, agent: str) -> spaces.Discrete:
        return spaces.Discrete(len(self.one_hot))

    def deal(self) -> tuple[dict, dict]:
        names = self.possible_agents
        self.cues = self.random.integers(len(self.one_hot), size=len(names))
        seen = dict(zip(names, self.one_hot[np.roll(self.cues, -1)], strict=True))
        return seen, {name: {"neighbors": [names[at - 1]]} for at, name in enumerate(names)}

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.round = list(self.possible_agents), 0
        return self.deal()

    def step(self, actions: dict) -> tuple[dict, ...]:
        names, self.round = self.agents, self.round + 1
        rewards = {name: float(actions[name] == self.cues[at]) for at, name in enumerate(names)}
        over = self.round == 5
        self.agents = [] if over else names
        seen, infos = self.deal()
        return seen, rewards, dict.fromkeys(names, over), dict.fromkeys(names, False), infos
