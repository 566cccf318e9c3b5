"""Classes that a user might derive from jaxmarl's."""

import jax
import jax.numpy as jnp
from jaxmarl.environments import SimpleSpreadMPE, spaces
from jaxmarl.environments.multi_agent_env import MultiAgentEnv


class Signs(MultiAgentEnv):
    """Each agent earns 1 for naming the sign that it sees."""

    def __init__(self, rounds=4):
        super().__init__(2)
        self.rounds = rounds
        self.observation_spaces = dict.fromkeys(self.agents, spaces.Discrete(3))
        self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(3))

    def dealt(self, key, time):
        key, drawing = jax.random.split(key)
        state = {"key": key, "signs": jax.random.randint(drawing, (2,), 0, 3), "time": time}
        return dict(zip(self.agents, state["signs"], strict=True)), state

    def reset(self, key):
        return self.dealt(key, 0)

    def step_env(self, key, state, actions):
        paid = {it: jnp.all(actions[it] == state["signs"][n]) for n, it in enumerate(self.agents)}
        obs, state = self.dealt(state["key"], state["time"] + 1)
        dones = dict.fromkeys([*self.agents, "__all__"], state["time"] == self.rounds)
        return obs, state, paid, dones, {}


class Eventful(Signs):
    """Only the right sign is legal, the second agent leaves after a step, and time runs out."""

    def get_avail_actions(self, state):
        return dict(zip(self.agents, jax.nn.one_hot(state["signs"], 3), strict=True))

    def get_world_state(self, state):
        return state["time"]

    def step_env(self, key, state, actions):
        obs, state, paid, dones, _ = super().step_env(key, state, actions)
        return obs, state, paid, dones | {"agent_1": True}, {"truncated": dones["__all__"]}


class OwnStep(Signs):
    def step(self, key, state, actions):
        obs, state, paid, dones, infos = super().step(key, state, actions)
        return obs, state, {agent: 2 * each for agent, each in paid.items()}, dones, infos


class Dials(Signs):
    def action_space(self, agent):
        return spaces.MultiDiscrete([3, 4])


class Drifts(Signs):
    def step_env(self, key, state, actions):
        return super().step_env(key, state | {"time": state["time"] + 0.5}, actions)


class Branches(Signs):
    def step_env(self, key, state, actions):
        return super().step_env(key, state, actions if state["time"] else {})


class Mixed(Signs):
    def action_space(self, agent):
        return spaces.Box(0, 1, (1,)) if agent == "agent_0" else spaces.Discrete(3)


class Renamed(SimpleSpreadMPE):
    pass


class EndsAtOnce(SimpleSpreadMPE):
    def step_env(self, key, state, actions):
        obs, state, paid, dones, infos = super().step_env(key, state, actions)
        return obs, state, paid, dict.fromkeys(dones, True), infos
