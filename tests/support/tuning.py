"""Runs on the tests' shared Ray, through the parts that the commands use."""

import yaml

from marl_rllib.experiment.reader import read_experiment
from marl_rllib.experiment.resolution import resolve
from marl_rllib.launch import sweeps, tuner
from marl_rllib.launch.job import Job
from marl_rllib.runs.folder import Run


def experiment_of(folder, **keys):
    (folder / "it.yaml").write_text(yaml.safe_dump(keys, sort_keys=False))
    return read_experiment(folder / "it.yaml")


def created(experiment, path):
    return Run.create(path, experiment.to_yaml(), sweeps.trial_names(experiment), "test")


def tuned(file, path):
    experiment, _ = resolve(read_experiment(file))
    with created(experiment, path) as run:
        cluster = tuner.Cluster(None, path.parent)
        tuner.train(cluster, Job(experiment, path, None), run, run.trials, lambda *args: None)
    return run
