"""Prints the seconds that building and the first batches take, beyond as many warm batches.

Usage: first_batches.py WORK [KEY=VALUE...]
"""

import sys
import time

import work
from configs import configured

from marl_rllib import start_ray
from marl_rllib.envs.loading.lookup import find_factory
from marl_rllib.envs.settings import EnvSettings

name, *changes = sys.argv[1:]
given = work.WORKS[name]
answers = work.answers()
find_factory(EnvSettings(id=given.env))  # imports are not timed, bar the compiler's own
config = configured(name, changes)
start_ray()
moments = [time.perf_counter()]
trainer = config.build_algo()
trainer.pause_every = given.batch_steps
for _ in range(2):
    end = trainer.env_steps + work.WARM_UP_BATCHES * given.batch_steps
    while trainer.env_steps < end:
        trainer.train()
    moments.append(time.perf_counter())
trainer.stop()
began, warmed, ended = moments
print((warmed - began) - (ended - warmed), file=answers)
