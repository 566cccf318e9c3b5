"""A small parallel game to hang quirks on, and ways to look at it."""

from unittest import mock

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_rllib.envs.settings import EnvSettings
from marl_rllib.planning.planner import make_plan
from marl_rllib.planning.probe import probe
from marl_rllib.planning.settings import TrialSettings


class Dice(ParallelEnv):
    """Two players each see a die, and earn its value. They throw four times."""

    metadata = {"name": "dice"}
    render_mode = None
    possible_agents = ["p_0", "p_1"]
    seen, done = spaces.Box(0, 6, (1,)), spaces.Discrete(3)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.done

    def start(self, seed):
        if seed is not None:
            self.random = np.random.default_rng(seed)

    def throw(self):
        self.dice = {agent: float(self.random.integers(1, 7)) for agent in self.agents}
        return {agent: np.float32([die]) for agent, die in self.dice.items()}

    def info(self):
        return {}

    def bend(self, seen, paid, ended):
        """Changes a step's results in place."""

    def reset(self, seed=None, options=None):
        self.start(seed)
        self.agents, self.time = self.possible_agents[:], 0
        return self.throw(), {agent: self.info() for agent in self.agents}

    def step(self, actions):
        self.time += 1
        present, paid = self.agents, dict(self.dice)
        seen, ended = self.throw(), dict.fromkeys(present, False)
        self.bend(seen, paid, ended)
        self.agents = [] if self.time == 4 else self.agents
        paid = {agent: paid[agent] for agent in paid if agent in present or paid[agent] < 0}
        out = dict.fromkeys(present, self.time == 4)
        return seen, paid, ended, out, {agent: self.info() for agent in present}


def dice(**changes):
    return type("Quirky", (Dice,), changes)


def settings(env, **section):
    return EnvSettings(id=env, **section)


def briefly(env, steps=16, *rest, **options):
    return probe(env, min(steps, 16), *rest, **options)


def planned(env, algorithm="iql", **section):
    trial = TrialSettings.parse({"env": {"id": env, **section}, "steps": 1_000})
    with mock.patch("marl_rllib.planning.survey.probe", briefly):  # for speed
        return make_plan(trial, {"name": algorithm, "hidden": [4]}, 0)
