"""BenchMARL on VMAS's spread or navigation. Usage: peer_benchmarl.py TASK ALGORITHM FOLDER"""

import sys

import torch
import work
from benchmarl.algorithms import MaddpgConfig, MappoConfig, QmixConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import MlpConfig

name, algorithm, folder = sys.argv[1:]
turns = work.Turns()
if name == "navigation":
    given = work.WORKS[name]
    task = VmasTask.NAVIGATION.get_from_yaml()
    task.config.update(work.NAVIGATION)
    copies, batch_steps, epochs = given.copies, given.batch_steps, given.epochs
    minibatch_steps = given.update_rows * given.row_steps
else:
    task = VmasTask.SIMPLE_SPREAD.get_from_yaml()
    task.config["max_steps"] = work.EPISODE_STEPS
    copies, batch_steps, epochs = work.COPIES, work.BATCH_STEPS, work.EPOCHS
    minibatch_steps = work.MINIBATCH_STEPS


class TakingTurns(Callback):
    def on_train_end(self, training_td, group):
        turns.did(batch_steps)


config = ExperimentConfig.get_from_yaml()
vars(config).update(
    max_n_frames=100_000_000,
    prefer_continuous_actions=algorithm == "maddpg" or name == "navigation",
    on_policy_collected_frames_per_batch=batch_steps,
    on_policy_n_envs_per_worker=copies,
    on_policy_n_minibatch_iters=epochs,
    on_policy_minibatch_size=minibatch_steps,
    off_policy_collected_frames_per_batch=batch_steps,
    off_policy_n_envs_per_worker=copies,
    off_policy_n_optimizer_steps=work.UPDATES,
    off_policy_train_batch_size=work.REPLAY_BATCH_STEPS,
    off_policy_memory_size=work.REPLAY_STEPS,
    evaluation=False,
    render=False,
    loggers=[],
    create_json=False,
    save_folder=folder,
)
method = {"mappo": MappoConfig, "qmix": QmixConfig, "maddpg": MaddpgConfig}[algorithm]


def network():
    return MlpConfig(
        num_cells=work.HIDDEN, layer_class=torch.nn.Linear, activation_class=torch.nn.ReLU
    )


Experiment(
    task=task,
    algorithm_config=method.get_from_yaml(),
    model_config=network(),
    critic_model_config=network(),
    seed=0,
    config=config,
    callbacks=[TakingTurns()],
).run()
