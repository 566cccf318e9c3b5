"""Fixed seats for agents that are named at run time. Training and deployment both use these."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from marl_rllib.envs.spaces.names import prefix
from marl_rllib.errors import InputError

ANY_NAME = "*"
Pools = Mapping[str, int]  # `env.max_agents`: the number of seats for each prefix


class NoSeat(InputError):
    """An agent that the environment did not list has come, and there is no room for it."""

    def __init__(self, message: str, agent: Any = None) -> None:
        super().__init__(message)
        self.agent = agent


def pool_of(agent: Any, pools: Pools) -> str | None:
    if (stem := prefix(str(agent))) in pools:
        return stem
    return ANY_NAME if ANY_NAME in pools else None


def keeps_its_name(agent: Any, pools: Pools) -> bool:
    """For an agent that is there at the start. A name without digits was not made up."""
    pool = pool_of(agent, pools)
    return pool is None or (pool == ANY_NAME and not re.search(r"\d", str(agent)))


def seats_of(pool: str, count: int) -> list[str]:
    return [f"{'agent' if pool == ANY_NAME else pool}_{index}" for index in range(count)]


def _lists_ids(value: Any) -> bool:
    try:
        set(value)
    except TypeError:
        return False
    return not isinstance(value, str)


class Seats:
    """Who has which seat in one episode. A newcomer gets the one that has been free for longest."""

    def __init__(self, pools: Pools, agents: Iterable[str]) -> None:
        """`agents` are the spec's: the seats, and those that keep their own names."""
        self._pools = pools
        self._free = {pool: seats_of(pool, count) for pool, count in pools.items()}
        self._fixed = set(agents).difference(*self._free.values())
        self._held: dict[Any, str] = {}  # by agent; the one seen last comes last
        self.occupants = Counter(self._fixed)  # how many agents have had each seat

    def has_one(self, agent: Any) -> bool:
        return agent in self._held or str(agent) in self._fixed

    def seat(self, agent: Any, arrives: bool = True) -> str:
        """Unless it `arrives`, an agent without a seat only borrows one, and is not counted."""
        if str(agent) in self._fixed:
            return str(agent)
        if (seat := self._held.pop(agent, None)) is None:
            seat = self._new_seat(agent)
            self.occupants[seat] += arrives
        self._held[agent] = seat
        return seat

    def _new_seat(self, agent: Any) -> str:
        pool = pool_of(agent, self._pools)
        if pool is None:
            raise NoSeat(
                f"agent {agent!r} is not listed, and env.max_agents has no seats for its prefix",
                agent,
            )
        if not self._free[pool]:
            raise NoSeat(
                f"agent {agent!r} is one more than the {self._pools[pool]:,} that env.max_agents "
                "allows at once, counting those that leave in this step. Raise it in a new run.",
                agent,
            )
        return self._free[pool].pop(0)

    def in_info(self, info: Any) -> Any:
        """An agent's info with seats for its neighbours, of whom those without one have left."""
        if not isinstance(info, Mapping):
            return info
        seated = {
            key: [self._held.get(it, it) for it in info[key] if self.has_one(it)]
            for key in info.keys() & {"neighbors", "neighbours"}
            if _lists_ids(info[key])
        }
        return {**info, **seated} if seated else info

    def keep_only(self, agents: Collection[Any]) -> None:
        """Frees the seats of all others."""
        for agent in [agent for agent in self._held if agent not in agents]:
            self._vacate(agent)

    def make_room(self, agents: Collection[Any]) -> None:
        """Where nobody says who has left: for these, it frees the seats of those longest unseen."""
        wanted = Counter(pool_of(it, self._pools) for it in agents if not self.has_one(it))
        for agent in [agent for agent in self._held if agent not in agents]:
            pool = str(pool_of(agent, self._pools))
            if len(self._free[pool]) < wanted[pool]:
                self._vacate(agent)

    def _vacate(self, agent: Any) -> None:
        self._free[str(pool_of(agent, self._pools))].append(self._held.pop(agent))
