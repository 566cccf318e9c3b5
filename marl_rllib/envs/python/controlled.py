"""The controllers of one copy of a Python environment."""

from typing import Any

from numpy.typing import NDArray

from marl_rllib.envs.controllers.instance import instance_of
from marl_rllib.envs.controllers.names import Controllers
from marl_rllib.envs.python.simulator import Outcome, Simulator
from marl_rllib.envs.spaces.spec import EnvSpec


class Controlled:
    """They see the simulator's own observations and infos, under its own names for the agents."""

    def __init__(self, simulator: Simulator, controllers: Controllers, spec: EnvSpec) -> None:
        self._simulator, self._agents = simulator, spec.index
        self._instances = [instance_of(*each, spec) for each in controllers]

    def reset(self) -> None:
        for instance in self._instances:
            instance.reset(self._simulator.env)

    def advise(
        self, outcome: Outcome, acting: NDArray[Any], legal: NDArray[Any], advice: NDArray[Any]
    ) -> None:
        name, index = self._simulator.own_name, self._agents
        shared = {key: it for key, it in outcome.shared_info.items() if str(key) not in index}
        for instance in self._instances if outcome.playing else ():
            own = (agent for agent in outcome.observations if str(agent) in instance.agents)
            if asked := [agent for agent in own if acting[index[str(agent)]]]:
                seen = {name(agent): outcome.observations[agent] for agent in asked}
                infos = shared | {name(agent): outcome.infos.get(agent, {}) for agent in asked}
                instance.advise(seen, infos, [index[str(agent)] for agent in asked], legal, advice)
