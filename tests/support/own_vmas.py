"""A scenario that a user might write for VMAS."""

import torch
from vmas.simulator.core import Agent, World
from vmas.simulator.scenario import BaseScenario
from vmas.simulator.utils import ScenarioUtils


class Climb(BaseScenario):
    """Each agent earns its upward push, times `pay`. It counts resets outside any tensor."""

    pay = 1

    def make_world(self, batch_dim, device, **kwargs):
        world, self.resets = World(batch_dim, device), [0] * batch_dim
        for index in range(kwargs.pop("climbers", 2)):
            world.add_agent(Agent(f"climber_{index}", collide=False))
        ScenarioUtils.check_kwargs_consumed(kwargs)
        return world

    def reset_world_at(self, env_index=None):
        for copy in range(self.world.batch_dim) if env_index is None else [env_index]:
            self.resets[copy] += 1
            for agent in self.world.agents:
                agent.set_pos(torch.rand(2, device=self.world.device), copy)

    def observation(self, agent):
        return agent.state.pos

    def reward(self, agent):
        return self.pay * agent.action.u[:, 1]


def paying(pay=1):
    scenario = Climb()
    scenario.pay = pay
    return scenario


THE_ONE = Climb()


def always_the_same():
    return THE_ONE
