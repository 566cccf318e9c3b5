"""PettingZoo's two interfaces."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

from marl_rllib.envs.magent import MAgent
from marl_rllib.envs.simulators.base import (
    About,
    Outcome,
    Simulator,
    by_agent,
    flagged,
    spaces_of,
    unpacked,
    without,
)
from marl_rllib.errors import InputError

STEP = ("observations", "rewards", "terminations", "truncations", "infos")


class _PettingZoo(Simulator):
    turn_based = False

    def about(self) -> About:
        agents = list(getattr(self.env, "possible_agents", None) or getattr(self.env, "agents", ()))
        if not agents:
            raise InputError("the environment must list all its agents in `possible_agents`")
        return About(
            interface=self.interface,
            agents=agents,
            observation_spaces=spaces_of(self.env, "observation", agents),
            action_spaces=spaces_of(self.env, "action", agents),
            state_space=getattr(self.env, "state_space", None),
            turn_based=self.turn_based,
        )


class Parallel(_PettingZoo):
    interface = "PettingZoo parallel"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._magent = MAgent.inside(env)
        self._gone: set[Any] = set()

    def about(self) -> About:
        about = super().about()
        about.won_by_survival = bool(self._magent and self._magent.won_by_survival)
        return about

    def reset(self, seed: int | None) -> Outcome:
        observations, infos = unpacked(self.env.reset(seed=seed), "reset", "observations", "infos")
        self._gone = set()
        return self._outcome(observations, infos, {}, (), ())

    def step(self, actions: dict[Any, Any]) -> Outcome:
        acted = without(actions, self._gone)
        observations, rewards, ended, out, infos = unpacked(self.env.step(actions), "step", *STEP)
        everyone = dict.fromkeys([*acted, *by_agent(observations, "observations")])
        outcome = self._outcome(
            observations,
            infos,
            by_agent(rewards, "rewards", acted),
            flagged(ended, "terminations", everyone),
            flagged(out, "truncations", everyone),
        )
        if self._magent and not outcome.playing:
            outcome.survivors = self._magent.positions()
        return outcome

    def _outcome(
        self,
        observations: Any,
        infos: Any,
        rewards: Mapping[Any, Any],
        terminated: Collection[Any],
        truncated: Collection[Any],
    ) -> Outcome:
        """Some environments observe agents that are not in play, or leave them in `agents`."""
        observations = by_agent(observations, "observations")
        listed = list(getattr(self.env, "agents", observations))
        if self._gone or terminated or truncated:
            self._gone = {*without(self._gone, observations), *terminated, *truncated}
        playing = without(listed, self._gone)
        for agent in playing:
            if agent not in observations:
                raise InputError(f"agent {agent!r} is in `agents`, and has no observation")
        infos = infos if isinstance(infos, dict | Mapping) else {}
        return Outcome(
            observations=observations,
            playing=playing,
            expected=listed,
            infos=infos,
            shared_info=infos,
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
        )

    def positions(self) -> Mapping[Any, Any]:
        return self._magent.positions() if self._magent else {}


class AEC(_PettingZoo):
    """A step is one agent's turn. The turns that only take dead agents away are not steps."""

    interface = "PettingZoo turn-based (AEC)"
    turn_based = True

    def reset(self, seed: int | None) -> Outcome:
        self.env.reset(seed=seed)
        self._gone: set[Any] = set()
        return self._outcome({})

    def step(self, actions: dict[Any, Any]) -> Outcome:
        self.env.step(actions[self.env.agent_selection])
        return self._outcome(dict(self.env.rewards))

    def _outcome(self, rewards: Mapping[Any, Any]) -> Outcome:
        env, observations = self.env, {}
        infos: dict[Any, Any] = {}
        terminated: list[Any] = []
        truncated: list[Any] = []
        for _ in range(len(env.agents) + 1):
            infos |= dict(env.infos)
            self._gone &= set(env.agents)  # one that was taken away may come back
            for agent in without(env.agents, self._gone):
                if env.terminations[agent]:
                    terminated.append(agent)
                elif env.truncations[agent]:
                    truncated.append(agent)
                    observations[agent] = copy.deepcopy(env.observe(agent))
            self._gone.update(terminated, truncated)
            playing = without(env.agents, self._gone)
            if not playing or env.agent_selection in playing:
                break
            env.step(None)
        else:
            raise InputError(f"agent {env.agent_selection!r} is done, and keeps getting the turn")
        turn = [env.agent_selection] if env.agents else []
        if playing:
            observations[turn[0]] = env.observe(turn[0])
        return Outcome(
            observations=observations,
            playing=playing,
            expected=turn,
            infos=infos,
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            next_in_turn=turn,
        )
