"""Simulators that wait for another program, and so leave the CPU idle."""

import os
import time

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

USUAL_STEP, SLOW_STEP, SLOW_SHARE, RESET = 0.002, 0.06, 0.05, 0.3  # in seconds, bar the share
SHORTEST, LONGEST = 50, 150
MEAN_STEP = SLOW_SHARE * SLOW_STEP + (1 - SLOW_SHARE) * USUAL_STEP
UNEVEN_RATE = 1 / (MEAN_STEP + RESET / ((SHORTEST + LONGEST) / 2))  # of a copy that never idles
STEADY_STEP, TIMES_SLOWER = 0.01, 5


class Waiting(ParallelEnv):
    """Each of two agents is paid for repeating its cue."""

    metadata = {"name": "waiting"}
    render_mode = None
    possible_agents = ["agent_0", "agent_1"]
    process = None  # that `random` was made in; a trainer that forks would otherwise share it

    def observation_space(self, agent):
        return spaces.Box(0, 1, (3,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def _deal(self):
        self.cues = dict(zip(self.possible_agents, self.random.integers(3, size=2), strict=True))
        return {agent: np.eye(3, dtype=np.float32)[cue] for agent, cue in self.cues.items()}

    def reset(self, seed=None, options=None):
        if seed is not None or self.process != os.getpid():
            self.random, self.process = np.random.default_rng(seed), os.getpid()
        self.agents, self.left = (
            self.possible_agents[:],
            self.random.integers(SHORTEST, LONGEST + 1),
        )
        return self._deal(), {agent: {} for agent in self.agents}

    def step(self, actions):
        paid = {agent: float(actions[agent] == cue) for agent, cue in self.cues.items()}
        self.left -= 1
        self.agents = self.agents if self.left else []
        ended, infos = dict.fromkeys(paid, not self.left), {agent: {} for agent in paid}
        return self._deal(), paid, ended, dict.fromkeys(paid, False), infos


class UnevenSteps(Waiting):
    def reset(self, seed=None, options=None):
        time.sleep(RESET)
        return super().reset(seed, options)

    def step(self, actions):
        time.sleep(SLOW_STEP if self.random.random() < SLOW_SHARE else USUAL_STEP)
        return super().step(actions)


class SlowOnOneRunner(Waiting):
    def __init__(self, config):
        self.seconds = STEADY_STEP * (TIMES_SLOWER if config.worker_index == 4 else 1)

    def step(self, actions):
        time.sleep(self.seconds)
        return super().step(actions)
