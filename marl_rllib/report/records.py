"""What a report knows of each trial."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from marl_rllib.envs.settings import EnvSettings
from marl_rllib.errors import InputError
from marl_rllib.experiment.reader import as_scored, read_stored
from marl_rllib.experiment.schema import Experiment
from marl_rllib.experiment.stages import at_stage
from marl_rllib.experiment.tune_settings import TuneSettings
from marl_rllib.redaction import scrubbed
from marl_rllib.report.hidden import Flat
from marl_rllib.report.metrics import CUT, RETURN, is_reported
from marl_rllib.report.settings import as_received, flat, given_defaults
from marl_rllib.runs.folder import Run
from marl_rllib.runs.layout import CONFIG
from marl_rllib.runs.trial import Row
from marl_rllib.storage import Place


@dataclass(frozen=True)
class Terms:
    """How trials are scored: the command's options."""

    episodes: int
    checkpoint: str
    sample: bool | None  # with None, each policy plays in its own mode
    env: str | None
    against: str | None

    def env_of(self, experiment: Experiment) -> EnvSettings:
        return as_scored(experiment, [("env", self.env)] if self.env else []).env


@dataclass(eq=False, kw_only=True)
class Record:
    source: str  # its run, or its result file
    trial: str
    seed: int
    tune: TuneSettings  # the run's
    state: str
    env_steps: int
    seconds: float
    rows: list[Row]  # with only what a report uses
    made_with: dict[str, Any]
    extended_to: int | None = None
    setting: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    run_id: str = ""
    label: str = ""  # the name that the user gave its method
    experiment: Experiment | None = None  # with the environment of its last stage
    settings: Flat = field(default_factory=dict)  # the same, to compare
    defaults: list[str] = field(default_factory=list)  # the keys of those that repeat a default
    policy_folder: Place | None = None  # if it has a policy
    stored: Terms | None = None  # how a result file was scored
    metric: str = RETURN  # its task's
    episodes: dict[str, list[float]] = field(default_factory=dict)  # fresh ones' values, by metric
    from_logs: list[str] = field(default_factory=list)  # metrics that have only their last value
    policy_steps: int | None = None
    sampled: bool = False  # the mode that it was scored in
    problem: str = ""  # why it has no score

    @property
    def name(self) -> str:
        return self.source if self.stored else f"{self.source} {self.trial}"

    @property
    def config(self) -> Experiment:
        assert self.experiment, "only a trial that began is put in a task"
        return self.experiment

    @property
    def returns(self) -> list[float]:
        return self.episodes.get(RETURN, [])

    @property
    def score(self) -> float | None:
        return self.mean(self.metric)

    @property
    def is_cut(self) -> bool:
        """Whether its score comes from episodes that were stopped before their end."""
        return bool(self.mean(CUT)) and self.metric not in self.from_logs

    @property
    def is_over(self) -> bool:
        """Whether a cost is over its limit."""
        return is_over(self.episodes, self.config.constraints)

    @property
    def stages_left(self) -> int:
        """The stages of its curriculum that it has not reached."""
        reached = max((int(row.get("stage", 0)) for row in self.rows), default=0)
        return len(self.config.stages) - reached

    def mean(self, metric: str) -> float | None:
        return statistics.fmean(values) if (values := self.episodes.get(metric)) else None


def is_over(episodes: Mapping[str, list[float]], limits: Mapping[str, float]) -> bool:
    costs = {name: episodes.get(f"cost/{name}") for name in limits}
    return any(each and statistics.fmean(each) > limits[name] for name, each in costs.items())


def read_records(
    runs: Iterable[Run], faults: list[str] | None = None, metric: str | None = None
) -> list[Record]:
    """A run that is named twice is read once. `faults` gets a sentence for each damaged file."""
    distinct = {str(run.path.resolve()): run for run in runs}
    tell = (faults := [] if faults is None else faults).append
    records = [each for run in distinct.values() for each in _records(run, tell, metric)]
    if distinct and not records:
        raise InputError("\n".join(faults))
    return records


def _records(run: Run, tell: Callable[[str], None], metric: str | None) -> Iterator[Record]:
    # Automatic choices come from random play, and so may vary with the seed. One config serves
    # all the seeds of a setting.
    try:
        whole = read_stored(run.path / CONFIG)
    except InputError as error:
        named = "" if str(run.path / CONFIG) in str(error) else f"{run.path / CONFIG}: "
        tell(scrubbed(f"The run {run.path} is left out. {named}{error}"))
        return
    for fault in filter(None, (run.fault, *(it for each in run.trials for it in each.faults()))):
        tell(fault)
    described: dict[str, dict[str, Any]] = {}  # by setting
    for trial, status in zip(run.trials, run.status(), strict=True):
        rows = [{k: v for k, v in row.items() if is_reported(k, metric)} for row in trial.metrics()]
        record = Record(
            source=str(run.path).partition("?")[0],
            trial=trial.name,
            seed=trial.seed,
            tune=whole.tune,
            rows=rows,
            made_with={key: run.manifest.get(key) for key in ("git", "versions")}
            | {"device": status["device"]},
            extended_to=run.manifest.get("last_step"),
            run_id=run.id,
            setting=trial.setting,
            params=trial.params or {},
            policy_folder=trial.policy_folder if trial.has_policy() else None,
            **{key: status[key] for key in ("state", "env_steps", "seconds")},
        )
        if trial.setting and not run.config_of(trial).exists():
            record.problem = (
                "it failed at the start" if record.state == "failed" else "it never began"
            )
        else:
            try:
                if trial.setting not in described:
                    config = read_stored(run.config_of(trial)) if trial.setting else whole
                    described[trial.setting] = _described(config)
                record = replace(record, **described[trial.setting])
            except InputError as error:
                record.problem = scrubbed(str(error))
        yield record


def _described(config: Experiment) -> dict[str, Any]:
    """A curriculum is a way to learn its last stage, so every seed is scored there."""
    last = config.model_copy(update={"env": at_stage(config, len(config.stages)).env})
    settings = flat(as_received(last))
    if config.stages:  # where it starts is part of the method
        first = as_received(config)["env"]
        settings |= flat({key: first[key] for key in ("id", "kwargs", "wrappers")}, "first_stage.")
    return {"experiment": last, "settings": settings, "defaults": given_defaults(last.env)}
