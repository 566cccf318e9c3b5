"""Logs as a user would write them, and controllers for the tests' environments."""

import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_rllib.datasets.dataset import open_dataset
from marl_rllib.datasets.settings import DataSettings
from marl_rllib.datasets.table import LogTable
from tests.support.cues import Cues


class Dials(ParallelEnv):
    """One step, in which each agent should turn its dial to 1 more than it sees."""

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["left", "right"]
        self._random = np.random.default_rng(0)

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Box(-5, 5, (1,))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self._random = self._random if seed is None else np.random.default_rng(seed)
        self._seen = {agent: self._random.random(1, np.float32) for agent in self.agents}
        return self._seen, {agent: {} for agent in self.agents}

    def step(self, actions):
        paid = {a: -abs(float(actions[a][0] - self._seen[a][0] - 1)) for a in self.agents}
        self.agents = []
        flags = dict.fromkeys(paid, True), dict.fromkeys(paid, False)
        return self._seen, paid, *flags, {agent: {} for agent in paid}


def repeat(observations, infos):
    """The best play wherever a cue is to be repeated."""
    return {agent: int(np.argmax(cue)) for agent, cue in observations.items()}


def first_legal(observations, infos):
    """For Skirmish, whose actions start at 1."""
    return {agent: 1 + int(np.argmax(infos[agent]["action_mask"])) for agent in observations}


def cue_rows(episodes=6, skill=1.0):
    """Cues, played rightly with the chance `skill`, and otherwise at random."""
    env, random, rows = Cues(), np.random.default_rng(0), []
    for episode in range(episodes):
        seen, _ = env.reset(seed=episode)
        for step in range(env.rounds):
            best = repeat(seen, {})
            did = {a: best[a] if random.random() < skill else int(random.integers(3)) for a in best}
            after, paid, ended, cut, _ = env.step(did)
            rows += [
                {"episode": episode, "step": step, "agent": a, "observation": seen[a].tolist()}
                | {"action": did[a], "reward": paid[a], "terminated": ended[a], "truncated": cut[a]}
                for a in did
            ]
            seen = after
    return rows


def parquet(path, rows, **options):
    pq.write_table(pa.Table.from_pylist(rows), path, **options)
    return path


def spread_out(rows):
    """With a column for each value of a vector."""
    for row in rows:
        vectors = {k: v for k, v in row.items() if isinstance(v, list)}
        flat = {f"{k}_{i}": each for k, v in vectors.items() for i, each in enumerate(v)}
        yield {k: v for k, v in row.items() if k not in vectors} | flat


def sheet(path, rows, encoding="utf-8", **dialect):
    rows = list(spread_out(rows))
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, dict.fromkeys(k for row in rows for k in row), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def opened(path, spec=None, **settings):
    return open_dataset(LogTable(DataSettings.parse({"path": path, **settings})), spec)


def same_tapes(first, second):
    return all(np.array_equal(value, vars(second)[name]) for name, value in vars(first).items())
