"""From an experiment to RLlib's config."""

import warnings
from functools import partial

import torch

from marl_rllib.devices import try_gpu
from marl_rllib.experiment.schema import Experiment
from marl_rllib.rllib.callbacks import make_callback
from marl_rllib.rllib.classes import config_class
from marl_rllib.rllib.config import MARLConfig
from marl_rllib.rllib.sections import OWN_RESOURCES


def _whole_gpu_if_usable() -> float:
    if not torch.cuda.device_count():
        return 0
    if fault := try_gpu().fault:
        warnings.warn(f"This trains on the CPU, because {fault}", stacklevel=1)
    return float(not fault)


def build_config(experiment: Experiment) -> MARLConfig:
    """The AlgorithmConfig of an experiment's first trial."""
    env, resources, rollout = experiment.env, experiment.resources, experiment.rollout
    gpus = _whole_gpu_if_usable() if resources.gpus is None else resources.gpus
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
        .constraints(experiment.constraints)
        .evaluation(**experiment.evaluation.model_dump())
    )
    config.learners(num_learners=resources.learners, num_gpus_per_learner=gpus)
    config.debugging(seed=experiment.seed[0])
    config.fault_tolerance(max_num_env_runner_restarts=resources.restarts)
    if experiment.data:
        config.offline_data(**experiment.data.model_dump())
    if experiment.teacher:
        config.teacher(experiment.teacher.model_dump())
    if experiment.callbacks:
        config.callbacks([partial(make_callback, each) for each in experiment.callbacks])
    return config
