"""RLlib's MultiAgentEnv, in which only the agents that are observed act next."""

from typing import Any

from gymnasium import spaces

from marl_rllib.envs.simulators.base import (
    ALL,
    About,
    Outcome,
    Simulator,
    by_agent,
    flagged,
    unpacked,
    without,
)
from marl_rllib.envs.simulators.pettingzoo import STEP
from marl_rllib.errors import InputError

COMMON = "__common__"


class MultiAgent(Simulator):
    interface = "RLlib MultiAgentEnv"

    def about(self) -> About:
        env = self.env
        agents = list(getattr(env, "possible_agents", ()) or getattr(env, "agents", ()))
        agents = agents or list(env.action_spaces or ()) or list(getattr(env, "_agent_ids", ()))
        if not agents and isinstance(env.action_space, spaces.Dict):
            agents = [
                key for key in env.action_space if self._playing.keys() <= set(env.action_space)
            ]
        agents = agents or list(self._playing)
        try:
            return About(
                interface=self.interface,
                agents=agents,
                observation_spaces=[env.get_observation_space(agent) for agent in agents],
                action_spaces=[env.get_action_space(agent) for agent in agents],
                state_space=getattr(env, "state_space", None),
                turn_based=True,
            )
        except KeyError as error:
            raise InputError(f"agent {error} has no observation or action space") from None

    def reset(self, seed: int | None) -> Outcome:
        observations, infos = unpacked(self.env.reset(seed=seed), "reset", "observations", "infos")
        self._playing = dict.fromkeys(by_agent(observations, "observations"))
        acting = list(observations)
        return Outcome(
            observations=observations, playing=acting, expected=acting, infos=infos or {}
        )

    def step(self, actions: dict[Any, Any]) -> Outcome:
        observations, rewards, ended, out, infos = unpacked(self.env.step(actions), "step", *STEP)
        everyone = self._playing | dict.fromkeys(by_agent(observations, "observations"))
        ended, truncated = (
            by_agent(ended, "terminations", everyone),
            flagged(out, "truncations", everyone),
        )
        # The end of all is a termination only for those that it is not a time limit for.
        terminated = flagged({**ended, ALL: False}, "terminations", everyone)
        terminated += without(everyone, terminated, truncated) * bool(ended.get(ALL))
        self._playing = dict.fromkeys(without(everyone, terminated, truncated))
        return Outcome(
            observations=observations,
            playing=list(self._playing),
            expected=[agent for agent in observations if agent in self._playing],
            infos=infos or {},
            shared_info=(infos or {}).get(COMMON, infos or {}),
            rewards=by_agent(rewards, "rewards", everyone),
            terminated=terminated,
            truncated=truncated,
        )
