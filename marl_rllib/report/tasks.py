"""Which trials are seeds of one method, and which methods met the same task."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import PurePath

import numpy as np

from marl_rllib import imports
from marl_rllib.algorithms.registry import short_name
from marl_rllib.experiment.schema import Experiment
from marl_rllib.redaction import without_folders, without_secrets
from marl_rllib.report import metrics
from marl_rllib.report.names import Flat, flat, identity, labels, slugs, within
from marl_rllib.report.records import Record
from marl_rllib.report.stats import Array
from marl_rllib.training.team_settings import TeamSettings

_OF_THE_TASK = (
    "env.id",
    "env.kwargs",
    "env.wrappers",
    "env.imports",
    "evaluation.env",
    "evaluation.max_episode_steps",
)
# These say how a trial is named, watched, saved and placed, and not what it learns.
_INCIDENTAL = (
    *("format", "name", "seed", "tune", "checkpoint", "wandb", "env.metrics", "env.processes"),
    *("env.reseed", "env.masks", "tuned"),
    *("resources.gpus", "resources.restarts", "resources.memory_gib"),
    *("resources.compile", "resources.cuda_graphs"),
    *("evaluation.every", "evaluation.episodes", "evaluation.steps"),
)


@dataclass(eq=False)
class Variant:
    """Trials that differ only in their seed."""

    name: str
    settings: Flat
    records: list[Record]

    @property
    def scored(self) -> list[Record]:
        return [record for record in self.records if record.score is not None]

    @property
    def scores(self) -> Array:
        return np.array([record.score for record in self.scored], dtype=float)


@dataclass(eq=False)
class Task:
    name: str
    slug: str
    settings: Flat
    methods: list[Variant]
    side: list[str]  # the scored team, and those that learn with its reward; empty if it is alone
    learning_opponents: list[str]
    metric: str = metrics.RETURN
    sign: int = 1  # -1 if lower is better
    scored_on: str = ""
    against: str = ""  # who played the other teams, if not those of training
    baseline: tuple[str, float] | None = None  # a name and its score

    @property
    def records(self) -> list[Record]:
        return [record for method in self.methods for record in method.records]

    @property
    def ranked(self) -> list[Variant]:
        """The methods that have a score, the best first."""
        scored = [method for method in self.methods if method.scored]
        return sorted(scored, key=lambda method: -self.sign * method.scores.mean())

    @property
    def teams(self) -> list[str]:
        return [*self.side, *self.learning_opponents]

    @cached_property
    def columns(self) -> set[str]:
        """The names in its trials' metrics files."""
        return {name for record in self.records for row in record.rows for name in row}

    @property
    def info(self) -> list[str]:
        """The environment's own metrics."""
        played = (name for record in self.records for name in record.episodes)
        names = {*map(metrics.canonical, self.columns), *played}
        return sorted(name for name in names if name.startswith("info/"))

    def logged(self, metric: str) -> str:
        """The evaluation's, unless some trial trains without evaluations or none has had one."""
        name = metrics.logged(metric, self.side)
        never = any(record.config.evaluation.episodes == 0 for record in self.records)
        evaluated = metrics.EVALUATION + name in self.columns and not never
        return metrics.EVALUATION * evaluated + name


def tasks_of(records: Sequence[Record], metric: str | None = None, sign: int = 1) -> list[Task]:
    pairs = [(_conditions(each.config), each) for each in records if each.experiment]
    if any(each.stored for each in records):  # which have neither
        pairs = [(without_folders(without_secrets(found)), each) for found, each in pairs]
    groups, mixed = _grouped(pairs), len({not each.stored for each in records}) > 1
    bases = [_env_name(members[0].config) for _, members in groups]
    names = labels(bases, [settings for settings, _ in groups], ())
    tasks = [
        _task(name, slug, settings, members, mixed)
        for name, slug, (settings, members) in zip(names, slugs(names), groups, strict=True)
    ]
    for task in tasks:
        battle = task.settings["env.id"].startswith("smax/")
        task.metric, task.sign = metric or (metrics.WINS if battle else metrics.RETURN), sign
        for record in task.records:
            record.metric = task.metric
    return tasks


def _grouped(pairs: Iterable[tuple[Flat, Record]]) -> list[tuple[Flat, list[Record]]]:
    groups: dict[str, tuple[Flat, list[Record]]] = {}
    for settings, record in pairs:
        groups.setdefault(identity(settings), (settings, []))[1].append(record)
    return list(groups.values())


def _task(name: str, slug: str, conditions: Flat, records: Sequence[Record], mixed: bool) -> Task:
    teams = records[0].config.teams
    learning = [key for key, team in teams.items() if _player(team) == "learns" and len(teams) > 1]
    side = learning[:1] + [key for key in learning[1:] if _are_allies(records, learning[0], key)]
    opponents = [key for key in learning if key not in side]
    groups = _grouped((_settings(record), record) for record in records)
    bases = [
        _algorithms(first.config, side, opponents) + " (stored)" * bool(mixed and first.stored)
        for _, (first, *_) in groups
    ]
    swept = {key for record in records for key in record.params}
    names = labels(bases, [settings for settings, _ in groups], swept)
    methods = [
        Variant(label, settings, _one_per_seed(members))
        for label, (settings, members) in zip(names, groups, strict=True)
    ]
    return Task(name, slug, conditions, methods, side, opponents)


def _conditions(experiment: Experiment) -> Flat:
    """What a policy is up against."""
    dumped = flat(experiment.model_dump(mode="json"))
    found = {k: v for k, v in dumped.items() if within(k, _OF_THE_TASK)}
    for name, team in experiment.teams.items() if len(experiment.teams) > 1 else ():
        found |= {f"teams.{name}": _player(team), f"teams.{name}.agents": list(team.agents)}
        if team.frozen:
            found |= flat(team.frozen.model_dump(), f"teams.{name}.frozen.")
    return found


def _player(team: TeamSettings) -> str:
    return "random" if team.random else "frozen" if team.frozen else "learns"


def _settings(record: Record) -> Flat:
    dumped = flat(record.config.model_dump(mode="json"))
    found = {k: v for k, v in dumped.items() if not within(k, _OF_THE_TASK + _INCIDENTAL)}
    ends = {"extended_to": record.extended_to, "target": record.tune.target}
    found |= {key: value for key, value in ends.items() if value is not None}
    if record.tune.scheduler == "pbt":  # its config holds only the last of its values
        found["pbt"] = record.setting
    if record.stored:  # it is never pooled with a run, nor with one that was scored in another way
        found |= flat(asdict(record.stored), "scored.")
    return found


def _are_allies(records: Sequence[Record], first: str, second: str) -> bool:
    """Whether two teams earned the same throughout, and something."""
    names = [f"return/teams/{team}/mean" for team in (first, second)]
    rows = (row for record in records for row in record.rows if row.keys() >= set(names))
    pairs = [(row[names[0]], row[names[1]]) for row in rows]
    return any(a for a, _ in pairs) and all(math.isclose(a, b, rel_tol=1e-4) for a, b in pairs)


def _algorithms(experiment: Experiment, side: Sequence[str], opponents: Sequence[str]) -> str:
    def of(names: Sequence[str]) -> str:
        teams = (experiment.teams[experiment.teams[name].same_as or name] for name in names)
        found = (
            short_name((experiment.algorithm | (team.algorithm or {}))["name"]) for team in teams
        )
        return " + ".join(dict.fromkeys(found)) or short_name(experiment.algorithm_name)

    if opponents and any(team.same_as for team in experiment.teams.values()):
        return f"{of([*side, *opponents])} self-play"
    return (
        of(side) if not opponents or of(side) == of(opponents) else f"{of(side)} vs {of(opponents)}"
    )


def _env_name(experiment: Experiment) -> str:
    source = imports.split(name := experiment.env.name)[0]
    name = PurePath(source).name + name[len(source) :] if source.endswith(".py") else name
    return str(without_secrets(name))


def _one_per_seed(records: Sequence[Record]) -> list[Record]:
    """Of trials with the same seed, the one that got furthest."""
    kept: dict[int, Record] = {}
    for record in sorted(records, key=lambda record: -record.env_steps):
        if (first := kept.setdefault(record.seed, record)) is not record:
            record.problem = f"it has the seed and the settings of {first.name}"
    return [kept[seed] for seed in sorted(kept)]
