"""PettingZoo's parallel interface, and what the turn-based one shares with it."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers import AssertOutOfBoundsWrapper, OrderEnforcingWrapper

from marl_rllib.envs.python.magent import MAgent
from marl_rllib.envs.python.simulator import (
    ALL,
    About,
    Outcome,
    Simulator,
    agents_infos,
    by_agent,
    flagged,
    none_raised,
    reset_seeded,
    spaces_of,
    unpacked,
    without,
)
from marl_rllib.envs.spaces.gymnasium_spaces import Space
from marl_rllib.errors import InputError

STEP = ("observations", "rewards", "terminations", "truncations", "infos")
# To see whether an episode goes on, it is played on for this many times its steps, or at least:
TIMES_AS_LONG, LEAST_STEPS_ON = 10, 1_000
LONGEST_DEATH = 100  # after so many more steps with every flag raised, it is over
_DICTS = {dict, defaultdict}
_ONLY_CHECKING = (OrderEnforcingWrapper, AssertOutOfBoundsWrapper)


class PettingZoo(Simulator):
    turn_based = False

    def about(self) -> About:
        agents = getattr(self.env, "possible_agents", None) or getattr(self.env, "agents", ())
        agents = sorted(agents, key=str) if isinstance(agents, set) else list(agents)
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

    def spaces(self, agent: Any) -> tuple[Space, Space]:
        (seen,), (done,) = (spaces_of(self.env, it, [agent]) for it in ("observation", "action"))
        return seen, done


class Parallel(PettingZoo):
    interface = "PettingZoo parallel"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._magent = MAgent.inside(env)
        self._gone: set[Any] = set()  # flagged as done, and still in `agents`
        self._flagged: set[Any] = set()  # those, and the ones whose flags have been lowered since
        self.converted = type(env) is aec_to_parallel_wrapper
        self.by_turns = False  # whether to take a converted environment's turns here

    def _step(self, actions: dict[Any, Any]) -> Any:
        return _cycle(self.env, actions) if self.by_turns else self.env.step(actions)

    def about(self) -> About:
        about = super().about()
        about.won_by_survival = bool(self._magent and self._magent.won_by_survival)
        return about

    def reset(self, seed: int | None) -> Outcome:
        result = reset_seeded(self.env, seed)
        observations, infos = unpacked(result, "reset", "observations", "infos")
        self._gone, self._flagged = set(), set()
        self._possible = list(getattr(self.env, "possible_agents", ()))
        return self._outcome(observations, infos, {}, (), ())

    def step(self, actions: dict[Any, Any]) -> Outcome:
        result = unpacked(self._step(actions), "step", *STEP)
        observations, rewards, ended, out, infos = result
        if not self._flagged and set(map(type, result)) <= _DICTS and none_raised(ended, out):
            listed = [*observations]  # most steps are like this, and need none of what follows
            if listed == [*getattr(self.env, "agents", listed)] == [*infos]:
                return Outcome(
                    observations=observations,
                    playing=listed,
                    expected=listed,
                    infos=infos,
                    rewards=rewards,
                )
        acted = without(actions, self._gone)
        orders = (
            self._possible,
            actions,
            [*acted, *without(by_agent(observations, "observations"), actions)],
        )
        truncated, terminated = (
            flagged(out, "truncations", *orders),
            flagged(ended, "terminations", *orders),
        )
        if terminated and truncated and isinstance(ended, Mapping) and ended.get(ALL):
            terminated = [
                agent for agent in terminated if ended.get(agent) or agent not in truncated
            ]
        if self._gone and isinstance(ended, Mapping):  # a flag that is lowered gives a new life
            lowered = without(self._gone & ended.keys(), terminated, truncated)
            self._gone -= {agent for agent in lowered if observations.get(agent) is not None}
        rewards = by_agent(rewards, "rewards", *orders[:2], acted)
        outcome = self._outcome(observations, infos, rewards, terminated, truncated)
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
        if self._flagged or terminated or truncated:  # one taken off the list may come back
            self._gone = {*self._gone, *terminated, *truncated} & set(listed)
            self._flagged = (self._flagged | self._gone) & set(listed)
        playing = without(listed, self._gone)
        for agent in playing:
            if agent not in observations:
                raise InputError(f"agent {agent!r} is in `agents`, and has no observation")
        outcome = Outcome(
            observations=observations,
            playing=playing,
            expected=listed,
            infos=agents_infos(infos, self._possible),
            shared_info=infos if isinstance(infos, dict | Mapping) else {},
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
        )
        if not listed or without(listed, self._flagged) or (truncated and not playing):
            return outcome
        # Every agent has died once. Many environments end like this, and leave `agents` as it is.
        observed = playing or [agent for agent in listed if observations.get(agent) is not None]
        if not observed or not hasattr(self.env, "agents"):
            return replace(outcome, playing=[])
        going_on = replace(outcome, playing=observed, terminated=without(terminated, observed))
        return replace(outcome, playing=[], if_respawning=going_on)

    def plays_on(self, actions: dict[Any, Any], steps: int) -> bool:
        """It does if it brings an agent back to life, and empties `agents` later."""
        revived = False
        with suppress(Exception, SystemExit):
            for step in range(max(TIMES_AS_LONG * steps, LEAST_STEPS_ON)):
                if not (agents := list(self.env.agents)):
                    return revived
                if step >= LONGEST_DEATH and not revived:
                    return False
                _, _, ended, *_ = self.env.step({agent: actions[agent] for agent in agents})
                revived |= bool(without(self.env.agents, flagged(ended, "terminations", agents)))
        return False

    def positions(self) -> Mapping[Any, Any]:
        return self._magent.positions() if self._magent else {}


class Restorable(Parallel):
    """It has snapshot() and restore(), and all its agents act at every step with no masks."""

    def get_state(self) -> Any:
        return self.env.snapshot()

    def set_state(self, state: Any) -> None:
        self.env.restore(state)


def _cycle(converted: Any, actions: dict[Any, Any]) -> tuple[dict[Any, Any], ...]:
    """What PettingZoo's conversion from turns gives, with each observation made once, not twice."""
    env = converted.aec_env
    while type(env) in _ONLY_CHECKING:  # every attribute would pass through them, slowly
        env = env.env
    rewards: dict[Any, Any] = defaultdict(int)
    for agent in env.agents:
        if env.agent_selection != agent:
            raise InputError(f"agent {env.agent_selection!r} has the turn of agent {agent!r}")
        env.step(actions[agent])
        paid = env.rewards
        for each in env.agents:
            rewards[each] += paid[each]
    terminated, truncated, infos = dict(env.terminations), dict(env.truncations), dict(env.infos)
    observations = {agent: env.observe(agent) for agent in env.agents}
    while (agents := env.agents) and not none_raised(terminated, truncated):
        if not (env.terminations[env.agent_selection] or env.truncations[env.agent_selection]):
            break
        env.step(None)
    converted.agents = agents
    return observations, rewards, terminated, truncated, infos
