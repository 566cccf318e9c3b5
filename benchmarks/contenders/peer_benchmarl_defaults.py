"""BenchMARL's MAPPO with all its defaults, bar its length, logging and evaluation.

Usage: peer_benchmarl_defaults.py TASK STEPS SEED FOLDER
After each batch, it prints the steps, the seconds and the return per agent as a line of JSON.
"""

import json
import sys
import time

from benchmarl.algorithms import MappoConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import MlpConfig

name, steps, seed, folder = sys.argv[1:]


class Printing(Callback):
    def on_setup(self):
        self.start = time.monotonic()

    def on_batch_collected(self, batch):
        returns = batch["next", "agents", "episode_reward"][batch["next", "done"].squeeze(-1)]
        point = self.experiment.total_frames, time.monotonic() - self.start, returns.mean().item()
        print(json.dumps(point), flush=True)


config = ExperimentConfig.get_from_yaml()
vars(config).update(
    max_n_frames=int(steps), evaluation=False, render=False, loggers=[], save_folder=folder
)
Experiment(
    task=VmasTask[name.upper()].get_from_yaml(),
    algorithm_config=MappoConfig.get_from_yaml(),
    model_config=MlpConfig.get_from_yaml(),
    critic_model_config=MlpConfig.get_from_yaml(),
    seed=int(seed),
    config=config,
    callbacks=[Printing()],
).run()
