"""A trial as Tune runs it."""

import traceback
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray import tune
from ray.exceptions import RayError, RayTaskError

from marl_rllib import imports
from marl_rllib.launch.job import Job
from marl_rllib.launch.placement import bundles
from marl_rllib.runs.checkpoints import Checkpoint, Damaged
from marl_rllib.storage import RemotePath

if TYPE_CHECKING:
    from marl_rllib.launch.trial import Training

_LOST_PEER = ("Connection closed by peer", "Connection reset by peer", "NCCL", "gloo")


class Trainable(tune.Trainable):
    """Tune restarts a trial that raises. So an error that would only come again is a result."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        job: Job = config["job"]
        resources = job.experiment_for(config["trial"]["params"], 0).resources
        return tune.PlacementGroupFactory(bundles(resources), strategy="PACK")

    def setup(self, config: dict[str, Any]) -> None:
        self._training: Training | None = None
        self._inherited: Checkpoint | None = None

    def _started(self) -> "Training":
        with imports.quickly():
            from marl_rllib.launch.trial import Training

        if self._training is None:  # PBT copies another trial's config, but not Tune's name for it
            job, params = self.config["job"], self.config["trial"]["params"]
            self._training = Training(job, self.trial_name, params, self._storage)
            self._training.begin(self._inherited)
            self._inherited = None
        return self._training

    def step(self) -> dict[str, Any]:
        try:
            return self._started().step()
        except Exception as error:
            if _may_pass(error, self.config["job"]):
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


def _may_pass(error: BaseException, job: Job) -> bool:
    """Whether a process, a node or the object store was lost, rather than code being at fault."""
    if isinstance(error, RayTaskError):
        return isinstance(error.cause, RayError) or any(
            sign in str(error.cause) for sign in _LOST_PEER
        )
    if isinstance(error, RayError):
        return not getattr(error, "actor_init_failed", False)
    remote = isinstance(job.run, RemotePath) and isinstance(error, OSError)
    return remote and any(name in str(error) for name in ("AWS Error", "google::cloud"))
