"""What the driver hands to each trial. Only the trials themselves import RLlib."""

from dataclasses import dataclass
from typing import Any

from marl_rllib.experiment.reader import with_changes
from marl_rllib.experiment.schema import Experiment
from marl_rllib.launch import sweeps
from marl_rllib.storage import Place

OBJECTIVE = "objective"  # the latest value of the metric that ranks trials


@dataclass(frozen=True)
class Job:
    """What all of a run's trials share."""

    experiment: Experiment
    run: Place
    last_step: int | None  # if the run was extended
    gpus_at_hand: int
    one_process: bool = False

    def experiment_for(self, params: sweeps.Params, seed: int) -> Experiment:
        """With `gpus: auto` settled."""
        experiment = sweeps.of_setting(self.experiment, params)
        changes: dict[str, Any] = {"seed": seed}
        if self.one_process:
            changes["resources"] = {"env_runners": 0, "learners": 0, "overlap": False}
        if experiment.resources.gpus is None:
            changes["resources.gpus"] = int(
                self.gpus_at_hand >= max(experiment.resources.learners, 1)
            )
        return with_changes(experiment, changes)
