"""A simulator whose agents are named at run time, shown as one whose agents are fixed seats."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from marl_rllib.envs.python.seats import Pools, Seats, keeps_its_name, pool_of, seats_of
from marl_rllib.envs.python.simulator import About, Outcome, Simulator
from marl_rllib.envs.spaces.gymnasium_spaces import Space


class Seated(Simulator):
    def __init__(self, inner: Simulator, pools: Pools) -> None:
        self._inner, self._pools, self.env = inner, pools, inner.env
        self._about: About | None = None

    def about(self) -> About:
        assert self._about  # by reset()
        return self._about

    def _with_seats(self, about: About) -> About:
        spaces = dict(
            zip(
                about.agents,
                zip(about.observation_spaces, about.action_spaces, strict=True),
                strict=True,
            )
        )
        listed = {str(it): each for it, each in spaces.items() if keeps_its_name(it, self._pools)}
        for pool, count in self._pools.items():
            seats = seats_of(pool, count)
            listed |= dict.fromkeys(seats, self._spaces_in(pool, seats[0], spaces))
        seen, done = zip(*listed.values(), strict=True)
        return replace(about, agents=list(listed), observation_spaces=seen, action_spaces=done)

    def _spaces_in(
        self, pool: str, seat: str, known: Mapping[Any, tuple[Space, Space]]
    ) -> tuple[Space, Space]:
        """Those of an agent in the pool, or of one with the seat's name, or else of any agent."""
        for agent, spaces in known.items():
            if pool_of(agent, self._pools) == pool and not keeps_its_name(agent, self._pools):
                return spaces
        with suppress(Exception):  # it may know only the agents that are in play
            return self._inner.spaces(seat)
        return next(iter(known.values()))

    def reset(self, seed: int | None) -> Outcome:
        outcome = self._inner.reset(seed)
        self._about = self._about or self._with_seats(self._inner.about())
        self._seats = Seats(self._pools, self._about.agents)
        self._acting: dict[str, Any] = {}  # by seat, those that the next step takes actions for
        return self._seated(outcome)

    def step(self, actions: dict[Any, Any]) -> Outcome:
        return self._seated(self._inner.step(self._by_agent(actions)))

    def own_name(self, agent: Any) -> Any:
        return self._acting[agent]

    def _by_agent(self, actions: Mapping[str, Any]) -> dict[Any, Any]:
        return {self._acting[seat]: action for seat, action in actions.items()}

    def _seated(self, outcome: Outcome) -> Outcome:
        """A seat is free again from the step after its agent has left."""
        seats = self._seats
        self._acting = {seats.seat(agent): agent for agent in outcome.expected}
        for agent in outcome.playing:
            seats.seat(agent)
        for agent in (agent for agent, reward in outcome.rewards.items() if reward):
            seats.seat(agent, arrives=False)  # it may be paid after it has left
        renamed = self._renamed(outcome)
        seats.keep_only({*outcome.playing, *outcome.expected})
        return renamed

    def _renamed(self, outcome: Outcome) -> Outcome:
        seats = self._seats

        def listed(agents: Iterable[Any]) -> list[str]:
            return [seats.seat(agent) for agent in agents if seats.has_one(agent)]

        def keyed(values: Mapping[Any, Any]) -> dict[str, Any]:
            return {seats.seat(agent): it for agent, it in values.items() if seats.has_one(agent)}

        shared = outcome.shared_info.items()
        return Outcome(
            observations=keyed(outcome.observations),
            playing=listed(outcome.playing),
            expected=listed(outcome.expected),
            infos={seat: seats.in_info(it) for seat, it in keyed(outcome.infos).items()},
            shared_info={key: it for key, it in shared if not seats.has_one(key)},
            rewards=keyed(outcome.rewards),
            terminated=listed(outcome.terminated),
            truncated=listed(outcome.truncated),
            next_in_turn=outcome.next_in_turn and listed(outcome.next_in_turn),
            survivors=outcome.survivors and listed(outcome.survivors),
            if_respawning=outcome.if_respawning and self._renamed(outcome.if_respawning),
            occupants=seats.occupants,
        )

    def state(self) -> Any:
        return self._inner.state()

    def chance(self) -> list[str]:
        return self._inner.chance()

    def cpu_seconds(self) -> float:
        return self._inner.cpu_seconds()

    def mask_sources(self) -> list[str]:
        return self._inner.mask_sources()

    def plays_on(self, actions: dict[Any, Any], steps: int) -> bool:
        with suppress(KeyError):  # someone has left, so `agents` is kept up to date
            return self._inner.plays_on(self._by_agent(actions), steps)
        return False

    def close(self) -> None:
        self._inner.close()
