"""Copies of a PettingZoo parallel environment behind the batched protocol."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from marl_rllib.envs.dicts import DenseObservations
from marl_rllib.envs.magent import MAgent
from marl_rllib.envs.protocol import BatchedEnv, Observation, Step
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.seeds import derive

_RESET = ("observations", "infos")
_STEP = ("observations", "rewards", "terminations", "truncations", "infos")


def _checked(result: Any, method: str, names: tuple[str, ...]) -> Any:
    """`result`, if it is what PettingZoo's parallel interface promises. Infos may be None."""
    whole = isinstance(result, tuple | list) and len(result) == len(names)
    if not whole or not all(isinstance(part, dict | Mapping) for part in result[:-1]):
        raise InputError(f"{method}() must return {', '.join(names)}, each a dict by agent")
    return result


def _number(reward: Any, agent: Any) -> float:
    try:
        return float(reward.item() if hasattr(reward, "item") else reward)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"the reward of agent {agent!r} is not one number: {reward!r}") from None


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
        self._magents = [MAgent.inside(env) for env in self.envs]
        self.won_by_survival = bool(self._magents[0] and self._magents[0].won_by_survival)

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
            state = self._state_of(env) if callable(getattr(env, "state", None)) else None
        except NotImplementedError:
            state = None
        except AttributeError as error:
            # A wrapper may pass the call on to nothing, and PettingZoo's refusal needs `metadata`.
            if error.name not in ("state", "metadata"):
                raise
            state = None
        self.has_state = state is not None
        self.spec = spec.with_joined_state()
        if state is not None:
            space = getattr(env, "state_space", None)
            known = isinstance(space, spaces.Box) and math.prod(space.shape) == state.size
            self.spec = replace(spec, state_size=state.size, state_space=space if known else None)

    @staticmethod
    def _state_of(env: Any) -> NDArray[Any] | None:
        if (state := env.state()) is None:
            return None
        if isinstance(getattr(env, "state_space", None), spaces.Dict | spaces.Tuple):
            state = spaces.flatten(env.state_space, state)
        try:
            return np.asarray(state, np.float32).reshape(-1)
        except (TypeError, ValueError):
            raise InputError("state() must give an array, or a value of `state_space`") from None

    def seed(self, seed: int) -> None:
        # 31 bits, because some environments hand the seed to C or to numpy's legacy generator.
        self._seeds = [derive(seed, "copy", copy) % 2**31 for copy in range(self.copies)]

    def reset(self, mask: Tensor | None = None) -> Observation:
        for copy in range(self.copies) if mask is None else mask.nonzero().flatten().tolist():
            seed, self._seeds[copy] = self._seeds[copy], None
            observations, infos = _checked(self.envs[copy].reset(seed=seed), "reset", _RESET)
            self._write(copy, observations, infos)
            self._only_present_agents_act(copy)
            self._dense.alive[copy] = self._dense.acting[copy]
            self._write_state(copy)
        return self._observe()

    def step(self, action: Tensor) -> Step:
        dense, codecs = self._dense, self.spec.action_codecs
        actions = action.cpu().numpy()
        reward = np.zeros((self.copies, self.spec.size), np.float32)
        over = np.zeros(self.copies, bool)
        survivors = dense.acting.copy()
        for copy, env in enumerate(self.envs):
            chosen = {
                self._ids[index]: codecs[index].decode(actions[copy, index])
                for index in dense.acting[copy].nonzero()[0]
            }
            observations, rewards, terminations, truncations, infos = _checked(
                env.step(chosen), "step", _STEP
            )
            # An agent that times out without a final observation bootstraps from its last one.
            unseen = [a for a, out in truncations.items() if out and a not in observations]
            self._write(copy, observations, infos, keep=[dense.index(agent) for agent in unseen])
            for agent, value in rewards.items():
                reward[copy, dense.index(agent)] = _number(value, agent)
            over[copy] = self._settle(copy, terminations, truncations)
            if dense.alive[copy].any():  # nothing reads a terminal state, and MAgent2's raises
                self._write_state(copy)
                survivors[copy] = dense.alive[copy]
            elif magent := self._magents[copy]:
                survivors[copy] = False
                survivors[copy, list(map(dense.index, magent.positions()))] = True
        goes_on = dense.alive.any(1)
        return Step(
            observation=self._observe(),
            reward=torch.from_numpy(reward),
            terminated=torch.from_numpy(over & ~goes_on),
            truncated=torch.from_numpy(over & goes_on),
            survivors=torch.from_numpy(survivors),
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

    def _write(
        self, copy: int, observations: Mapping[Any, Any], infos: Any, keep: Sequence[int] = ()
    ) -> None:
        self._dense.write(copy, observations, infos or {}, keep)
        if self.with_places:
            self._dense.locate(copy, infos or {}, self._magents[copy])

    def _write_state(self, copy: int) -> None:
        if self.with_state and self.has_state:
            state = self._state_of(self.envs[copy])
            if state is None or state.size != self.spec.state_size:
                raise InputError(
                    f"state() gave {self.spec.state_size} values at first, and then "
                    f"{0 if state is None else state.size}. Keep its size when agents leave."
                )
            self._states[copy] = state

    def _observe(self) -> Observation:
        state = self._states if self.has_state else self._dense.obs.reshape(self.copies, -1)
        return self._dense.read(state if self.with_state else state[:, :0])

    def close(self) -> None:
        self._closing.close()
