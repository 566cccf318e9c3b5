"""Any PettingZoo parallel environment stepped alone, at random. Usage: alone.py ENV"""

import sys

import work

from marl_rllib.envs.loading.factory import construct
from marl_rllib.envs.settings import EnvSettings

turns, env = work.Turns(), construct(EnvSettings(id=sys.argv[1]))
while True:
    env.reset()
    steps = 0
    while env.agents:
        env.step({agent: env.action_space(agent).sample() for agent in env.agents})
        steps += 1
    turns.did(steps)
