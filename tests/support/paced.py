"""Copies whose steps take a random time that has nothing to do with their seeds."""

import os
import random
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

CUES = np.eye(3, dtype=np.float32)


class Jittery(ParallelEnv):
    """Agents are paid for repeating their cues, in episodes of 3 to 9 steps.

    Each copy appends a byte to its own file in `log` at every step.
    """

    metadata = {"name": "jittery"}
    render_mode = None
    possible_agents = ["bot_0", "bot_1"]

    def __init__(self, longest_wait=0.0, log=None, stuck_while=None):
        self.longest_wait, self.log, self.stuck_while = longest_wait, log, stuck_while

    def observation_space(self, agent):
        return spaces.Box(0, 1, (3,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def _deal(self):
        self.cues = {agent: self.random.integers(3) for agent in self.possible_agents}
        return {agent: CUES[cue] for agent, cue in self.cues.items()}

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.left = self.possible_agents[:], self.random.integers(3, 10)
        time.sleep(random.SystemRandom().uniform(0, self.longest_wait))
        return self._deal(), {}

    def step(self, actions):
        time.sleep(random.SystemRandom().uniform(0, self.longest_wait))
        if self.log:
            with Path(self.log, str(os.getpid())).open("ab") as file:
                file.write(b".")
        while self.stuck_while and Path(self.stuck_while, str(os.getpid())).exists():
            time.sleep(0.01)
        paid = {agent: float(actions[agent] == cue) for agent, cue in self.cues.items()}
        self.left -= 1
        self.agents = self.agents if self.left else []
        ended = dict.fromkeys(paid, not self.left)
        return self._deal(), paid, ended, dict.fromkeys(paid, False), {}


class SlowToEvaluate(Jittery):
    """Without runners, the copies that evaluate have the worker_index 1."""

    def __init__(self, config):
        super().__init__(**config)
        self.evaluates = config.worker_index == 1

    def step(self, actions):
        time.sleep(0.2 if self.evaluates else 0)
        return super().step(actions)


class BrokenToEvaluate(SlowToEvaluate):
    def step(self, actions):
        if self.evaluates:
            raise ValueError("no evaluations here")
        return super().step(actions)


@contextmanager
def paced_rig(algorithm, kwargs, copies=3, processes=3, trial=None, **settings):
    """A Rig whose `collector` is a PacedSource, and that source's environment."""
    # Not at the top, so that the copies' processes need not import torch.
    from marl_rllib.envs.loading.make import make_env
    from marl_rllib.training.paced.source import PacedSource
    from marl_rllib.training.source import Players
    from tests.support.making import rig

    def new_players():
        return Players({name: team.build_policy() for name, team in plan.teams.items()})

    resources = {"envs": copies, "processes": processes}
    trial = {"resources": resources, "evaluation": {"episodes": 0}, **(trial or {})}
    made = rig(algorithm, f"{__name__}:Jittery", {}, trial, **settings)
    plan = made.plan
    settings = plan.env.model_copy(update={"kwargs": kwargs})
    with closing(make_env(settings, plan.copies, processes=plan.processes)) as env:
        players = Players({team: method.policy for team, method in made.methods.items()})
        with closing(PacedSource(plan, env, players, 0, new_players)) as made.collector:
            yield made, env
