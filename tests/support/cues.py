"""Small games in which an agent sees a cue and is paid for repeating it, each with one twist."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from ray.rllib.env.multi_agent_env import MultiAgentEnv

CUES = np.eye(3, dtype=np.float32)


class Cues(ParallelEnv):
    """Over four rounds, the best return is 4 and random play earns 4/3."""

    metadata = {"name": "cues"}
    render_mode = None
    possible_agents = ["bot_0", "bot_1"]
    rounds = 4

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (3,), np.float64)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def show(self, agent, cue):
        return CUES[cue]

    def pay(self, right):
        """From whether each agent was right, to the rewards."""
        return right

    def deal(self):
        self.cues = {agent: int(self.random.integers(3)) for agent in self.possible_agents}
        return {agent: self.show(agent, cue) for agent, cue in self.cues.items()}

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.time = self.possible_agents[:], 0
        self.score = dict.fromkeys(self.agents, 0.0)
        return self.deal(), {}

    def step(self, actions):
        right = {agent: float(actions[agent] == self.cues[agent]) for agent in self.agents}
        self.score = {agent: self.score[agent] + right[agent] for agent in right}
        self.time += 1
        paid, over = self.pay(right), self.time == self.rounds
        self.agents = [] if over else self.agents
        infos = {agent: {"score": self.score[agent]} for agent in right}
        return self.deal(), paid, dict.fromkeys(right, over), dict.fromkeys(right, False), infos


def cues(**changes):
    return type("Twisted", (Cues,), changes)


class Contest(Cues):
    """At the end, the agent that was right most often gets `win`, and the others `loss`."""

    win, loss, draw = 1.0, 0.0, None  # with no `draw`, the leaders share the prize
    free_episodes = 0  # so many of an instance's first episodes pay nothing
    played = 0

    def pay(self, right):
        self.played += self.time == self.rounds
        if self.time < self.rounds or self.played <= self.free_episodes:
            return dict.fromkeys(right, 0.0)
        leaders = [agent for agent in right if self.score[agent] == max(self.score.values())]
        if len(leaders) > 1 and self.draw is not None:
            return dict.fromkeys(right, self.draw)
        prize = (self.win - self.loss) / len(leaders)
        return {agent: self.loss + prize * (agent in leaders) for agent in right}


def contest(**changes):
    return type("Twisted", (Contest,), changes)


class LateContest(Contest):
    """Random play with the planner's seeds never gets to see a prize."""

    loss = -1.0

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.played = 0
        return super().reset(seed, options)

    def __init__(self, free_episodes=60):
        self.free_episodes = free_episodes


class Asked(MultiAgentEnv):
    """Only the agents that are asked act."""

    def __init__(self, config=None):
        super().__init__()
        self.observation_space = spaces.Box(0, 1, (3,))
        self.action_space = spaces.Discrete(3)

    def ask(self, *agents):
        self.cues |= {agent: int(self.random.integers(3)) for agent in agents}
        return {agent: CUES[self.cues[agent]] for agent in agents}

    def reset(self, *, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.time, self.cues = 0, {}
        return self.ask(*self.openers()), {}


class Shifts(Asked):
    """The clerk acts at every step. Each manager acts once in its `period`, and is paid the time.

    All are shown the time, so that a row says which steps it holds.
    """

    period, length = {"clerk": 1, "chief": 1, "deputy": 1}, 60

    def __init__(self, config=None):
        super().__init__()
        self.possible_agents = self.agents = list(self.period)
        self.observation_space = spaces.Box(0, np.inf, (1,))

    def openers(self):
        return self.possible_agents

    def ask(self, *agents):
        return {agent: np.float32([self.time]) for agent in agents}

    def step(self, actions):
        self.time += 1
        due = [agent for agent, period in self.period.items() if self.time % period == 0]
        paid = dict.fromkeys(self.period, float(self.time))
        return self.ask(*due), paid, {"__all__": self.time == self.length}, {}, {}


class Taxis(Asked):
    """Six taxis come one after another, two at a time, under names that nothing lists."""

    def name(self, number):
        return f"taxi_{number + 100}"

    def openers(self):
        self.called = 2
        self.waiting = [self.name(0), self.name(1)]
        return self.waiting

    def step(self, actions):
        paid = {taxi: float(action == self.cues[taxi]) for taxi, action in actions.items()}
        over = self.called == 6
        self.waiting = [] if over else [self.name(self.called + each) for each in range(2)]
        self.called += 2
        ended = dict.fromkeys(actions, True) | {"__all__": over}
        return self.ask(*actions, *self.waiting), paid, ended, {}, {}
