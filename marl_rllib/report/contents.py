"""From runs to the report's files."""

import base64
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path

import jinja2

from marl_rllib.errors import InputError, unknown
from marl_rllib.report import final_scores, metrics, result_files, score_tables, sections, style
from marl_rllib.report.comparison import MOST_COMPARED, Comparison
from marl_rllib.report.curves import curve_of
from marl_rllib.report.folder import Folder
from marl_rllib.report.names import slugs
from marl_rllib.report.records import Record, Terms, read_records
from marl_rllib.report.scorer import Scorer
from marl_rllib.report.sections import Section
from marl_rllib.report.tables import Table
from marl_rllib.report.tasks import Task, tasks_of
from marl_rllib.runs.folder import Run
from marl_rllib.runs.players import open_player

PAGE = "index.html"
_ALWAYS = (PAGE, "trials.csv", "curves.csv", "marl-eval.json")
_FORMATS = {"csv": Table.csv, "md": Table.markdown, "tex": Table.latex}


def build(
    runs: Sequence[Run],
    stored: Sequence[Record],
    folder: Folder,
    rules: Terms,
    say: Callable[[str], None],
    skipped: Sequence[str] = (),
    metric: str | None = None,
    sign: int = 1,
    baselines: Mapping[str, str] = {},
    labels: Mapping[str, str] = {},
) -> list[Section]:
    """Writes the report. `say` is told what is under way, and `skipped` what did not open.

    `sign` is -1 if a lower `metric` is better. `baselines` are players to score beside the runs,
    with any names that they were given, and `labels` are the runs' names, by id.
    """
    faults = list(skipped)
    records = [*read_records(runs, faults, metric), *stored]
    for record in records:
        record.label = labels.get(record.run_id, record.label)
    if not any(it.rows or it.policy_folder or it.stored for it in records):
        raise InputError("No trial has logged anything yet. `marl status RUN` shows their states.")
    tasks, scorer = tasks_of(records, metric, sign), Scorer(rules, folder.cache)
    if metric and metric != metrics.RETURN:
        _require_known(metric, runs, stored)
        for task in tasks:
            final_scores.require_own_metric(task, rules)
    if rules.env or rules.against:
        for task in tasks:
            final_scores.require_playable(task, scorer)
    for name in baselines:
        open_player(name, "RUN")
    folder.claim([*_ALWAYS, *(f"scores.{ending}" for ending in _FORMATS)])
    matrices = {}
    for task in tasks:
        final_scores.score_task(task, scorer, lambda record: say(f"Scoring {record.name}"))
        final_scores.score_baselines(task, scorer, baselines)
        say(f"Comparing on {task.name}")
        if matrix := final_scores.cross_play(task, scorer):
            matrices[task] = matrix
        scorer.forget()
    say("Drawing")
    within = {task: Comparison.within(task) for task in tasks}
    scored = [task for task in tasks if task.ranked]
    overall = [Comparison.across(scored)] if len(scored) > 1 else []
    curves = {
        task: {it.name: c for it in task.methods if (c := curve_of(it, task.logged(task.metric)))}
        for task in tasks
    }
    shown = [within[task].leaders or list(curves[task])[:MOST_COMPARED] for task in tasks]
    looks = style.looks_of([*shown, *(each.leaders for each in overall)])
    with style.styled():
        parts = [sections.across(scored, each, looks[-1]) for each in overall]
        parts += _sweeps(records, tasks)
        for task, look in zip(tasks, looks, strict=False):
            matrix = matrices.get(task)
            parts.append(sections.of_task(task, within[task], curves[task], matrix, look, rules))
            parts += [sections.of_scenarios(task)] if task.scenarios else []
    tables = {
        "scores": score_tables.scores(within),
        "aggregate": score_tables.aggregate(overall[0]) if overall else Table([], []),
        "improvement": score_tables.improvements([*overall, *within.values()]),
        "scenarios": score_tables.by_scenario(tasks),
        "cross-play": score_tables.cross_plays(matrices),
    }
    listing = score_tables.trials(records, tasks)
    parts.append(sections.of_trials(records, tasks, listing, faults))
    texts = {
        f"{name}.{ending}": form(table)
        for name, table in tables.items()
        for ending, form in _FORMATS.items()
        if table.rows or name == "scores"
    }
    texts["trials.csv"], texts["curves.csv"] = listing.csv(), score_tables.curves(curves).csv()
    texts["marl-eval.json"] = json.dumps(score_tables.marl_eval(tasks)) + "\n"
    sources = len({record.source for record in records} - {each.source for each in stored})
    title = f"{sources} run{'' if sources == 1 else 's'}" if runs else "Results"
    if len(runs) == sources == 1:
        title = runs[0].manifest.get("name", "Report")
    texts[PAGE] = _page(title, parts, rules if runs else None, sorted(texts))
    texts |= result_files.of_tasks(tasks, rules, folder.results)
    folder.write({name: text.encode() for name, text in texts.items()} | _figure_files(parts))
    return parts


def _require_known(metric: str, runs: Sequence[Run], stored: Sequence[Record]) -> None:
    known = {name for each in stored for name in each.episodes}
    for trial in (trial for run in runs for trial in run.trials):
        if metric in known:
            return
        known |= set(map(metrics.canonical, trial.latest()))
    if metric not in known:
        advice = f"info/{metric}" in known
        raise unknown("metric", metric, [f"info/{metric}"] if advice else sorted(known), "--metric")


def _sweeps(records: Sequence[Record], tasks: Sequence[Task]) -> Iterator[Section]:
    by_run: dict[str, list[Record]] = {}
    for record in records:
        if record.params and record.score is not None:
            by_run.setdefault(record.source, []).append(record)
    for run, slug in zip(by_run, slugs(map(_folder_name, by_run)), strict=True):
        yield sections.of_sweep(by_run[run], slug, tasks)


def _folder_name(source: str) -> str:
    return Path(source).resolve().name  # also of a URI, without asking its store


def _figure_files(parts: Sequence[Section]) -> dict[str, bytes]:
    return {
        f"figures/{picture.name}.{ending}": content
        for section in parts
        for picture in section.pictures
        for ending, content in (("png", picture.png), ("pdf", picture.pdf))
    }


def _page(title: str, parts: Sequence[Section], rules: Terms | None, files: Sequence[str]) -> str:
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return templates.from_string(source).render(
        title=title, sections=parts, rules=rules, files=files
    )
