"""What every kind of Python environment is turned into: one copy, with dicts by agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import gymnasium
import numpy as np

from marl_rllib.envs.spaces import Space
from marl_rllib.errors import InputError

ALL = "__all__"


@dataclass(kw_only=True)
class About:
    interface: str
    agents: Sequence[Any]
    observation_spaces: Sequence[Space]
    action_spaces: Sequence[Space]
    state_space: Any = None
    turn_based: bool = False
    won_by_survival: bool = False


@dataclass(kw_only=True)
class Outcome:
    """What follows a reset or a step. The episode is over when nobody is `playing`."""

    observations: Mapping[Any, Any]  # an agent that plays on without one is waiting for its turn
    playing: Collection[Any]
    expected: Collection[Any]  # those that the next step takes actions for, dead or alive
    infos: Mapping[Any, Any] = field(default_factory=dict)
    shared_info: Mapping[Any, Any] = field(default_factory=dict)
    rewards: Mapping[Any, Any] = field(default_factory=dict)
    terminated: Collection[Any] = ()
    truncated: Collection[Any] = ()
    next_in_turn: Collection[Any] | None = None  # at a time limit; None for all who are observed
    survivors: Collection[Any] | None = None  # where the flags do not tell


class Simulator(ABC):
    interface: ClassVar[str]

    def __init__(self, env: Any) -> None:
        self.env = env

    @abstractmethod
    def about(self) -> About:
        """Called after a first reset, before which many environments know little."""

    @abstractmethod
    def reset(self, seed: int | None) -> Outcome: ...

    @abstractmethod
    def step(self, actions: dict[Any, Any]) -> Outcome: ...

    def start_step(self, actions: dict[Any, Any]) -> Callable[[], Outcome]:
        """Lets a simulator in another process work while the next is started."""
        return partial(self.step, actions)

    def state(self) -> Any:
        """None if there is none."""
        for owner in (self.env, getattr(self.env, "unwrapped", None)):
            for name in ("state", "get_state"):
                if callable(method := getattr(owner, name, None)):
                    return method()
            if hasattr(self.env, "possible_agents"):
                break  # PettingZoo's wrappers pass the call on themselves
        return None

    def positions(self) -> Mapping[Any, Any]:
        """Those that the environment does not put in its infos."""
        return {}

    def close(self) -> None:
        if callable(getattr(self.env, "close", None)):
            self.env.close()


def unpacked(result: Any, method: str, *names: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise InputError(f"{method}() must return {', '.join(names)}")
    return result


def by_agent(value: Any, what: str, agents: Collection[Any] | None = None) -> Mapping[Any, Any]:
    """A dict by agent. Given `agents`, one value for all, or one each in their order, will do."""
    if isinstance(value, dict | Mapping):
        return value
    if agents is not None:
        each = value if isinstance(value, list | tuple) else np.ravel(value)
        if len(each) == len(agents):
            return dict(zip(agents, each, strict=True))
        if len(each) == 1:
            return dict.fromkeys(agents, each[0])
    either = "" if agents is None else ", or one value for all"
    raise InputError(f"the {what} must be a dict by agent{either} (got {value!r:.60})")


def flagged(flags: Any, what: str, agents: Collection[Any]) -> list[Any]:
    """The agents for which a done flag holds."""
    if flags is False:
        return []
    flags = by_agent(flags, what, agents)
    own = [agent for agent, flag in flags.items() if flag and agent != ALL]
    return list(dict.fromkeys([*own, *agents])) if flags.get(ALL) else own


def without(agents: Iterable[Any], *groups: Collection[Any]) -> list[Any]:
    left = {agent for group in groups for agent in group}
    return [agent for agent in agents if agent not in left]


def spaces_of(env: Any, kind: str, agents: Sequence[Any]) -> list[Space]:
    """From a method as in PettingZoo, a dict by agent, or one space that all share."""
    single: Any = getattr(env, f"{kind}_space", None)
    # PettingZoo's own default method only warns, and reads the dict.
    own = callable(single) and getattr(single, "__module__", "") != "pettingzoo.utils.env"
    many = None if own else getattr(env, f"{kind}_spaces", None)
    if not (own or many or isinstance(single, gymnasium.Space)):
        raise InputError(f"the environment has no {kind}_space(agent)")
    found = []
    for agent in agents:
        try:
            found.append(single(agent) if own else many[agent] if many else single)
        except LookupError:
            raise InputError(f"agent {agent!r} has no {kind} space") from None
    return found
