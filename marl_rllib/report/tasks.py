"""Which trials are seeds of one method, and which methods met the same task."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np

from marl_rllib import imports
from marl_rllib.algorithms.registry import short_name
from marl_rllib.experiment.schema import Experiment
from marl_rllib.planning.team_settings import TeamSettings
from marl_rllib.redaction import without_secrets
from marl_rllib.report import metrics
from marl_rllib.report.hidden import Flat, Unsigned, identity, revealed
from marl_rllib.report.names import Names, labels, slugs, within
from marl_rllib.report.records import Record
from marl_rllib.report.stats import Array

_OF_THE_TASK = (
    "env.id",
    "env.kwargs",
    "env.wrappers",
    "env.imports",
    "constraints",
    "evaluation.env",
    "evaluation.max_episode_steps",
)
# These say how a trial is named, watched, saved and placed, and not what it learns.
_INCIDENTAL = (
    *("format", "defaults_of", "name", "seed", "tune", "checkpoint", "wandb"),
    *("env.metrics", "env.processes"),
    *("env.reseed", "env.masks", "env.python", "env.timeout"),
    *("env.max_lost_fraction", "resources.gpus", "resources.restarts", "resources.memory_gib"),
    "data.memory_gib",
    *("resources.compile", "resources.cuda_graphs", "resources.processes"),
    *("evaluation.every", "evaluation.episodes", "evaluation.steps", "evaluation.max_share"),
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

    @property
    def is_cut(self) -> bool:
        return any(record.is_cut for record in self.scored)

    @property
    def is_over(self) -> bool:
        """Whether any seed breaks a limit."""
        return any(record.is_over for record in self.scored)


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
    baselines: dict[str, float] = field(default_factory=dict)  # other players' scores
    baseline_episodes: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    has_lookalike: bool = False  # another task differs only in what is not shown

    @property
    def records(self) -> list[Record]:
        return [record for method in self.methods for record in method.records]

    @property
    def scored(self) -> list[Variant]:
        """Those that have a score, the best first, and those that are cut or over a limit last."""
        scored = [method for method in self.methods if method.scored]
        return sorted(scored, key=lambda it: (it.is_over, it.is_cut, -self.sign * it.scores.mean()))

    @property
    def ranked(self) -> list[Variant]:
        """Cut scores are compared with each other only if no score is whole."""
        scored = [method for method in self.scored if not method.is_over]
        return [method for method in scored if not method.is_cut] or scored

    @property
    def limits(self) -> dict[str, float]:
        return self.records[0].config.constraints

    @property
    def scenarios(self) -> tuple[dict[str, Any], ...]:
        """Those that it is scored in."""
        return self.records[0].config.scored_env.scenarios

    @property
    def teams(self) -> list[str]:
        return [*self.side, *self.learning_opponents]

    @cached_property
    def columns(self) -> set[str]:
        """The names in its trials' metrics files."""
        return {name for record in self.records for row in record.rows for name in row}

    @cached_property
    def all_info(self) -> list[str]:
        """The environment's own metrics. Ask once the trials are scored."""
        played = (name for record in self.records for name in record.episodes)
        names = {*map(metrics.canonical, self.columns), *played}
        return sorted(name for name in names if name.startswith("info/"))

    @cached_property
    def info(self) -> list[str]:
        """Those that mean the same in all of its trials."""
        return [name for name in self.all_info if len(self.reductions(name)) == 1]

    def reductions(self, metric: str) -> set[str]:
        return {_reduction(record, metric) for record in self.records}

    def logged(self, metric: str) -> str:
        """The evaluation's, unless some trial trains without evaluations or none has had one."""
        name = metrics.logged(metric, self.side)
        never = any(record.config.evaluation.episodes == 0 for record in self.records)
        evaluated = metrics.EVALUATION + name in self.columns and not never
        return metrics.EVALUATION * evaluated + name


def tasks_of(records: Sequence[Record], metric: str | None = None, sign: int = 1) -> list[Task]:
    begun = [record for record in records if record.experiment]
    for record in begun:
        battle = record.config.env.name.startswith("smax/")
        record.metric = metric or (metrics.WINS if battle else metrics.RETURN)
    settings = _comparable(begun)
    groups = _grouped((_conditions(record, settings[record]), record) for record in begun)
    bases = [_env_name(members[0].config) for _, members in groups]
    names = labels(bases, [conditions for conditions, _ in groups], (), Names())
    looks = [name.partition(" #")[0] for name in names]
    # Methods are matched across tasks by name, so a name means the same in each.
    method_names, mixed = Names(), len({not each.stored for each in records}) > 1
    tasks = []
    for name, slug, look, (conditions, members) in zip(
        names, slugs(names), looks, groups, strict=True
    ):
        side, opponents = _sides(members)
        task = Task(name, slug, conditions, [], side, opponents, members[0].metric, sign)
        task.methods = _methods(task, {it: settings[it] for it in members}, method_names, mixed)
        task.has_lookalike = looks.count(look) > 1
        tasks.append(task)
    return tasks


def _comparable(records: Sequence[Record]) -> dict[Record, Flat]:
    """An argument that one trial leaves out gets the default that another spells out."""
    settings = dict(zip(records, revealed([it.settings for it in records]), strict=True))
    defaults: dict[str, Flat] = {}  # by environment
    for record, each in settings.items():
        given = {key: each[key] for key in record.defaults if key in each}
        defaults.setdefault(identity(each["env.id"]), {}).update(given)
    for each in settings.values():
        for key, value in defaults[identity(each["env.id"])].items():
            if not any(within(other, [key]) or within(key, [other]) for other in each):
                each[key] = value
    return settings


def _grouped(pairs: Iterable[tuple[Flat, Record]]) -> list[tuple[Flat, list[Record]]]:
    groups: dict[str, tuple[Flat, list[Record]]] = {}
    for settings, record in pairs:
        groups.setdefault(identity(settings), (settings, []))[1].append(record)
    return list(groups.values())


def _sides(records: Sequence[Record]) -> tuple[list[str], list[str]]:
    """The teams that are scored, and their opponents that learn."""
    teams = records[0].config.teams
    learning = [key for key, team in teams.items() if _player(team) == "learns" and len(teams) > 1]
    side = learning[:1] + [key for key in learning[1:] if _are_allies(records, learning[0], key)]
    return side, [key for key in learning if key not in side]


def _methods(task: Task, settings: dict[Record, Flat], names: Names, mixed: bool) -> list[Variant]:
    groups = _grouped((_of_method(record, each), record) for record, each in settings.items())
    bases = [
        (first.label or _algorithms(first.config, task.side, task.learning_opponents))
        + (" (stored)" if mixed and first.stored else "")
        for _, (first, *_) in groups
    ]
    swept = {key for record in settings for key in record.params}
    found = labels(bases, [each for each, _ in groups], swept, names)
    return [
        Variant(label, each, _one_per_seed(members))
        for label, (each, members) in zip(found, groups, strict=True)
    ]


def _conditions(record: Record, settings: Flat) -> Flat:
    """What a policy is up against, and what its score measures."""
    found = {k: v for k, v in settings.items() if within(k, _OF_THE_TASK)}
    if (scenarios := settings.get("env.scenarios")) and not record.config.evaluation.held_out:
        found["env.scenarios"] = scenarios  # else they are a way to train for the held-out ones
    teams = record.config.teams
    if len(teams) > 1:
        for name, team in teams.items():
            found |= {f"teams.{name}": _player(team), f"teams.{name}.agents": list(team.agents)}
            if team.frozen:
                found |= {k: v for k, v in settings.items() if within(k, [f"teams.{name}.frozen"])}
    if record.metric.startswith("info/"):
        name = record.metric.removeprefix("info/")
        found[f"env.metrics.{name}"] = _reduction(record, record.metric)
    elif record.metric.startswith("win_rate/"):
        found["env.win_by"] = record.config.evaluation_env.win_by
    return found


def _reduction(record: Record, metric: str) -> str:
    """How an episode's values of an info become one."""
    name = metric.removeprefix("info/")
    if isinstance(record.settings.get(f"env.metrics.{name}"), Unsigned):
        return "unknown"
    return record.config.evaluation_env.metrics.get(name, "last")


def _player(team: TeamSettings) -> str:
    if team.random:
        return "random"
    return "frozen" if team.frozen else "learns"


def _of_method(record: Record, settings: Flat) -> Flat:
    """A result file's also say how it was scored, so it is never pooled with a run."""
    found = {k: v for k, v in settings.items() if not within(k, _OF_THE_TASK + _INCIDENTAL)}
    ends = {
        "extended_to": record.extended_to,
        "target": record.tune.target,
        "label": record.label or None,
    }
    found |= {key: value for key, value in ends.items() if value is not None}
    if record.tune.scheduler == "pbt":  # its config holds only the last of its values
        found["pbt"] = record.setting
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
