"""A curriculum: the experiment as it is in each of its stages. Stage 0 is the file's own."""

from typing import TYPE_CHECKING, Any

from marl_rllib.errors import InputError
from marl_rllib.experiment.reader import read_stored, with_changes
from marl_rllib.experiment.schema import Experiment
from marl_rllib.runs.folder import Run
from marl_rllib.runs.trial import Trial

if TYPE_CHECKING:
    from marl_rllib.planning.findings import Findings
    from marl_rllib.planning.plan import Plan


def at_stage(experiment: Experiment, number: int) -> Experiment:
    for stage in experiment.stages[:number]:
        changes: dict[str, Any] = {"env": stage.env, "algorithm": stage.algorithm}
        for name, team in experiment.teams.items():
            own = team.algorithm
            if own and own.get("name", experiment.algorithm_name) == experiment.algorithm_name:
                changes[f"teams.{name}.algorithm"] = stage.algorithm
        experiment = with_changes(experiment, {key: it for key, it in changes.items() if it})
    return experiment


def read_trial(run: Run, trial: Trial) -> Experiment:
    """Its experiment, in the stage that it has reached."""
    experiment = read_stored(run.config_of(trial))
    return at_stage(experiment, int(trial.latest().get("stage", 0)) if experiment.stages else 0)


def check_stages(experiment: Experiment, first: "Plan") -> "list[Findings]":
    """Raises unless the policies of the `first` stage's plan can go through all the others.

    It gives what it has found out about each stage's environment.
    """
    from marl_rllib.experiment.resolution import resolve
    from marl_rllib.experiment.starting import require_same_networks

    before, known = first, [first.findings]
    for index, stage in enumerate(experiment.stages):
        try:
            if stage.score is None and (stage.step or 0) >= experiment.steps:
                raise InputError(f"the run ends at step {experiment.steps:,}, before it starts.")
            for key in ("name", "preset", "optimizer", "batch_agents"):
                if key in stage.algorithm:
                    raise InputError(f"algorithm.{key} cannot change within a run. Use init_from.")
            plan = resolve(at_stage(experiment, index + 1), known)[1]
            known.append(plan.findings)
            if plan.learning != first.learning:
                raise InputError(f"the teams that learn would be {', '.join(plan.learning)}.")
            require_same_networks(before, plan)
            before = plan
        except InputError as error:
            raise InputError(f"stages.{index}: {error}") from None
    return known
