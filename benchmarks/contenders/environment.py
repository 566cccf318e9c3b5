"""mpe2's spread stepped alone, with actions drawn beforehand. Usage: environment.py AGENTS"""

import random
import sys

import work
from mpe2 import simple_spread_v4

turns = work.Turns()
env = simple_spread_v4.parallel_env(N=int(sys.argv[1]))
episode = [
    {agent: random.randrange(5) for agent in env.possible_agents} for _ in range(work.EPISODE_STEPS)
]
while True:
    env.reset()
    for actions in episode:
        env.step(actions)
    turns.did(len(episode))
