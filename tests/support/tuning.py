"""Runs on the tests' shared Ray, through the parts that the commands use."""

import yaml

from marl_rllib.experiment import launching, sweeps
from marl_rllib.experiment.job import Job
from marl_rllib.experiment.reading import read_experiment
from marl_rllib.experiment.resolving import resolve
from marl_rllib.runs.folder import Run


def experiment_of(folder, **keys):
    (folder / "it.yaml").write_text(yaml.safe_dump(keys, sort_keys=False))
    return read_experiment(folder / "it.yaml")


def created(experiment, path):
    return Run.create(path, experiment.to_yaml(), sweeps.trial_names(experiment), "test")


def tuned(file, path):
    experiment, _ = resolve(read_experiment(file))
    with created(experiment, path) as run:
        cluster = launching.Cluster(None, path.parent)
        launching.train(
            cluster, Job(experiment, path, None, 0), run, run.trials, lambda *args: None
        )
    return run
