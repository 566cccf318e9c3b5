"""Runs an experiment's trials on Ray Tune."""

import logging
import os
import re
import signal
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from marl_rllib.experiment.recording import Recorder
from marl_rllib.experiment.resolving import callback_class
from marl_rllib.experiment.schema import Experiment
from marl_rllib.files import write_atomically
from marl_rllib.rllib.classes import config_class
from marl_rllib.rllib.config import MARLConfig
from marl_rllib.rllib.local import LocalRay, environment
from marl_rllib.rllib.stopping import StopRequest
from marl_rllib.runs.folder import Run, Trial, trial_name

Report = Callable[[str, Mapping[str, Any]], None]  # a trial's name, and its latest result
SECONDS_TO_STOP = 60
_TUNE_SWITCHES = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the run folder is the record
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune's would wait for the iteration to end
    "RAY_AIR_NEW_OUTPUT": "0",
}


def build_config(experiment: Experiment) -> MARLConfig:
    """The AlgorithmConfig of an experiment's first trial."""
    env, resources, rollout = experiment.env, experiment.resources, experiment.rollout
    gpus = float(torch.cuda.is_available()) if resources.gpus is None else resources.gpus
    config = (
        config_class(experiment.algorithm_name)()
        .environment(env.id, env_config=env.kwargs, **env.model_dump(exclude={"id", "kwargs"}))
        .resources(memory_gib=resources.memory_gib)
        .training(steps=experiment.steps, **experiment.settings().model_dump())
        .env_runners(
            num_env_runners=resources.env_runners,
            envs=resources.envs,
            rollout_fragment_length=rollout.steps or "auto",
            burn_in=rollout.burn_in,
        )
        .teams({name: team.model_dump() for name, team in experiment.teams.items()})
        .evaluation(**experiment.evaluation.model_dump())
    )
    config.learners(num_learners=resources.learners, num_gpus_per_learner=gpus)
    config.debugging(seed=experiment.seed[0])
    return config


def _make_callback(reference: str) -> Any:
    """Callbacks travel by name, since a worker cannot unpickle a class from a user's file."""
    return callback_class(reference)()


def _recorded_config(experiment: Experiment, run: Run) -> MARLConfig:
    config = build_config(experiment)
    users = [partial(_make_callback, reference) for reference in experiment.callbacks]
    config.callbacks([*users, partial(Recorder, run.path.resolve(), experiment.checkpoint.keep)])
    return config


def train(experiment: Experiment, run: Run, report: Report, debug: bool = False) -> None:
    """Starts a local Ray, trains every trial, and leaves each one's final state in the run."""
    resources = experiment.resources
    needed = 1 + resources.env_runners + resources.learners
    # Ray's CPUs are only tokens: on a small machine, take turns on the cores rather than wait.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ray = None
    try:
        with _quiet():
            ray = LocalRay(cpus=needed if needed > (cores or 1) else None, quiet=not debug)
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # after Ray has set its own
            if debug:
                _train_in_process(experiment, run, report)
            else:
                train_on_tune(experiment, run, report, ray.folder / "tune")
    finally:
        with _handled(signal.SIG_IGN):  # a second Ctrl-C must not leave Ray's processes behind
            output = ray.worker_output() if ray else ""
            if ray:
                ray.stop()
            if output.strip():
                write_atomically(run.path / "output.log", output)
            for trial in run.trials:
                if trial.state in ("pending", "running"):
                    trial.set_state("interrupted")


def train_on_tune(experiment: Experiment, run: Run, report: Report, scratch: Path) -> None:
    config = _recorded_config(experiment, run)
    config.seed = tune.grid_search(list(experiment.seed))
    watcher = _Watcher(run.path, report)
    tuner = tune.Tuner(
        config.algo_class,
        param_space=config,
        run_config=tune.RunConfig(
            storage_path=str(scratch),
            verbose=0,
            stop=_Stopper(watcher.stop),
            callbacks=[watcher],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    with environment(_TUNE_SWITCHES), _handled(watcher.interrupt):
        tuner.fit()
    if watcher.stop.asked:
        raise KeyboardInterrupt


def _train_in_process(experiment: Experiment, run: Run, report: Report) -> None:
    """No Tune and no workers, so that breakpoints and post-mortem debugging work."""
    for seed, trial in zip(experiment.seed, run.trials, strict=True):
        config = _recorded_config(experiment, run).env_runners(num_env_runners=0)
        config.learners(num_learners=0).debugging(seed=seed)
        trial.set_state("running")
        algorithm = None
        try:
            algorithm, result = config.build_algo(), {"done": False}
            while not result["done"]:
                report(trial.name, result := algorithm.train())
        except Exception:
            _fail(trial, traceback.format_exc())
            continue
        finally:
            if algorithm:
                algorithm.stop()
        trial.set_state("done")


def _fail(trial: Trial, error: str) -> None:
    write_atomically(trial.error_file, re.sub(r"\x1b\[[\d;]*m", "", error))
    trial.set_state("failed")


class _Stopper(tune.Stopper):
    """After an interrupt, Tune starts no more trials once those that run have ended."""

    def __init__(self, stop: StopRequest) -> None:
        self._stop = stop
        self._running: set[str] = set()

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        (self._running.discard if result["done"] else self._running.add)(trial_id)
        return False

    def stop_all(self) -> bool:
        return self._stop.asked and not self._running


class _Watcher(tune.Callback):
    """Keeps each trial's state in the run folder, and passes results on."""

    def __init__(self, run: Path, report: Report) -> None:
        self._run = run
        self._report: Report | None = report
        self.stop, self._deadline = StopRequest(), 0.0

    def interrupt(self, *signal_and_frame: Any) -> None:
        """The first time, trials may end cleanly and close their environments."""
        if self.stop.asked:
            raise KeyboardInterrupt
        self.stop.asked, self._deadline = True, time.monotonic() + SECONDS_TO_STOP

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if self.stop.asked:
            self.stop.publish()
            if time.monotonic() > self._deadline:
                raise KeyboardInterrupt

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_report": None}  # Tune pickles its callbacks; a terminal will not be

    def _ours(self, trial: TuneTrial) -> Trial:
        return Trial.of(self._run, trial_name(trial.config["seed"]))

    def on_trial_start(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        self._ours(trial).set_state("running")

    def on_trial_result(
        self, iteration: int, trials: Any, trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        if self._report:
            self._report(self._ours(trial).name, result)

    def on_trial_complete(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        self._ours(trial).set_state("interrupted" if trial.last_result["interrupted"] else "done")

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        # get_error() would read the copy in storage, which Tune has not made yet.
        error = Path(trial.error_file).read_text() if trial.error_file else "The trial died."
        _fail(self._ours(trial), error)


@contextmanager
def _quiet() -> Iterator[None]:
    """Holds back Ray's logging. What goes wrong in a trial reaches its error.txt."""
    loggers = [logging.getLogger(name) for name in ("ray", "ray.rllib", "ray.tune", "ray.train")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\.")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def _handled(by: Any) -> Iterator[None]:
    before = {each: signal.signal(each, by) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler or signal.SIG_DFL)
