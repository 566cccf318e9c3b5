"""Random schedules of joins, deaths and time-outs, against a plain loop for each agent."""

import numpy as np
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo import ParallelEnv

from tests.support.making import rig

# When an agent joins, how many steps it takes (0: it dies as it joins), and whether it dies.
lives = st.tuples(st.integers(0, 4), st.integers(0, 5), st.booleans())


def playable(schedule):
    """Someone is in play from the start until the last agent leaves."""
    end = max(join + length for join, length, _ in schedule)
    covered = all(any(j <= t < j + n for j, n, _ in schedule) for t in range(end))
    return end > 0 and covered and all(n or (j and dies) for j, n, dies in schedule)


class Scheduled(ParallelEnv):
    """Agent i observes (i, time), in an array that is reused, and earns 100 i + time."""

    def __init__(self, schedule, sloppy):
        """If `sloppy`, it never takes an agent off `agents`, and gives its flags as lists."""
        self.sloppy = sloppy
        self.schedule, self.possible_agents = schedule, list(range(len(schedule)))
        self.array = np.zeros((len(schedule), 2), np.float32)

    def observation_space(self, agent):
        return spaces.Box(0, 99, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self):
        now = [(i, j + n) for i, (j, n, _) in enumerate(self.schedule) if j <= self.time <= j + n]
        self.agents = [agent for agent, end in now if self.time < end]
        self.left = [agent for agent, end in now if self.time == end]
        if self.sloppy:
            now = [(i, j + n) for i, (j, n, _) in enumerate(self.schedule) if j <= self.time]
            self.agents = [agent for agent, _ in now]
        self.array[:] = [(agent, self.time) for agent in self.possible_agents]
        return {agent: self.array[agent] for agent, _ in reversed(now)}

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.observe(), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.time += 1
        seen = self.observe()
        dead = {agent: agent in self.left and self.schedule[agent][2] for agent in seen}
        out = {agent: agent in self.left and not dead[agent] for agent in seen}
        paid = [a for a in seen if self.time <= sum(self.schedule[a][:2])]
        if self.sloppy:
            dead, out = ([each.get(a, False) for a in self.possible_agents] for each in (dead, out))
        return seen, {agent: 100 * agent + self.time for agent in paid}, dead, out, {}


@settings(max_examples=40)
@given(
    st.lists(lives, min_size=1, max_size=4).map(lambda s: [(0, 2, True), *s]).filter(playable),
    st.integers(1, 4),
    st.booleans(),
)
def test_each_agent_gets_exactly_its_own_transitions(schedule, row_steps, sloppy):
    end = max(join + length for join, length, _ in schedule)
    trial = {
        "resources": {"envs": 1},
        "rollout": {"steps": row_steps},
        "teams": {"all": {"agents": "*"}},
    }
    made = rig(
        "iql", lambda: Scheduled(schedule, sloppy), {}, trial, gamma=0.5, normalize_rewards=False
    )
    found, returns = [], []
    played, wanted = 0, end * row_steps  # as many whole episodes as `row_steps`
    while played < wanted:
        sample = made.collector.collect()
        batch, steps = sample.batches["all"], made.method.agent_transitions(sample.batches["all"])
        returns += sample.episodes.returns.tolist()
        in_time = batch.valid.cumsum(1) <= wanted - played
        played += sample.env_steps
        for b, t, n in (steps.mask & in_time[..., None]).nonzero().tolist():
            discount = float(steps.discount[b, t, n])
            following = batch.obs[b, t + 1, n].tolist() if discount else None
            found.append(
                (batch.obs[b, t, n].tolist(), float(steps.reward[b, t, n]), discount, following)
            )
    expected, totals = [], []
    for agent, (join, length, dies) in enumerate(schedule):
        totals.append(sum(100 * agent + t for t in range(max(join, 1), join + length + 1)))
        for time in range(join, join + length):
            ends = dies and time + 1 == join + length
            following = None if ends else [agent, time + 1]
            expected.append(([agent, time], 100 * agent + time + 1, 0 if ends else 0.5, following))
    assert sorted(found, key=lambda each: each[0]) == sorted(
        expected * row_steps, key=lambda each: each[0]
    )
    assert returns[:row_steps] == [totals] * row_steps
