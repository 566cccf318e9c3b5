"""RLlib's MultiAgentEnv, in which only the agents that are observed act next."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gymnasium import spaces

from marl_rllib.envs.python.pettingzoo import STEP
from marl_rllib.envs.python.simulator import (
    ALL,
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
from marl_rllib.envs.spaces.gymnasium_spaces import Space
from marl_rllib.errors import InputError

COMMON = "__common__"
MOST_EMPTY_STEPS = 10_000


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
        if agents == list(getattr(env, "_agent_ids", ())):  # a set, whose order varies by process
            agents.sort(key=lambda agent: (len(str(agent)), str(agent)))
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

    def spaces(self, agent: Any) -> tuple[Space, Space]:
        return self.env.get_observation_space(agent), self.env.get_action_space(agent)

    def reset(self, seed: int | None) -> Outcome:
        observations, infos = unpacked(
            reset_seeded(self.env, seed), "reset", "observations", "infos"
        )
        self._playing = dict.fromkeys(by_agent(observations, "observations"))
        infos = agents_infos(infos, observations)
        acting = list(observations)
        return Outcome(
            observations=observations, playing=acting, expected=acting, infos=infos or {}
        )

    def step(self, actions: dict[Any, Any]) -> Outcome:
        """While nobody is in play and `__all__` says that it goes on, it waits for a newcomer."""
        first, goes_on = self._step(actions)
        outcome = first
        for _ in range(MOST_EMPTY_STEPS):
            if outcome.playing or not goes_on:
                return outcome
            later, goes_on = self._step({})
            paid = {a: outcome.rewards.get(a, 0) + reward for a, reward in later.rewards.items()}
            outcome = replace(
                later,
                rewards={**outcome.rewards, **paid},
                terminated=without(first.terminated, later.playing),
                truncated=first.truncated,
            )
        raise InputError(
            f"no agent is in play for {MOST_EMPTY_STEPS:,} steps, and `{ALL}` is false"
        )

    def _step(self, actions: dict[Any, Any]) -> tuple[Outcome, bool]:
        observations, rewards, ended, out, infos = unpacked(self.env.step(actions), "step", *STEP)
        everyone = self._playing | dict.fromkeys(by_agent(observations, "observations"))
        ended, truncated = (
            by_agent(ended, "terminations", everyone),
            flagged(out, "truncations", everyone),
        )
        # The end of all is a termination only for those that it is not a time limit for.
        terminated = flagged({**ended, ALL: False}, "terminations", everyone)
        if ended.get(ALL):
            terminated += without(everyone, terminated, truncated)
        self._playing = dict.fromkeys(without(everyone, terminated, truncated))
        goes_on = (
            ALL in ended and not ended[ALL] and not (isinstance(out, Mapping) and out.get(ALL))
        )
        outcome = Outcome(
            observations=observations,
            playing=list(self._playing),
            expected=[agent for agent in observations if agent in self._playing],
            infos=agents_infos(infos, observations),
            shared_info=(infos or {}).get(COMMON, infos or {}),
            rewards=by_agent(rewards, "rewards", everyone),
            terminated=terminated,
            truncated=truncated,
        )
        return outcome, goes_on
