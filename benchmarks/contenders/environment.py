"""mpe2's spread stepped alone, with actions drawn beforehand.

Usage: environment.py AGENTS COPIES
"""

import random
import sys

import work
from mpe2 import simple_spread_v4

turns = work.Turns()
envs = [simple_spread_v4.parallel_env(N=int(sys.argv[1])) for _ in range(int(sys.argv[2]))]
agents = envs[0].possible_agents
episode = [{agent: random.randrange(5) for agent in agents} for _ in range(work.EPISODE_STEPS)]
while True:
    for env in envs:
        env.reset()
    for actions in episode:
        for env in envs:
            env.step(actions)
    turns.did(len(episode) * len(envs))
