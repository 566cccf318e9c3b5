"""From an experiment to RLlib's AlgorithmConfig."""

from functools import partial
from typing import Any

import torch

from marl_rllib.experiment.resolution import callback_class
from marl_rllib.experiment.schema import Experiment
from marl_rllib.rllib.classes import config_class
from marl_rllib.rllib.config import OWN_RESOURCES, MARLConfig


def build_config(experiment: Experiment) -> MARLConfig:
    """The AlgorithmConfig of an experiment's first trial."""
    env, resources, rollout = experiment.env, experiment.resources, experiment.rollout
    gpus = float(torch.cuda.is_available()) if resources.gpus is None else resources.gpus
    config = (
        config_class(experiment.algorithm_name)()
        .environment(env.id, env_config=env.kwargs, **env.model_dump(exclude={"id", "kwargs"}))
        .resources(**resources.model_dump(include=OWN_RESOURCES))
        .training(steps=experiment.steps, **experiment.settings().model_dump())
        .env_runners(
            num_env_runners=resources.env_runners,
            envs=resources.envs,
            rollout_fragment_length=rollout.steps or "auto",
            burn_in=rollout.burn_in,
            overlap=resources.overlap,
        )
        .teams({name: team.model_dump() for name, team in experiment.teams.items()})
        .evaluation(**experiment.evaluation.model_dump())
    )
    config.learners(num_learners=resources.learners, num_gpus_per_learner=gpus)
    config.debugging(seed=experiment.seed[0])
    config.fault_tolerance(max_num_env_runner_restarts=resources.restarts)
    if experiment.callbacks:
        config.callbacks([partial(_make_callback, each) for each in experiment.callbacks])
    return config


def _make_callback(reference: str) -> Any:
    """Callbacks travel by name, so that each process imports the user's file for itself."""
    return callback_class(reference)()
