"""Copies of a PettingZoo parallel environment behind the batched protocol."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from marl_rllib.envs.dicts import DenseObservations
from marl_rllib.envs.protocol import BatchedEnv, Observation, Step
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.seeds import derive


class PettingZooEnv(BatchedEnv):
    """The only place that loops over copies and agents in Python."""

    def __init__(self, make: Callable[[], Any], copies: int) -> None:
        self.copies = copies
        self.device = torch.device("cpu")
        self.envs: list[Any] = []
        self._closing = ExitStack()
        try:
            for _ in range(copies):
                self.envs.append(make())
                if hasattr(self.envs[-1], "close"):
                    self._closing.callback(self.envs[-1].close)
            self._describe(self.envs[0])
        except BaseException:
            self.close()
            raise
        self._dense = DenseObservations(self.spec, copies)
        self._states = np.zeros((copies, self.spec.state_size), np.float32)
        self._seeds: list[int | None] = [None] * copies

    def _describe(self, env: Any) -> None:
        env.reset(seed=0)  # many environments have no state, and some no agents, until then
        if not hasattr(env, "possible_agents"):
            raise InputError("the environment must list all its agents in `possible_agents`")
        self._ids = list(env.possible_agents)
        spec = EnvSpec(
            tuple(map(str, self._ids)),
            tuple(env.observation_space(agent) for agent in self._ids),
            tuple(env.action_space(agent) for agent in self._ids),
            state_size=0,
        )
        try:
            size, self.has_state = self._state_of(env).size, True
        except (NotImplementedError, AttributeError):
            size, self.has_state = spec.size * spec.obs_size, False
        self.spec = replace(spec, state_size=size)

    @staticmethod
    def _state_of(env: Any) -> NDArray[Any]:
        state = env.state()
        if state is None:
            raise NotImplementedError
        if isinstance(getattr(env, "state_space", None), spaces.Dict | spaces.Tuple):
            state = spaces.flatten(env.state_space, state)
        return np.asarray(state, np.float32).reshape(-1)

    def seed(self, seed: int) -> None:
        # 31 bits, because some environments hand the seed to C or to numpy's legacy generator.
        self._seeds = [derive(seed, "copy", copy) % 2**31 for copy in range(self.copies)]

    def reset(self, mask: Tensor | None = None) -> Observation:
        for copy in range(self.copies) if mask is None else mask.nonzero().flatten().tolist():
            seed, self._seeds[copy] = self._seeds[copy], None
            observations, infos = self.envs[copy].reset(seed=seed)
            self._write(copy, observations, infos)
            self._only_present_agents_act(copy)
            self._dense.alive[copy] = self._dense.acting[copy]
        return self._observe()

    def step(self, action: Tensor) -> Step:
        dense, codecs = self._dense, self.spec.action_codecs
        actions = action.cpu().numpy()
        reward = np.zeros((self.copies, self.spec.size), np.float32)
        over = np.zeros(self.copies, bool)
        for copy, env in enumerate(self.envs):
            chosen = {
                self._ids[index]: codecs[index].decode(actions[copy, index])
                for index in dense.acting[copy].nonzero()[0]
            }
            observations, rewards, terminations, truncations, infos = env.step(chosen)
            self._write(copy, observations, infos)
            for agent, value in rewards.items():
                reward[copy, dense.index(agent)] = value
            over[copy] = self._settle(copy, terminations, truncations)
        survivors = dense.alive.any(1)
        return Step(
            observation=self._observe(),
            reward=torch.from_numpy(reward),
            terminated=torch.from_numpy(over & ~survivors),
            truncated=torch.from_numpy(over & survivors),
        )

    def _settle(self, copy: int, ended: Mapping[Any, bool], timed_out: Mapping[Any, bool]) -> bool:
        """Marks who is still alive and who acts next. Returns whether the episode is over."""
        alive, acting = self._dense.alive[copy], self._dense.acting[copy]
        self._only_present_agents_act(copy)
        left = np.zeros_like(alive)
        left[[self._dense.index(agent) for agent, flag in timed_out.items() if flag]] = True
        alive &= acting | left
        alive[[self._dense.index(agent) for agent, flag in ended.items() if flag]] = False
        acting &= alive & ~left
        if acting.any():
            return False
        acting[:] = alive  # a time limit bootstraps as if the survivors went on
        return True

    def _only_present_agents_act(self, copy: int) -> None:
        """Some environments keep returning observations for agents that are not in play."""
        present = np.zeros(self.spec.size, bool)
        present[[self._dense.index(agent) for agent in self.envs[copy].agents]] = True
        self._dense.acting[copy] &= present

    def _write(self, copy: int, observations: Mapping[Any, Any], infos: Any) -> None:
        self._dense.write(copy, observations, infos or {})
        if self.with_state and self.has_state:
            self._states[copy] = self._state_of(self.envs[copy])

    def _observe(self) -> Observation:
        state = self._states if self.has_state else self._dense.obs.reshape(self.copies, -1)
        return self._dense.read(state if self.with_state else state[:, :0])

    def close(self) -> None:
        self._closing.close()
