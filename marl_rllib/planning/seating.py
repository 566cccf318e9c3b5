"""Finding out how many seats an environment needs for the agents that it names at run time."""

from collections.abc import Callable
from typing import TypeVar

from marl_rllib.envs.python.seats import ANY_NAME, NoSeat, pool_of
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.names import prefix

Result = TypeVar("Result")
FEWEST_SEATS, MOST_SEATS = 4, 4_096
MOST_PREFIXES = 4  # with more, they are random ids and not kinds of agent


def with_enough_seats(settings: EnvSettings, play: Callable[[EnvSettings], Result]) -> Result:
    """Calls `play`. If agents come that have no seat, it gives twice as many as they need."""
    pools = dict(settings.max_agents)
    while True:
        try:
            result = play(settings.model_copy(update={"max_agents": pools}))
        except NoSeat as error:
            if settings.max_agents or max(pools.values(), default=0) >= MOST_SEATS:
                raise
            pools = _with_room_for(error.agent, pools)
        else:
            break
    if pools == settings.max_agents:
        return result
    return play(settings.model_copy(update={"max_agents": {p: 2 * n for p, n in pools.items()}}))


def _with_room_for(agent: object, pools: dict[str, int]) -> dict[str, int]:
    if pool := pool_of(agent, pools):
        return pools | {pool: 2 * pools[pool]}
    if len(pools) == MOST_PREFIXES or not prefix(str(agent)):
        return {ANY_NAME: FEWEST_SEATS}
    return pools | {prefix(str(agent)): FEWEST_SEATS}
