"""One trial from start to end: restoring, training, recording and saving."""

import secrets
import time
from functools import partial
from typing import Any

import torch

from marl_rllib.errors import InputError
from marl_rllib.experiment.resolution import initial_weights, resolve
from marl_rllib.experiment.schema import Experiment
from marl_rllib.files import write_atomically
from marl_rllib.launch import sweeps
from marl_rllib.launch.job import OBJECTIVE, Job
from marl_rllib.launch.recorder import Recorder
from marl_rllib.rllib.algorithm import MARLAlgorithm
from marl_rllib.rllib.callbacks import make_callback
from marl_rllib.rllib.checkpoint import capture, restore
from marl_rllib.rllib.classes import config_class
from marl_rllib.rllib.config import OWN_RESOURCES, MARLConfig
from marl_rllib.runs.checkpoints import Checkpoint, Checkpoints
from marl_rllib.runs.folder import CONFIG, MANIFEST, Trial
from marl_rllib.tracking.progress import describe


class Training:
    def __init__(self, job: Job, name: str, params: sweeps.Params, storage: Any = None) -> None:
        """`storage` is Tune's, if it runs the trial."""
        if not (job.run / MANIFEST).exists():
            raise InputError(
                f"This node cannot see {job.run}. Use a shared folder, s3:// or gs://."
            )
        self._trial, self._tune = Trial.of(job.run, name), job.experiment.tune
        self._params, self._checkpoints = params, Checkpoints(self._trial.path)
        self._experiment, plan = resolve(job.experiment_for(params, self._trial.seed))
        self._trial.path.mkdir(parents=True, exist_ok=True)
        if self._trial.setting:
            self._trial.set_params(params)
            write_atomically(self._trial.path / CONFIG, self._experiment.to_yaml())
        config = build_config(self._experiment)
        config.prepared_plan = plan
        self.algorithm: MARLAlgorithm = config.algo_class(config=config, storage=storage)
        self.algorithm.last_step = job.last_step or plan.steps
        self._every = self._experiment.checkpoint.every
        if self._tune.scheduler == "pbt":  # it ends a weak trial's process without a checkpoint
            self._every = self._every or self._tune.interval_of(plan.steps)
        self.algorithm.pause_every = self._every or plan.evaluate_every
        self._recorder: Recorder | None = None
        self._notices: list[str] = []

    def begin(self, offered: Checkpoint | None = None) -> Recorder:
        """Goes on from the trial's newest checkpoint, or else starts.

        Tune `offers` its last checkpoint at every start. It is taken once, and only if PBT brought
        it from another trial.
        """
        checkpoint, self._notices = self._checkpoints.newest()
        self._inherited = checkpoint.facts.get("inherited") if checkpoint else None
        if (
            offered
            and offered.facts["trial"] != self._trial.name
            and offered.facts["id"] != self._inherited
        ):
            self._inherited = offered.facts["inherited"] = offered.facts["id"]
            self._checkpoints.add(checkpoint := offered, self._experiment.checkpoint.retain)
        elif checkpoint and (self._notices or not offered):
            self._notices.append(f"It goes on from step {checkpoint.facts['env_steps']:,}.")
        if checkpoint:
            restore(self.algorithm, checkpoint)
        elif weights := initial_weights(self._experiment, self.algorithm.plan):
            self.algorithm.learners.each(lambda learner: learner.league.start_from(weights))
        facts = checkpoint.facts if checkpoint else {}
        self._seconds, self._objective = facts.get("seconds", 0.0), facts.get(OBJECTIVE)
        self._saved_at = time.monotonic()
        self._recorder = Recorder(self._trial, self.algorithm, self._experiment.checkpoint.keep)
        self._notices += self._recorder.notices
        return self._recorder

    def save(self) -> Checkpoint:
        (self._recorder or self.begin()).flush()
        settings = self._experiment.checkpoint
        checkpoint = capture(self.algorithm, settings.replay)
        checkpoint.facts.update(
            {
                "trial": self._trial.name,
                "id": secrets.token_hex(8),
                "inherited": self._inherited,
                "seconds": self._seconds,
                OBJECTIVE: self._objective,
            }
        )
        self._checkpoints.add(checkpoint, settings.retain)
        self._saved_at = time.monotonic()
        return checkpoint

    def step(self) -> dict[str, Any]:
        """An iteration's flat metrics. `ending` is the state that the trial ends in, if it does."""
        recorder, algorithm = self._recorder or self.begin(), self.algorithm
        ending = "done"
        if (before := algorithm.env_steps) < algorithm.last_step:
            result = algorithm.train()
            result["time_total_s"] = self._seconds = self._seconds + result["time_this_iter_s"]
            recorder.add(result)
            ending = self._judge(recorder.rows[-1], result)
            due = self._every and before // self._every < algorithm.env_steps // self._every
            late = time.monotonic() - self._saved_at >= 60 * self._experiment.checkpoint.minutes
            if ending or due or late:
                self.save()
        notices, self._notices = self._notices, []
        return {
            **(recorder.rows[-1] if recorder.rows else {}),
            **({} if self._objective is None else {OBJECTIVE: self._objective}),
            "env_steps": algorithm.env_steps,
            "last_step": algorithm.last_step,
            "done": bool(ending),
            "ending": ending,
            "notices": " ".join(notices),
            "params": describe(self._params),
        }

    def _judge(self, row: dict[str, float], result: dict[str, Any]) -> str:
        tune = self._tune
        self._objective = row.get(tune.metric, self._objective)
        score, target = self._objective, tune.target
        if score is not None and target is not None and tune.better(score) >= tune.better(target):
            return "done"
        return "interrupted" if result["interrupted"] else "done" * result["done"]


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
        config.callbacks([partial(make_callback, each) for each in experiment.callbacks])
    return config
