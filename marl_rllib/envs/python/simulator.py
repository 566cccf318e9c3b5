"""What every kind of Python environment is turned into: one copy, with dicts by agent."""

import inspect
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import gymnasium
import numpy as np

from marl_rllib.envs.faults import close_safely
from marl_rllib.envs.loading.arguments import parameters
from marl_rllib.envs.loading.catalog import EXTRAS
from marl_rllib.envs.spaces.gymnasium_spaces import Space, from_gym
from marl_rllib.envs.spaces.masks import like_masks
from marl_rllib.envs.spaces.observations import MASK_KEY
from marl_rllib.errors import InputError

ALL = "__all__"
RESPAWNS = (
    "The environment flags an agent as done, and then goes on with it. That agent counts as gone, "
    "and the episode ends once all are. If it has a new life, do not flag it, or take it out of "
    "`agents` for a step."
)
_REQUIRED = inspect.Parameter.empty


@dataclass(kw_only=True)
class About:
    interface: str
    agents: Sequence[Any]
    observation_spaces: Sequence[Space]
    action_spaces: Sequence[Space]
    state_space: Any = None
    turn_based: bool = False
    won_by_survival: bool = False


@dataclass(kw_only=True, slots=True)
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
    # Where the flags end an episode that `agents` does not: the outcome if `agents` is right.
    if_respawning: "Outcome | None" = None
    occupants: Mapping[str, int] = field(default_factory=dict)  # of each seat, so far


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

    def get_state(self) -> Any:
        """As a BatchedEnv's."""
        return None

    def set_state(self, state: Any) -> None:  # noqa: B027 - only for those with a get_state()
        """Called after a reset."""

    def state(self) -> Any:
        """None if there is none."""
        for owner in (self.env, getattr(self.env, "unwrapped", None)):
            for name in ("state", "get_state"):
                if callable(method := getattr(owner, name, None)):
                    return method()
            if hasattr(self.env, "possible_agents"):
                break  # PettingZoo's wrappers pass the call on themselves
        return None

    def own_name(self, agent: Any) -> Any:
        """What the environment itself calls an agent that is to act."""
        return agent

    def positions(self) -> Mapping[Any, Any]:
        """Those that the environment does not put in its infos."""
        return {}

    def chance(self) -> list[str]:
        """The states of the global generators, and of those in the environment or its parts."""
        states: list[Any] = [random.getstate(), np.random.get_state()]  # noqa: NPY002
        held = _attributes(getattr(self.env, "unwrapped", self.env))
        for each in (*held, *(part for owner in held for part in _attributes(owner))):
            if isinstance(each, np.random.Generator):
                states.append(each.bit_generator.state)
            elif isinstance(each, np.random.RandomState):
                states.append(each.get_state())
            elif type(each) is random.Random:
                states.append(each.getstate())
        return list(map(repr, states))

    def cpu_seconds(self) -> float:
        """A clock for the work that its steps take. Other threads, such as torch's, spin idly."""
        return time.thread_time()

    def mask_sources(self) -> list[str]:
        """Its methods and attributes that look as if they gave the legal actions."""
        inner = getattr(self.env, "unwrapped", self.env)
        if type(inner).__module__.partition(".")[0] in EXTRAS:  # known to be played without
            return []
        return like_masks(name for it in (self.env, inner) for name in dir(it) if name[0] != "_")

    def plays_on(self, actions: dict[Any, Any], steps: int) -> bool:
        """Whether the environment's own loop goes on, after flags that ended `steps` steps."""
        return False

    def spaces(self, agent: Any) -> tuple[Space, Space]:
        """Those of an agent that is named at run time: what it observes, and its actions."""
        raise InputError(f"env.max_agents: a {self.interface} environment's agents are fixed")

    def close(self) -> None:
        close_safely(self.env)


def _attributes(owner: Any) -> list[Any]:
    """Spaces are left out: their generators serve only sample()."""
    held = {} if isinstance(owner, gymnasium.Space) else getattr(owner, "__dict__", {})
    return list(held.values())


def as_reward(reward: Any, agent: Any) -> float:
    if isinstance(reward, float):
        return reward
    try:
        return float(reward.item() if hasattr(reward, "item") else reward)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise InputError(f"the reward of agent {agent!r} is not one number: {reward!r}") from None


def unpacked(result: Any, method: str, *names: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise InputError(f"{method}() must return {', '.join(names)}")
    return result


def by_agent(value: Any, what: str, *orders: Collection[Any]) -> Mapping[Any, Any]:
    """A dict by agent, from a value each in any of the `orders`, or one for all of the last."""
    if type(value) is dict or isinstance(value, Mapping):
        return value
    each = value if isinstance(value, list | tuple) else np.ravel(value)
    for agents in orders:
        if len(each) == len(agents):
            return dict(zip(agents, each, strict=True))
    if orders and len(each) == 1:
        return dict.fromkeys(orders[-1], each[0])
    either = ", or one value for all" if orders else ""
    raise InputError(f"the {what} must be a dict by agent{either} (got {value!r:.60})")


def none_raised(*flags: dict[Any, Any]) -> bool:
    """Whether every flag is plainly False."""
    for each in flags:
        for flag in each.values():
            if flag is not False:
                return False
    return True


def flagged(flags: Any, what: str, *orders: Collection[Any]) -> list[Any]:
    """The agents for which a done flag holds. The last of the `orders` is what "all" means."""
    if flags is False or (type(flags) is dict and none_raised(flags)):
        return []
    raised = []
    for agent, flag in by_agent(flags, what, *orders).items():
        try:
            raised += [agent] if flag else []
        except (ValueError, RuntimeError):
            raise InputError(f"the {what} of agent {agent!r} is not one flag: {flag!r}") from None
    return without(dict.fromkeys([*raised, *orders[-1]]), [ALL]) if ALL in raised else raised


def reset_seeded(env: Any, seed: int | None) -> Any:
    """Calls reset() with as much of `seed` and `options` as it takes. Older ones have seed()."""
    taken = parameters(env.reset)
    needed = {"options": None} if getattr(taken.get("options"), "default", 0) is _REQUIRED else {}
    if "seed" in taken or any(each.kind == each.VAR_KEYWORD for each in taken.values()):
        return env.reset(seed=seed, **needed)
    if seed is not None and callable(seeder := getattr(env, "seed", None)) and parameters(seeder):
        seeder(seed)
    return env.reset(**needed)


def agents_infos(info: Any, agents: Collection[Any]) -> Mapping[Any, Any]:
    """Infos by agent. Masks and places may also come as one key with an entry for each agent."""
    if not isinstance(info, dict | Mapping):
        whole = isinstance(info, list | tuple) and len(info) == len(agents)
        return dict(zip(agents, info, strict=True)) if whole else {}
    for key in info.keys() & {MASK_KEY, "position", "neighbors"}:
        rows = info[key]
        if isinstance(rows, Mapping) or _has_rows(rows, len(agents)):
            info = dict(info)
            for agent, row in by_agent(
                rows if isinstance(rows, Mapping) else list(rows), key, agents
            ).items():
                own = info.get(agent)
                info[agent] = {**(own if isinstance(own, Mapping) else {}), key: row}
        elif rows is not None and key == MASK_KEY:
            raise InputError(f"the info's {key} must have one row for each of {len(agents)} agents")
    infos: Mapping[Any, Any] = info
    return infos


def _has_rows(value: Any, count: int) -> bool:
    sized = isinstance(value, list | tuple) or np.ndim(value) > 0
    return sized and len(value) == count and all(hasattr(row, "__len__") for row in value)


def without(agents: Iterable[Any], *groups: Collection[Any]) -> list[Any]:
    if not any(map(len, groups)):
        return list(agents)
    left = {agent for group in groups for agent in group}
    return [agent for agent in agents if agent not in left]


def spaces_of(env: Any, kind: str, agents: Sequence[Any]) -> list[Space]:
    """From a method as in PettingZoo, a dict by agent, or one space that all share."""
    single = from_gym(getattr(env, f"{kind}_space", None))
    # PettingZoo's own default method only warns, and reads the dict.
    own = callable(single) and getattr(single, "__module__", "") != "pettingzoo.utils.env"
    many: Any = None if own else getattr(env, f"{kind}_spaces", None)
    if isinstance(single, Mapping) and not many and set(single) >= set(agents):
        many = single
    if not (own or many):
        if isinstance(single, gymnasium.Space):
            return [single] * len(agents)
        raise InputError(f"the environment has no {kind}_space(agent)")
    found = []
    for agent in agents:
        try:
            found.append(single(agent) if own else many[agent])
        except LookupError:
            raise InputError(f"agent {agent!r} has no {kind} space") from None
    return found
