"""What an environment, or one team in it, looks like to a policy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marl_rllib.envs.spaces.actions import ActionCodec
from marl_rllib.envs.spaces.entities import Entities, Marks
from marl_rllib.envs.spaces.gymnasium_spaces import (
    Space,
    from_gym,
    leaves,
    space_from_json,
    space_to_json,
)
from marl_rllib.envs.spaces.observations import ObservationCodec
from marl_rllib.errors import InputError, first_few

if TYPE_CHECKING:  # a simulator's process does without torch
    from torch import Tensor

Made = TypeVar("Made")


@dataclass(frozen=True)
class EnvSpec:
    """Agents and their spaces. Unlike agents are padded to the largest observation and action."""

    agents: tuple[str, ...]
    observation_spaces: tuple[Space, ...]
    action_spaces: tuple[Space, ...]
    state_size: int = 0
    state_space: Space | None = None  # of the state, or of each of its equal pieces; if known
    turn_based: bool = False
    masks: tuple[str, ...] = ()  # `env.masks`
    masked: bool = False  # whether random play met an illegal action
    marks: tuple[Marks | None, ...] = ()  # each agent's `env.entities`, if any has them
    targets: str | None = None  # `env.targets`
    pools: tuple[tuple[str, int], ...] = ()  # `env.max_agents`; some agents are then their seats
    inferred: bool = False  # from a table's rows, so that the true spaces may be wider

    def __post_init__(self) -> None:
        object.__setattr__(self, "agents", tuple(map(str, self.agents)))
        if not self.agents:
            raise InputError("the environment has no agents")
        if len(set(self.agents)) < len(self.agents):
            raise InputError("two of the environment's agents have the same name")
        if not len(self.agents) == len(self.observation_spaces) == len(self.action_spaces):
            raise InputError("each agent needs one observation space and one action space")
        for name in ("observation_spaces", "action_spaces"):
            object.__setattr__(self, name, self._per_agent(from_gym, getattr(self, name)))
        object.__setattr__(self, "state_space", from_gym(self.state_space))
        _ = self.observation_codecs, self.action_codecs  # which refuse unsupported spaces

    def _per_agent(self, make: Callable[[Space], Made], of: Sequence[Space]) -> tuple[Made, ...]:
        """`make` of each agent's space, called once for a space that agents share."""
        made: dict[int, Made] = {}
        for agent, space in zip(self.agents, of, strict=True):
            if id(space) not in made:
                try:
                    made[id(space)] = make(space)
                except InputError as error:
                    raise InputError(f"agent {agent!r}: {error}") from None
        return tuple(made[id(space)] for space in of)

    @cached_property
    def observation_codecs(self) -> tuple[ObservationCodec, ...]:
        return self._per_agent(ObservationCodec, self.observation_spaces)

    @cached_property
    def action_codecs(self) -> tuple[ActionCodec, ...]:
        return self._per_agent(ActionCodec, self.action_spaces)

    @cached_property
    def observation_space(self) -> Space | None:
        """The first agent's, without any mask, if all agents' are laid out alike."""
        distinct = dict.fromkeys(self.observation_codecs)
        layouts = {
            tuple((type(leaf), leaf.shape, spaces.flatdim(leaf)) for leaf in leaves(codec.space))
            for codec in distinct
        }
        return self.observation_codecs[0].space if len(layouts) == 1 else None

    @cached_property
    def agents_entities(self) -> tuple[Entities | None, ...]:
        marks = self.marks or (None,) * self.size
        cases = list(zip(self.observation_codecs, map(id, marks), strict=True))
        distinct = dict(zip(cases, marks, strict=True)).items()
        made = {case: Entities.of(case[0].space, each, self.targets) for case, each in distinct}
        return tuple(map(made.__getitem__, cases))

    @cached_property
    def entities(self) -> Entities | None:
        """Those that each agent observes, if they are laid out alike for all."""
        first, *others = self.agents_entities
        return first if all(each is first or each == first for each in others) else None

    @property
    def kinds_of_agent(self) -> list[tuple[ObservationCodec, ActionCodec]]:
        return list(zip(self.observation_codecs, self.action_codecs, strict=True))

    def with_joined_state(self) -> "EnvSpec":
        """This spec, with the agents' joined observations for a state."""
        size = self.size * self.obs_size
        return replace(self, state_size=size, state_space=self.observation_space)

    @cached_property
    def index(self) -> dict[str, int]:
        return {agent: index for index, agent in enumerate(self.agents)}

    @property
    def size(self) -> int:
        return len(self.agents)

    @cached_property
    def obs_size(self) -> int:
        return max(codec.size for codec in self.observation_codecs)

    @cached_property
    def action_size(self) -> int:
        return max(codec.size for codec in self.action_codecs)

    @cached_property
    def continuous(self) -> bool:
        """Whether actions are vectors. Then an agent with choices takes its vector's highest."""
        return any(codec.continuous for codec in self.action_codecs)

    @cached_property
    def has_box(self) -> bool:
        return any(codec.dimensions for codec in self.action_codecs)

    @cached_property
    def has_parts(self) -> bool:
        """Whether an action has several choices, or a vector has to hold one."""
        fewest = 1 if self.continuous else 2
        return any(len(codec.options) >= fewest for codec in self.action_codecs)

    @property
    def slots(self) -> NDArray[np.bool_]:
        sizes = np.array([codec.size for codec in self.action_codecs])
        return np.arange(self.action_size) < sizes[:, None]

    def action_slots(self) -> "Tensor":
        """[N, A] which actions, or dimensions, each agent has."""
        import torch

        return torch.tensor(self.slots)

    def action_bounds(self) -> "tuple[Tensor, Tensor]":
        """[N, A] low and high of continuous actions; padded dimensions are held at 0."""
        import torch

        bounds = np.zeros((2, self.size, self.action_size), np.float32)
        for index, codec in enumerate(self.action_codecs if self.continuous else ()):
            bounds[:, index, : codec.size] = codec.bounds()
        return torch.from_numpy(bounds[0]), torch.from_numpy(bounds[1])

    def subset(self, agents: Sequence[str]) -> "EnvSpec":
        indices = [self.index[agent] for agent in agents]
        return replace(
            self,
            agents=tuple(agents),
            observation_spaces=tuple(self.observation_spaces[index] for index in indices),
            action_spaces=tuple(self.action_spaces[index] for index in indices),
            marks=self.marks and tuple(self.marks[index] for index in indices),
        )

    def listed_agents(self) -> str:
        return first_few(self.agents, 8)

    def difference(self, trained: "EnvSpec") -> str:
        """How these agents, in their order, differ from `trained`; empty if they do not."""
        if self.size != trained.size:
            return f"a policy for {trained.listed_agents()} cannot play {self.listed_agents()}"
        for index, agent in enumerate(self.agents):
            if self.observation_codecs[index].layout != trained.observation_codecs[index].layout:
                ours, theirs = self.observation_spaces[index], trained.observation_spaces[index]
            elif self.action_spaces[index] != trained.action_spaces[index]:
                ours, theirs = self.action_spaces[index], trained.action_spaces[index]
            else:
                continue
            return f"agent {agent!r} has the space {ours}, and the policy was trained for {theirs}"
        return ""

    def to_json(self) -> dict[str, Any]:
        """Agents point into one list of distinct spaces, so a large population stays small."""
        distinct: list[dict[str, Any]] = []

        def position(space: Space) -> int:
            described = space_to_json(space)
            if described not in distinct:
                distinct.append(described)
            return distinct.index(described)

        marks = {each: index for index, each in enumerate(dict.fromkeys(self.marks))}
        entities = {
            "marks": [each and each.to_json() for each in marks],
            "agents": [marks[each] for each in self.marks],
            "targets": self.targets,
        }
        return {
            "agents": list(self.agents),
            "observation_spaces": self._per_agent(position, self.observation_spaces),
            "action_spaces": self._per_agent(position, self.action_spaces),
            "spaces": distinct,
            "state_size": self.state_size,
            "state_space": None if self.state_space is None else space_to_json(self.state_space),
            "turn_based": self.turn_based,
            "masks": list(self.masks),
            "masked": self.masked,
            **({"pools": dict(self.pools)} if self.pools else {}),
            **({"inferred": True} if self.inferred else {}),
            **({"entities": entities} if any(marks) or self.targets else {}),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "EnvSpec":
        distinct = [space_from_json(space) for space in data["spaces"]]
        entities = data.get("entities", {})
        marks = [each and Marks.from_json(each) for each in entities.get("marks", ())]
        return cls(
            tuple(data["agents"]),
            tuple(distinct[index] for index in data["observation_spaces"]),
            tuple(distinct[index] for index in data["action_spaces"]),
            data["state_size"],
            space_from_json(data["state_space"]) if data["state_space"] else None,
            data["turn_based"],
            tuple(data["masks"]),
            data["masked"],
            tuple(marks[index] for index in entities.get("agents", ())),
            entities.get("targets"),
            tuple(data.get("pools", {}).items()),
            data.get("inferred", False),
        )
