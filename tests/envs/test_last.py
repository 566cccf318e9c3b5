"""In turn-based play, an agent is given exactly what last() reports."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.utils.wrappers import BaseWrapper, OrderEnforcingWrapper

from marl_rllib.envs.loading.make import make_env
from tests.support.quirks import settings

TURNS = 5


def only(time):
    return np.eye(3, dtype=np.int8)[time % 3]


class Clock(AECEnv):
    """Two players see the time, and take turns until it runs out."""

    metadata = {"name": "clock"}
    possible_agents = ["a", "b"]
    limit = TURNS

    def observation_space(self, agent):
        return spaces.Box(0, 99, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return np.float32([self.time])

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.time = self.possible_agents[:], "a", 0
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if action is None:
            self.truncations = dict.fromkeys(self.agents, True)
            self._was_dead_step(action)
            return
        self.time += 1
        self.agent_selection = self.agents[self.time % 2]
        self.truncations = dict.fromkeys(self.agents, self.time == self.limit)


class MasksAsItObserves(Clock):
    def observe(self, agent):
        self.infos[agent] = {"action_mask": only(self.time)}
        return super().observe(agent) + 10


class AddsInLast:
    def last(self, observe=True):
        seen, *rest, _ = super().last(observe)
        return seen + 10 if observe else None, *rest, {"action_mask": only(self.time)}


class OwnLast(AddsInLast, Clock):
    pass


class WrappedLast(AddsInLast, BaseWrapper):
    pass


class EndsInLast(OwnLast):
    limit = None

    def last(self):
        seen, reward, ended, _, info = super().last()
        return seen, reward, ended, self.time == TURNS, info


@pytest.mark.parametrize(
    "make",
    [
        MasksAsItObserves,
        lambda: OrderEnforcingWrapper(MasksAsItObserves()),
        OwnLast,
        lambda: WrappedLast(Clock()),
        EndsInLast,
    ],
)
def test_observations_masks_and_the_end_are_those_of_last(make):
    env = make_env(settings(make), 1)
    seen = env.reset()
    for time in range(TURNS + 1):
        assert seen.obs[0, time % 2].tolist() == [time + 10]
        assert seen.legal[0, time % 2].tolist() == only(time).tolist()
        if time < TURNS:
            step = env.step(torch.zeros(1, 2, dtype=torch.long))
            assert step.truncated.item() == (time == TURNS - 1)
            seen = step.observation


def test_last_is_called_once_for_each_turn():
    calls = []

    class Counted(Clock):
        def last(self, observe=True):
            calls.append(self.time)
            return super().last(observe)

    env = make_env(settings(Counted), 1)
    calls.clear()
    env.reset()
    for _ in range(3):
        env.step(torch.zeros(1, 2, dtype=torch.long))
    assert calls == [0, 1, 2, 3]


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("flags", ["terminations", "truncations"])
def test_an_episode_goes_on_if_all_agents_get_a_new_life(together, flags):
    class Reborn(Clock):
        """Each turn pays its mover 1. All are done after the second, and come back."""

        def step(self, action):
            mover = self.agent_selection
            self._cumulative_rewards[mover] = 0
            if action is None and self.time == 2:
                getattr(self, flags).update(dict.fromkeys(self.agents if together else [mover], 0))
                self.agent_selection = "a" if together or mover == "b" else "b"
                return
            super().step(action)
            if action is not None:
                self._cumulative_rewards[mover] = 1
            if self.time == 2:
                getattr(self, flags).update(dict.fromkeys(self.agents, True))

    env = make_env(settings(Reborn), 1)
    env.reset()
    steps = [env.step(torch.zeros(1, 2, dtype=torch.long)) for _ in range(TURNS)]
    assert [bool(it.terminated | it.truncated) for it in steps] == [False] * 4 + [True]
    assert sum(it.reward for it in steps).tolist() == [[3, 2]]
