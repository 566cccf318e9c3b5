"""What a report knows of each trial."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from marl_rllib.errors import InputError
from marl_rllib.experiment.reader import read_stored
from marl_rllib.experiment.schema import Experiment
from marl_rllib.experiment.stages import at_stage
from marl_rllib.experiment.tune_settings import TuneSettings
from marl_rllib.redaction import scrubbed
from marl_rllib.runs.folder import CONFIG, Row, Run, Trial


@dataclass(eq=False)
class Record:
    run: Run
    trial: Trial
    tune: TuneSettings  # the run's
    state: str
    env_steps: int
    seconds: float
    params: dict[str, Any]
    rows: list[Row]  # with only the counters and the teams' mean returns
    experiment: Experiment | None = None
    returns: list[float] = field(default_factory=list)  # of fresh episodes
    policy_steps: int | None = None
    problem: str = ""  # why it has no score

    @property
    def name(self) -> str:
        return f"{self.source} {self.trial.name}"

    @property
    def source(self) -> str:
        return str(self.run.path).partition("?")[0]

    @property
    def config(self) -> Experiment:
        assert self.experiment, "only a trial that began is put in a task"
        return self.experiment

    @property
    def score(self) -> float | None:
        return sum(self.returns) / len(self.returns) if self.returns else None


def read_records(runs: Iterable[Run], faults: list[str] | None = None) -> list[Record]:
    """A run that is named twice is read once. `faults` gets a sentence for each damaged file."""
    distinct = {str(run.path.resolve()): run for run in runs}
    faults = [] if faults is None else faults
    if records := [each for run in distinct.values() for each in _records(run, faults.append)]:
        return records
    raise InputError("\n".join(faults))


def _records(run: Run, tell: Callable[[str], None]) -> Iterator[Record]:
    # Automatic choices come from random play, and so may vary with the seed. One config serves
    # all the seeds of a setting.
    try:
        whole = read_stored(run.path / CONFIG)
    except InputError as error:
        named = f"{run.path / CONFIG}: " * (str(run.path / CONFIG) not in str(error))
        tell(scrubbed(f"The run {run.path} is left out. {named}{error}"))
        return
    for fault in filter(None, (run.fault, *(it for each in run.trials for it in each.faults()))):
        tell(fault)
    configs = {"": whole}
    for trial, status in zip(run.trials, run.status(), strict=True):
        rows = [{k: v for k, v in row.items() if _is_needed(k)} for row in trial.metrics()]
        facts = {key: status[key] for key in ("state", "env_steps", "seconds")}
        record = Record(run, trial, whole.tune, params=trial.params or {}, rows=rows, **facts)
        if trial.setting and not run.config_of(trial).exists():
            record.problem = (
                "it failed at the start" if record.state == "failed" else "it never began"
            )
        else:
            try:
                if trial.setting not in configs:
                    configs[trial.setting] = read_stored(run.config_of(trial))
                stage = int(rows[-1].get("stage", 0)) if rows else 0
                config = configs[trial.setting]  # seeds in any stage are of one method
                record.experiment = config.model_copy(update={"env": at_stage(config, stage).env})
            except InputError as error:
                record.problem = scrubbed(str(error))
        yield record


def _is_needed(metric: str) -> bool:
    name = metric.removeprefix("evaluation/")
    of_team = name.startswith("return/teams/") and name.endswith("/mean")
    return of_team or name == "return/mean" or metric in ("env_steps", "seconds", "stage")
