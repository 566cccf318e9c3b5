"""What the driver hands to each trial. Only the trials themselves import RLlib."""

from dataclasses import dataclass, field
from typing import Any

from marl_rllib.experiment.reader import with_changes
from marl_rllib.experiment.schema import Experiment
from marl_rllib.launch import sweeps
from marl_rllib.launch.gpus import Sharing
from marl_rllib.planning.findings import Findings
from marl_rllib.storage import Place

OBJECTIVE = "objective"  # the latest value of the metric that ranks trials


@dataclass(frozen=True)
class Job:
    """What all of a run's trials share."""

    experiment: Experiment
    run: Place
    last_step: int | None  # if the run was extended
    sharing: Sharing = field(default_factory=Sharing)
    one_process: bool = False
    known: tuple[Findings, ...] = ()  # from the command's own probes, which trials need not repeat
    cores: int = 1  # that each trial may fill with a slow environment's processes

    def experiment_for(self, params: sweeps.Params, seed: int) -> Experiment:
        """With `gpus: auto` settled."""
        experiment = sweeps.of_setting(self.experiment, params)
        changes: dict[str, Any] = {"seed": seed}
        if self.one_process:
            changes["resources"] = {
                "env_runners": 0,
                "learners": 0,
                "processes": 0,
                "overlap": False,
            }
        if experiment.resources.gpus is None:
            learners = 0 if self.one_process else experiment.resources.learners
            changes["resources.gpus"] = self.sharing.share(learners)
        return with_changes(experiment, changes)
