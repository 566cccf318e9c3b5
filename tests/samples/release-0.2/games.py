"""The environments and the wrapper of the samples that version 0.2 made."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper


class Signs(ParallelEnv):
    """Each agent sees two numbers, and earns 1 for naming the sign of the first."""

    metadata = {"name": "signs"}
    render_mode = None

    def __init__(self, length=3):
        self.possible_agents, self.length = ["agent_0", "agent_1"], length
        self.seen, self.choices = spaces.Box(-9, 9, (2,)), spaces.Discrete(2)
        self.random = np.random.default_rng()

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.choices

    def deal(self):
        numbers = self.random.uniform(-1, 1, (2, 2)).astype(np.float32)
        self.numbers = dict(zip(self.possible_agents, numbers, strict=True))
        return dict(self.numbers)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.clock = list(self.possible_agents), 0
        return self.deal(), {agent: {} for agent in self.agents}

    def step(self, actions):
        agents, self.clock = self.agents, self.clock + 1
        rewards = {each: float(actions[each] == (self.numbers[each][0] > 0)) for each in agents}
        over = self.clock == self.length
        self.agents = [] if over else agents
        ends = dict.fromkeys(agents, over), dict.fromkeys(agents, False)
        return self.deal(), rewards, *ends, {agent: {} for agent in agents}


class Scaled(BaseParallelWrapper):
    def __init__(self, env, factor=1.0):
        super().__init__(env)
        self.factor = factor

    def scale(self, observations):
        return {agent: self.factor * seen for agent, seen in observations.items()}

    def reset(self, seed=None, options=None):
        observations, infos = self.env.reset(seed=seed, options=options)
        return self.scale(observations), infos

    def step(self, actions):
        observations, *rest = self.env.step(actions)
        return self.scale(observations), *rest


class Nim(AECEnv):
    """Two players take 1 to 3 stones in turn, and the one who takes the last wins."""

    metadata = {"name": "nim"}
    render_mode = None

    def __init__(self, stones=7):
        self.possible_agents, self.most = ["player_0", "player_1"], stones
        pile, mask = spaces.Box(0, 1, (stones + 1,)), spaces.Box(0, 1, (3,), np.int8)
        self.seen = spaces.Dict({"observation": pile, "action_mask": mask})
        self.choices, self.random = spaces.Discrete(3), np.random.default_rng()

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.choices

    def observe(self, agent):
        return {
            "observation": np.eye(self.most + 1, dtype=np.float32)[self.stones],
            "action_mask": (np.arange(3) < self.stones).astype(np.int8),
        }

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.stones = int(self.random.integers(4, self.most + 1))
        self.agents, self.agent_selection = list(self.possible_agents), "player_0"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        player = self.agent_selection
        if self.terminations[player]:
            self._was_dead_step(action)
            return
        assert action < self.stones
        self.stones -= int(action) + 1
        (self.agent_selection,) = set(self.agents) - {player}
        if not self.stones:
            self.rewards = {player: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
