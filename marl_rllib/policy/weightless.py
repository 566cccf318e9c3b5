"""The policies that have no network of their own, such as random play and a controller."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from marl_rllib.data.batch import Batch, TeamObservation
from marl_rllib.data.masked import greedy
from marl_rllib.envs.controllers.names import RANDOM, Controller, Controllers
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.policy.heads import uniform_like
from marl_rllib.policy.team import Memory, TeamPolicy

CONTROLLER, POOL = "controller", "pool"
MODES = (RANDOM, CONTROLLER)  # which policy.json also has in the place of a head


class Weightless(TeamPolicy):
    @abstractmethod
    def for_agents(self, team: EnvSpec) -> "Weightless":
        """It can play any."""

    def to_json(self) -> dict[str, Any]:
        return {"head": self.mode, "spec": self.spec.to_json()}


class RandomPolicy(Weightless):
    """Uniform over the legal actions, or between the bounds."""

    @property
    def mode(self) -> str:
        return RANDOM

    def for_agents(self, team: EnvSpec) -> Weightless:
        return RandomPolicy(team)

    def step(
        self,
        observation: TeamObservation,
        memory: Memory,
        explore: bool,
        generator: torch.Generator,
    ) -> tuple[Tensor, Memory]:
        return self._draw(observation.legal, generator), memory

    def next_actions(self, batch: Batch, generator: torch.Generator) -> Tensor:
        return self.encode(self._draw(batch.legal[:, 1:], generator)) * batch.acting[:, 1:, :, None]

    def _draw(self, legal: Tensor, generator: torch.Generator) -> Tensor:
        noise = uniform_like(legal, generator)
        return (2 * noise - 1) * legal if self.spec.continuous else greedy(noise, legal)


class ControllerPolicy(Weightless):
    """It follows the advice that its controller has given beside the environment."""

    def __init__(self, spec: EnvSpec, controller: Controller) -> None:
        super().__init__(spec)
        self.controller = controller

    @property
    def mode(self) -> str:
        return CONTROLLER

    def controllers(self) -> Iterable[Controller]:
        return [self.controller]

    def for_agents(self, team: EnvSpec) -> Weightless:
        return ControllerPolicy(team, self.controller)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {CONTROLLER: self.controller}

    def step(
        self,
        observation: TeamObservation,
        memory: Memory,
        explore: bool,
        generator: torch.Generator,
    ) -> tuple[Tensor, Memory]:
        if observation.advice is None:  # nobody runs it, as in a loaded policy
            return RandomPolicy(self.spec).step(observation, memory, explore, generator)
        return observation.advice, memory

    def next_actions(self, batch: Batch, generator: torch.Generator) -> Tensor:
        assert batch.advice is not None
        return self.encode(batch.advice[:, 1:]) * batch.acting[:, 1:, :, None]


def read_weightless(described: Mapping[str, Any]) -> Weightless:
    spec = EnvSpec.from_json(described["spec"])
    if described["head"] == RANDOM:
        return RandomPolicy(spec)
    reference, side, others = described.get(CONTROLLER, Controller(""))
    return ControllerPolicy(spec, Controller(reference, side, tuple(others)))


def controllers_of(policies: Iterable[TeamPolicy]) -> Controllers:
    agents: dict[Controller, tuple[str, ...]] = {}
    for policy in policies:
        for controller in policy.controllers():
            agents[controller] = agents.get(controller, ()) + policy.spec.agents
    return tuple(agents.items())
