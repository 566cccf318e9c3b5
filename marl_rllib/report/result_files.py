"""Result files: a trial's scores, curves and settings, which a report can take for the trial."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from marl_rllib.errors import InputError, unknown
from marl_rllib.experiment.schema import Experiment
from marl_rllib.files import DamagedFile, read_versioned
from marl_rllib.migrations.results import settings_of_format_1, upgraded_experiment
from marl_rllib.redaction import scrubbed, without_folders, without_secrets
from marl_rllib.report import metrics
from marl_rllib.report.curves import points, spaced
from marl_rllib.report.folder import RESULT, digest, find_results
from marl_rllib.report.hidden import Flat, Hidden, hidden, identity
from marl_rllib.report.names import Names, slugs, within
from marl_rllib.report.records import Record, Terms
from marl_rllib.report.settings import as_received, as_written, flat
from marl_rllib.report.tasks import Task
from marl_rllib.runs.trial import Row
from marl_rllib.storage import Place

FORMAT = 2
MOST_POINTS = 50
_Steps = Annotated[int, Field(ge=0, le=10**15)]
_FACTS = (
    "seed",
    "state",
    "env_steps",
    "seconds",
    "extended_to",
    "policy_steps",
    "from_logs",
    "label",
)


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
    # From format 2 on:
    hidden: dict[str, Hidden] = {}  # by dotted key
    first_stage: Flat = {}
    label: str = ""
    defaults: list[str] = []


def read(file: Place) -> Record:
    """Runs none of the code that the file names."""
    content = read_versioned(file, FORMAT)
    try:
        result = _Result.model_validate(content)
    except ValidationError as error:
        raise DamagedFile(f"{file} is damaged, at `{error.errors()[0]['loc'][0]}`.") from None
    version = int(content["format"])
    try:
        experiment = Experiment.parse(upgraded_experiment(result.experiment, version))
        _ = experiment.evaluation_env  # which is checked when it is first asked for
        for name, team in experiment.teams.items():
            if team.same_as and team.same_as not in experiment.teams:
                raise unknown("team", team.same_as, experiment.teams, f"teams.{name}.same_as")
    except InputError as error:
        raise DamagedFile(scrubbed(f"{file} is left out. {error}")) from None
    settings = flat(as_written(experiment)) | flat(asdict(result.scored), "scored.")
    if version == 1:
        settings = settings_of_format_1(settings, result.experiment, file)
    else:
        settings |= result.first_stage
        settings = {k: v for k, v in settings.items() if not within(k, result.hidden)}
        settings |= result.hidden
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
        settings=settings,
        stored=result.scored,
        sampled=bool(result.scored.sample),
        **result.model_dump(include={*_FACTS, "made_with", "episodes", "defaults"}),
    )


def of_tasks(tasks: Iterable[Task], terms: Terms, folder: Place) -> Iterator[tuple[str, str]]:
    """The name and the text of a file for each trial that this report scored.

    A file in `folder` may be all that is left of its trial, so only that trial's replaces it.
    """
    names, known = Names("-{}"), dict[str, Hidden]()
    for file in find_results(folder):
        trial, stem = None, file.name.removesuffix(RESULT)
        with suppress(InputError):
            trial = read_versioned(file, FORMAT).get("trial")
        names.keep(trial if isinstance(trial, str) else file, stem)
    for task in tasks:
        for method, part in zip(task.methods, slugs(it.name for it in task.methods), strict=True):
            scored = [record for record in method.scored if not record.stored]
            described: dict[tuple[str, str], dict[str, Any]] = {}
            for record in scored:
                if (setting := (record.source, record.setting)) not in described:
                    described[setting] = _described(record, terms, known)
                content = _content(record, task, terms, described[setting])
                name = names.of(content["trial"], f"{task.slug}-{part}-seed-{record.seed}")
                lines = (
                    f'"{k}": {json.dumps(v, separators=(",", ":"))}' for k, v in content.items()
                )
                yield f"{folder.name}/{name}{RESULT}", "{\n" + ",\n".join(lines) + "\n}\n"


def _described(record: Record, terms: Terms, known: dict[str, Hidden]) -> dict[str, Any]:
    """Its settings as they may be shared, and what it takes to compare the rest.

    `known` saves reading the same files for each setting of a sweep.
    """
    settings = record.settings | {"scored.env": terms.env, "scored.against": terms.against}
    found = {}
    for key, value in settings.items():
        if (pair := identity([key, value])) not in known:
            known[pair] = hidden(key, value)
        found[key] = known[pair]
    return {
        "experiment": without_folders(without_secrets(as_received(record.config)))
        | {"tune": record.tune.model_dump(include={"metric", "mode", "target"})},
        "first_stage": {key: it.shown for key, it in found.items() if within(key, ["first_stage"])},
        "hidden": {key: asdict(it) for key, it in found.items() if it.signature or it.contents},
        "defaults": record.defaults,
    }


def _content(record: Record, task: Task, terms: Terms, described: dict[str, Any]) -> dict[str, Any]:
    kept = dict.fromkeys([metrics.RETURN, task.metric, *task.all_info])
    names = [task.logged(metric) for metric in kept]
    names += ["stage", metrics.EVALUATION + metrics.CUT_FRACTION]
    names.append(metrics.logged(task.metric, task.side))  # for beside a run without evaluations
    names += [metrics.logged(metrics.RETURN, [team]) for team in task.teams]  # to tell allies
    if record.mean(metrics.CUT):
        kept[metrics.CUT] = None
    kept |= dict.fromkeys(f"cost/{name}" for name in task.limits)
    kept |= {metrics.in_scenario(n, it): None for n in range(len(task.scenarios)) for it in kept}
    # A run may have been copied and then changed, or extended.
    trial = [record.run_id, record.trial, record.extended_to, described["experiment"]]
    trial.append([it["signature"] for k, it in described["hidden"].items() if "scored." not in k])
    return {
        "format": FORMAT,
        "trial": digest(identity(trial).encode())[:16],
        **{name: getattr(record, name) for name in (*_FACTS, "made_with")},
        "scored": without_folders(without_secrets(asdict(replace(terms, sample=record.sampled)))),
        "episodes": {k: list(map(_rounded, v)) for k, v in record.episodes.items() if k in kept},
        "curves": {name: each for name in names if (each := _curve(record, name))},
        **described,
    }


def _curve(record: Record, name: str) -> list[list[float]]:
    logged = spaced(points(record, name).T, MOST_POINTS).tolist()
    return [[int(steps), round(seconds, 1), _rounded(value)] for steps, seconds, value in logged]


def _rounded(value: float) -> float:
    return int(value) if float(value).is_integer() else float(f"{value:.5g}")
