"""Environments that give one entry per agent in a list: Gymnasium's, and SMAC's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_rllib.envs.faults import warn_once
from marl_rllib.envs.python.simulator import (
    RESPAWNS,
    About,
    Outcome,
    Simulator,
    agents_infos,
    by_agent,
    flagged,
    reset_seeded,
    unpacked,
    without,
)
from marl_rllib.envs.spaces.gymnasium_spaces import from_gym
from marl_rllib.envs.spaces.observations import MASK_KEY, space_like
from marl_rllib.errors import InputError


def agent_names(count: int) -> list[str]:
    return [f"agent_{index}" for index in range(count)]


def listed(values: Any, agents: Sequence[Any], what: str) -> dict[Any, Any]:
    if isinstance(values, Mapping):
        return dict(values)
    if not hasattr(values, "__len__") or len(values) != len(agents):
        raise InputError(f"the {what} must have one entry for each of {len(agents)} agents")
    return dict(zip(agents, values, strict=True))


class _Listed(Simulator):
    """It takes an action for every agent at every step, even for one that is done."""

    agents: list[Any]

    def _outcome(
        self, observations: Any, info: Any, result: tuple[Any, Any, Any] | None
    ) -> Outcome:
        if result is None:
            self._playing, result = self.agents, ({}, False, False)
        rewards, ended, out = result
        acted = self._playing
        terminated = flagged(ended, "terminations", self.agents)
        truncated = flagged(out, "truncations", self.agents)
        if len(acted) < len(self.agents) and without(self.agents, acted, terminated, truncated):
            warn_once(RESPAWNS)
        self._playing = without(acted, terminated, truncated)
        infos, base = agents_infos(info, self.agents), getattr(self.env, "unwrapped", self.env)
        if hasattr(base, "get_avail_actions"):
            infos = agents_infos({**infos, MASK_KEY: base.get_avail_actions()}, self.agents)
        return Outcome(
            observations=listed(observations, self.agents, "observations"),
            playing=self._playing,
            expected=self.agents,
            infos=infos,
            shared_info=info if isinstance(info, Mapping) else {},
            rewards=by_agent(rewards, "rewards", self.agents),
            terminated=terminated,
            truncated=truncated,
        )


class Gymnasium(_Listed):
    """Its spaces are Tuples with an entry per agent, or Dicts by agent."""

    interface = "Gymnasium multi-agent"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._keyed = isinstance(from_gym(env.action_space), spaces.Dict)
        self.agents = list(env.action_space) if self._keyed else agent_names(len(env.action_space))

    @staticmethod
    def fits(env: Any) -> bool:
        seen, done = (
            from_gym(getattr(env, f"{it}_space", None)) for it in ("observation", "action")
        )
        if isinstance(seen, spaces.Dict) and isinstance(done, spaces.Dict):
            return set(seen) == set(done)
        lists = (spaces.Tuple, list, tuple)
        return isinstance(seen, lists) and isinstance(done, lists) and len(seen) == len(done)

    def about(self) -> About:
        keys = self.agents if self._keyed else range(len(self.agents))
        return About(
            interface=self.interface,
            agents=self.agents,
            observation_spaces=[self.env.observation_space[key] for key in keys],
            action_spaces=[self.env.action_space[key] for key in keys],
            state_space=getattr(getattr(self.env, "unwrapped", self.env), "state_space", None),
        )

    def reset(self, seed: int | None) -> Outcome:
        observations, info = unpacked(reset_seeded(self.env, seed), "reset", "observations", "info")
        return self._outcome(observations, info, None)

    def step(self, actions: dict[Any, Any]) -> Outcome:
        result = self.env.step(actions if self._keyed else tuple(actions.values()))
        names = ("observations", "reward", "terminated", "truncated", "info")
        observations, reward, ended, out, info = unpacked(result, "step", *names)
        return self._outcome(observations, info, (reward, ended, out))


class SMAC(_Listed):
    """A dead unit stays in play with only its no-op legal, as in SMAC's own trainers."""

    interface = "SMAC"

    @staticmethod
    def fits(env: Any) -> bool:
        return hasattr(env, "get_obs") and hasattr(env, "get_avail_actions")

    def about(self) -> About:
        return About(
            interface=self.interface,
            agents=self.agents,
            observation_spaces=[space_like(each) for each in self.env.get_obs()],
            action_spaces=[spaces.Discrete(len(each)) for each in self.env.get_avail_actions()],
        )

    def reset(self, seed: int | None) -> Outcome:
        reset_seeded(self.env, seed)
        self._time, observations = 0, self.env.get_obs()
        self.agents = agent_names(len(observations))
        return self._outcome(observations, {}, None)

    def step(self, actions: dict[Any, Any]) -> Outcome:
        result = self.env.step(list(actions.values()))
        self._time += 1
        if isinstance(result, tuple) and len(result) == 5:
            _, reward, ended, out, info = result
        else:
            reward, done, info = unpacked(result, "step", "reward", "done", "info")
            info = info or {}
            late = self._time >= (getattr(self.env, "episode_limit", None) or np.inf)
            out = bool(info.get("episode_limit", late and not info.get("battle_won")))
            ended = not out and done
        return self._outcome(self.env.get_obs(), info, (reward, ended, out))
