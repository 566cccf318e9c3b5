"""BenchMARL's MAPPO with all its defaults, bar logging and the number of evaluation episodes.

Usage: peer_benchmarl_defaults.py TASK SEED EPISODES FOLDER
It prints a line of JSON at each evaluation, with the return per agent of each episode.
"""

import json
import sys
import time

from benchmarl.algorithms import MappoConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import MlpConfig

name, seed, episodes, folder = sys.argv[1:]


def first_return(rollout):
    """A copy goes on stepping after its episode has ended."""
    done = rollout["next", "done"].flatten().long()
    playing = done.cumsum(0) - done == 0
    return round(rollout["next", "agents", "reward"][playing].sum(0).mean().item(), 4)


class Printing(Callback):
    def on_setup(self):
        self.start = time.monotonic()

    def on_evaluation_end(self, rollouts):
        seconds, steps = time.monotonic() - self.start, self.experiment.total_frames
        returns = [first_return(each) for each in rollouts]
        print(json.dumps({"env_steps": steps, "seconds": seconds, "returns": returns}), flush=True)


config = ExperimentConfig.get_from_yaml()
vars(config).update(evaluation_episodes=int(episodes), render=False, loggers=[], save_folder=folder)
Experiment(
    task=VmasTask[name.upper()].get_from_yaml(),
    algorithm_config=MappoConfig.get_from_yaml(),
    model_config=MlpConfig.get_from_yaml(),
    critic_model_config=MlpConfig.get_from_yaml(),
    seed=int(seed),
    config=config,
    callbacks=[Printing()],
).run()
