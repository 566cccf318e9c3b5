"""Result files: a trial's scores, curves and settings, which a report can take for the trial."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from marl_rllib.errors import InputError, unknown
from marl_rllib.experiment.schema import Experiment
from marl_rllib.files import DamagedFile, read_versioned
from marl_rllib.redaction import scrubbed, without_folders, without_secrets
from marl_rllib.report import metrics
from marl_rllib.report.curves import points, spaced
from marl_rllib.report.folder import RESULT
from marl_rllib.report.names import slugs
from marl_rllib.report.records import Record, Terms
from marl_rllib.report.tasks import Task
from marl_rllib.runs.folder import Row
from marl_rllib.storage import Place

FORMAT = 1
MOST_POINTS = 50
_Steps = Annotated[int, Field(ge=0, le=10**15)]


class _Result(BaseModel):
    seed: int
    state: str
    env_steps: _Steps
    seconds: FiniteFloat
    extended_to: int | None
    policy_steps: int | None
    from_logs: list[str] = []
    made_with: dict[str, Any]
    scored: Terms
    episodes: dict[str, list[FiniteFloat]]
    curves: dict[str, list[tuple[_Steps, FiniteFloat, FiniteFloat]]]  # steps, seconds and the value
    experiment: dict[str, Any]


def read(file: Place) -> Record:
    """Runs none of the code that the file names."""
    try:
        result = _Result.model_validate(read_versioned(file, FORMAT))
    except ValidationError as error:
        raise DamagedFile(f"{file} is damaged, at `{error.errors()[0]['loc'][0]}`.") from None
    try:
        experiment = Experiment.parse(result.experiment)
        for name, team in experiment.teams.items():
            if team.same_as and team.same_as not in experiment.teams:
                raise unknown("team", team.same_as, experiment.teams, f"teams.{name}.same_as")
    except InputError as error:
        raise DamagedFile(scrubbed(f"{file} is left out. {error}")) from None
    rows: dict[int, Row] = {}
    for name, curve in result.curves.items():
        for steps, seconds, value in curve:
            rows.setdefault(steps, {"env_steps": steps, "seconds": seconds})[name] = value
    return Record(
        source=str(file).partition("?")[0],
        trial=f"seed-{result.seed}",
        tune=experiment.tune,
        rows=[rows[steps] for steps in sorted(rows)],
        experiment=experiment,
        stored=result.scored,
        **result.model_dump(exclude={"scored", "curves", "experiment"}),
    )


def of_tasks(tasks: Iterable[Task], terms: Terms) -> Iterator[tuple[str, str]]:
    """The name and the text of a file for each trial that this report scored."""
    for task in tasks:
        for method, slug in zip(task.methods, slugs(it.name for it in task.methods), strict=True):
            for record in (each for each in method.scored if not each.stored):
                name = f"results/{task.slug}-{slug}-seed-{record.seed}{RESULT}"
                yield name, _text(record, task, terms)


def _text(record: Record, task: Task, terms: Terms) -> str:
    kept = dict.fromkeys([metrics.RETURN, task.metric, *task.info])
    names = [task.logged(metric) for metric in kept] + ["stage"]
    names.append(metrics.logged(task.metric, task.side))  # for beside a run without evaluations
    names += [metrics.logged(metrics.RETURN, [team]) for team in task.teams]  # to tell allies
    curves = {name: each for name in names if (each := _curve(record, name))}
    experiment = record.config.model_dump(mode="json", exclude={"wandb", "tune"})
    facts: tuple[str, ...] = (
        "seed",
        "state",
        "env_steps",
        "seconds",
        "extended_to",
        "policy_steps",
    )
    facts += ("from_logs", "made_with")
    content = {
        "format": FORMAT,
        **{name: getattr(record, name) for name in facts},
        "scored": without_folders(without_secrets(asdict(terms))),
        "episodes": {k: list(map(_rounded, v)) for k, v in record.episodes.items() if k in kept},
        "curves": curves,
        "experiment": without_folders(without_secrets(experiment))
        | {"tune": record.tune.model_dump(include={"metric", "mode", "target"})},
    }
    lines = (f'"{key}": {json.dumps(it, separators=(",", ":"))}' for key, it in content.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _curve(record: Record, name: str) -> list[list[float]]:
    logged = spaced(points(record, name).T, MOST_POINTS).tolist()
    return [[int(steps), round(seconds, 1), _rounded(value)] for steps, seconds, value in logged]


def _rounded(value: float) -> float:
    return int(value) if float(value).is_integer() else float(f"{value:.5g}")
