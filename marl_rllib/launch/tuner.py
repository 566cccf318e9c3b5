"""Runs an experiment's trials on Ray Tune, on a local Ray or on a cluster."""

import logging
import os
import signal
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
import torch
from ray import tune
from ray.exceptions import RayActorError, RayError, RayTaskError

from marl_rllib import imports
from marl_rllib.data.replicas import LostPeer
from marl_rllib.experiment.schema import Experiment
from marl_rllib.files import write_atomically
from marl_rllib.launch import placement, searchers, sweeps, working_dir
from marl_rllib.launch.job import Job
from marl_rllib.launch.monitor import Report, Watcher
from marl_rllib.rllib.local import LocalRay, environment
from marl_rllib.runs.checkpoints import Checkpoint, Damaged
from marl_rllib.runs.folder import Run, Trial
from marl_rllib.storage import Place, RemotePath, StorageError, remove_tree

if TYPE_CHECKING:
    from marl_rllib.launch.trial import Training

_TUNE_SWITCHES = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the run folder is the record
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune's would save no trial
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # there is no objective until an evaluation
    "RAY_AIR_NEW_OUTPUT": "0",
}


@dataclass(frozen=True)
class Cluster:
    """The Ray that trials run on, while it is open."""

    local: LocalRay | None
    scratch: Path

    def job(self, experiment: Experiment, run: Place, last_step: int | None, debug: bool) -> Job:
        gpus = int(sum(node.get("GPU", 0) for node in placement.live_nodes()))
        if self.local and not torch.cuda.is_available():  # a card, and a torch built without CUDA
            gpus = 0
        return Job(experiment, run.resolve(), last_step, gpus, debug)

    def admit(self, job: Job) -> list[str]:
        """Raises if it cannot run the job. Returns what trials have to wait for."""
        placement.require_shared(job.run)
        cases = sweeps.resource_cases(job.experiment)
        needs = {job.experiment_for(each, 0).resources for each in cases}
        return list(filter(None, map(placement.require_room, needs)))


@contextmanager
def opened(
    experiment: Experiment, address: str | None, code: Path | None, debug: bool
) -> Iterator[Cluster]:
    """Joins the cluster at `address`, which gets the folder `code`, or else starts a local Ray."""
    with _quiet(), tempfile.TemporaryDirectory(prefix="marl-") as folder:
        local, scratch = None, Path(folder)
        try:
            if address:
                shipped = "MARL_CODE_ROOT" in os.environ  # this is a job, whose folder came with it
                files = working_dir.runtime_env(code, scratch) if code and not shipped else None
                placement.join(address, files)
            else:
                local = LocalRay(cpus=_local_cpus(experiment), quiet=not debug)
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # after Ray has set its own
            yield Cluster(local, scratch)
        finally:
            with _handled(signal.SIG_IGN):  # a second Ctrl-C must not leave Ray's processes behind
                local.stop() if local else ray.shutdown()


def _local_cpus(experiment: Experiment) -> int | None:
    """Ray's CPUs are only tokens: on a small machine, take turns on the cores rather than wait."""
    cases = (sweeps.of_setting(experiment, each) for each in sweeps.resource_cases(experiment))
    largest = max(len(placement.bundles(each.resources)) for each in cases)
    needed = largest * sweeps.at_once(experiment)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return needed if needed > (cores or 1) else None


def train(cluster: Cluster, job: Job, run: Run, trials: list[Trial], report: Report) -> None:
    """Trains `trials`, and leaves each one's final state in the run."""
    watcher = Watcher(job.run, report, job.experiment.tune.minutes)
    for trial in trials:
        if trial.state != "pending":
            trial.set_state("pending")
    try:
        with _handled(watcher.interrupt):
            if job.one_process:
                _train_in_process(job, run, trials, watcher)
            else:
                _train_on_tune(job, run, trials, watcher, cluster.scratch)
    finally:
        with _handled(signal.SIG_IGN):
            if cluster.local and (output := cluster.local.worker_output()).strip():
                with suppress(FileNotFoundError):
                    output = (run.path / "output.log").read_text() + output
                write_atomically(run.path / "output.log", output)
            for trial in trials:
                if trial.state in ("pending", "running"):
                    trial.set_state("interrupted")
    if watcher.interrupted:
        raise KeyboardInterrupt


def _train_on_tune(
    job: Job, run: Run, trials: list[Trial], watcher: Watcher, scratch: Path
) -> None:
    experiment, proposals = job.experiment, searchers.Proposals(job.experiment, run)
    space: dict[str, Any] = {"job": job}
    search: dict[str, Any] = {}
    if experiment.tune.search == "optuna":
        search = {"search_alg": searchers.Searcher(trials, proposals), "num_samples": len(trials)}
    else:
        space["trial"] = tune.grid_search([proposals.config(trial) for trial in trials])
    # PBT passes checkpoints between nodes through Tune's storage, which all must then share.
    storage = job.run / "tune" if experiment.tune.scheduler == "pbt" else scratch / "tune"
    last_step = job.last_step or experiment.steps
    tuner = tune.Tuner(
        Trainable,
        param_space=space,
        tune_config=tune.TuneConfig(
            **search,
            scheduler=searchers.scheduler(experiment, run, last_step),
            max_concurrent_trials=experiment.tune.concurrency,
            trial_name_creator=lambda trial: trial.config["trial"]["name"],
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            **_storage(storage),
            verbose=0,
            stop=watcher,
            callbacks=[watcher],
            failure_config=tune.FailureConfig(max_failures=experiment.resources.restarts),
            checkpoint_config=tune.CheckpointConfig(num_to_keep=4, checkpoint_at_end=False),
        ),
    )
    try:
        with environment(_TUNE_SWITCHES):
            tuner.fit()
    finally:
        remove_tree(storage)


def _storage(place: Place) -> dict[str, Any]:
    if isinstance(place, RemotePath):
        return {"storage_path": place.key, "storage_filesystem": place.store}
    return {"storage_path": str(place)}


class Trainable(tune.Trainable):
    """Tune restarts a trial that raises. So an error that would only come again is a result."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        job: Job = config["job"]
        resources = job.experiment_for(config["trial"]["params"], 0).resources
        return tune.PlacementGroupFactory(placement.bundles(resources), strategy="PACK")

    def __init__(self, config: dict[str, Any], storage: Any = None) -> None:
        self._tunes_storage = storage
        self._training: Training | None = None
        self._inherited: Checkpoint | None = None
        super().__init__(config, storage)

    def _started(self) -> "Training":
        with imports.quickly():
            from marl_rllib.launch.trial import Training

        if self._training is None:  # PBT copies another trial's config, but not Tune's name for it
            job, params = self.config["job"], self.config["trial"]["params"]
            self._training = Training(job, self.trial_name, params, self._tunes_storage)
            self._training.begin(self._inherited)
            self._inherited = None
        return self._training

    def step(self) -> dict[str, Any]:
        try:
            return self._started().step()
        except Exception as error:
            if _may_pass(error):
                raise
            return {"done": True, "ending": "failed", "error": traceback.format_exc()}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Only PBT asks for this. Otherwise a trial finds its own newest checkpoint."""
        self._started().save().write(Path(checkpoint_dir))

    def restore(self, checkpoint_path: Any) -> None:
        with suppress(ValueError, Damaged):  # Tune has since deleted it; the trial has its own
            super().restore(checkpoint_path)

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        self._inherited = Checkpoint.read(Path(checkpoint_dir))

    def cleanup(self) -> None:
        if self._training:
            self._training.algorithm.stop()


def _may_pass(error: BaseException) -> bool:
    """Whether a process, a node or the object store was lost, rather than code being at fault."""
    if isinstance(error, RayTaskError):
        return _may_pass(error.cause)
    if isinstance(error, RayActorError):
        return not error.actor_init_failed
    return isinstance(error, RayError | LostPeer | StorageError)


def _train_in_process(job: Job, run: Run, trials: list[Trial], watcher: Watcher) -> None:
    """No Tune and no workers, so that breakpoints and post-mortem debugging work."""
    from marl_rllib.launch.trial import Training

    proposals = searchers.Proposals(job.experiment, run)
    for trial in trials:
        if watcher.stop.asked:
            return
        watcher.started(trial.name)
        training, result = None, {"ending": ""}
        try:
            training = Training(job, trial.name, proposals.params(trial))
            training.algorithm.stop_request = watcher.stop
            while not result["ending"]:
                watcher.report(trial.name, result := training.step())
                watcher.look_at_the_clock()
            watcher.ended(trial.name, result["ending"])
        except Exception:
            watcher.ended(trial.name, "failed", traceback.format_exc())
        finally:
            if training:
                training.algorithm.stop()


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
