"""The page's sections: their figures and tables, and what must be said about them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from statistics import fmean

import numpy as np

from marl_rllib.errors import first_few
from marl_rllib.redaction import without_folders
from marl_rllib.report import figures, metrics, score_tables
from marl_rllib.report.comparison import Comparison
from marl_rllib.report.curves import Curve
from marl_rllib.report.final_scores import CrossPlay
from marl_rllib.report.records import Record, Terms
from marl_rllib.report.stats import FEWEST_SEEDS
from marl_rllib.report.style import Look, Picture
from marl_rllib.report.sweeps import score_by_key
from marl_rllib.report.tables import Table
from marl_rllib.report.tasks import Task
from marl_rllib.tracking.progress import unequal_budgets

MOST_FAULTS = 10
Looks = Mapping[str, Look]
_some = partial(first_few, most=3)
_BARS = "Lines are estimates, bars their 95% intervals, and dots trials."


@dataclass
class Section:
    title: str
    text: str
    table: Table | None = None
    pictures: list[Picture] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    details: dict[str, Table] = field(default_factory=dict)


def of_task(
    task: Task,
    comparison: Comparison,
    curves: Mapping[str, Curve],
    matrix: CrossPlay | None,
    looks: Looks,
    rules: Terms,
) -> Section:
    given = {k: v for k, v in task.settings.items() if v not in (None, []) and ".agents" not in k}
    text = f"Trained on {given.pop('env.id')}"
    text += f", with {score_tables.listed(given)}." if given else "."
    text += f" Scored on {task.scored_on}." * bool(task.scored_on)
    text += f" Returns are those of the team {task.side[0]}." if task.side else ""
    measure = metrics.in_words(task.metric)
    text += f" Scores are the {measure}" + (", and lower is better." if task.sign < 0 else ".")
    table = score_tables.scores({task: comparison}).without("task", "scored_on", "metric")
    section = Section(task.name, text, table, notes=list(_notes(task, rules)))
    section.details["How these methods differ"] = score_tables.differences(task)
    section.pictures += _curves(task, curves, looks) if curves else ()
    if len(task.ranked) > 1 or any(len(method.scored) > 1 for method in task.ranked):
        label = measure if measure == task.metric else measure.capitalize()
        label += f" against {without_folders(task.against)}" * bool(task.against)
        label += f" on {without_folders(task.scored_on)}" * bool(task.scored_on)
        figure = figures.final_scores(comparison, label, looks, task.baseline)
        caption = f"Final scores{_among(figures.MOST_ROWS, comparison)}. {_BARS}"
        section.pictures.append(Picture.of(figure, f"{task.slug}-scores", caption))
    section.pictures += _improvement(comparison, task.slug)
    if matrix:
        opponents = ", ".join(task.learning_opponents)
        figure = figures.cross_play(matrix.names, np.array(matrix.returns), task.side[0], opponents)
        caption = f"Cross-play: each row's {task.side[0]} against each column's {opponents}. " + (
            "Those on the diagonal trained together."
            if matrix.by_seed
            else "Each seed meets the other side's next seed."
        )
        section.pictures.append(Picture.of(figure, f"{task.slug}-cross-play", caption))
    return section


def _curves(task: Task, curves: Mapping[str, Curve], looks: Looks) -> Iterator[Picture]:
    kind = "Evaluation" if task.logged(task.metric).startswith(metrics.EVALUATION) else "Training"
    y_label = f"{kind} {metrics.in_words(task.metric)}"
    counts = {len(curve.seeds) for curve in curves.values()}
    caption = f"{y_label} during training" + ", as the mean over seeds" * (max(counts) > 1)
    caption += " with its 95% interval." if max(counts) >= FEWEST_SEEDS else "."
    caption += " Thin lines are seeds." * (2 in counts and len(curves) <= figures.MOST_WITH_SEEDS)
    if any(np.isnan(curves[name].whole).any() for name in curves.keys() & looks.keys()):
        caption += " A line is dotted where only some of its seeds got that far."
    by_time = "The same, against the mean time that seeds took to reach each step."
    baseline = None if task.scored_on else task.baseline  # curves are from training's environment
    for axis, words in (("steps", caption), ("time", by_time)):
        figure = figures.learning_curves(
            task.name, y_label, curves, looks, baseline, axis == "time"
        )
        yield Picture.of(figure, f"{task.slug}-{axis}", words)


def _improvement(comparison: Comparison, slug: str) -> Iterator[Picture]:
    if len(comparison.scores) > 1:
        caption = (
            f"Probability of improvement{_among(len(comparison.leaders), comparison)}: the chance "
            "that a seed of the row's method outscores a seed of the column's."
        )
        if any(each.low is not None for each in comparison.improvements.values()):
            caption += " A star marks a 95% interval that excludes 0.5."
        yield Picture.of(figures.improvements(comparison), f"{slug}-improvement", caption)


def _among(shown: int, comparison: Comparison) -> str:
    count = len(comparison.scores)
    return f" among the best {shown} of {count} methods" * (shown < count)


def _notes(task: Task, rules: Terms) -> Iterator[str]:
    """What a reader must know before quoting the task's scores."""
    if few := [method.name for method in task.ranked if len(method.scored) < FEWEST_SEEDS]:
        whose = "" if len(few) == len(task.ranked) else f" for {_some(few)}"
        yield f"Too few seeds for an interval{whose}: it takes {FEWEST_SEEDS}."
    if early := [it.name for it in task.records if it.score is not None and it.state != "done"]:
        yield f"Scored before the end of training: {_some(early)}."
    if unscored := [it for it in task.records if it.score is None]:
        yield f"No score for {_some([f'{it.name} ({it.problem})' for it in unscored])}."
    budgets = {it.name: fmean(record.env_steps for record in it.scored) for it in task.ranked}
    if warning := unequal_budgets(budgets):
        yield warning
    if any(task.metric in it.from_logs for it in task.records):
        yield f"Playing does not give {task.metric}, so scores are its last value in training."
    terms = {it.name: it.records[0].stored or rules for it in task.ranked}
    if unlike := len({replace(each, episodes=0) for each in terms.values()}) > 1:
        ways = {_options(each): name for name, each in terms.items()}
        listed = "; ".join(f"{name} with {options}" for options, name in ways.items())
        yield f"Not all were scored in the same way: {listed}."
    elif task.ranked and all(it.stored for it in task.records):
        yield f"These are result files, scored with {_options(next(iter(terms.values())))}."
    drawn = [
        it.name
        for it in task.ranked
        if it.records[0].config.evaluation.sample and not terms[it.name].sample
    ]
    if drawn:
        yield (
            f"Scored greedily, though evaluations in training drew their actions: {_some(drawn)}. "
            "Add --sample to score like those."
        )
    if task.learning_opponents and task.against and not unlike:
        yield (
            "Opponents learnt too, so each curve is against a different and changing opponent, "
            f"and ranks nothing. Final scores are against the same one: {task.against}."
        )


def _options(terms: Terms) -> str:
    given = {name: value for name, value in asdict(terms).items() if value}
    return " ".join(
        f"--{name}" + f" {value}" * (value is not True) for name, value in given.items()
    )


def across(tasks: Sequence[Task], comparison: Comparison, looks: Looks) -> Section:
    text = (
        "On each task, scores are normalised so that its worst trial in this report has 0 and its "
        "best has 1. Tasks weigh the same, and seeds are resampled within each."
    )
    section = Section("Across tasks", text, score_tables.aggregate(comparison))
    names = dict.fromkeys(method.name for task in tasks for method in task.ranked)
    if missing := [name for name in names if name not in comparison.scores]:
        section.notes.append(f"Left out for lack of a score on some task: {_some(missing)}.")
    if few := [name for name, each in comparison.means.items() if each.low is None]:
        section.notes.append(f"Too few seeds on some task for an interval: {_some(few)}.")
    if comparison.scores:
        figure = figures.final_scores(comparison, "Normalised score", looks)
        caption = f"Normalised scores{_among(figures.MOST_ROWS, comparison)}. {_BARS}"
        section.pictures.append(Picture.of(figure, "all-scores", caption))
        caption = f"Performance profiles{_among(len(looks), comparison)}. Higher is better."
        if len(looks) > figures.MOST_SHADED:
            caption += f" Intervals are drawn only for up to {figures.MOST_SHADED} methods."
        section.pictures.append(
            Picture.of(figures.profiles(comparison, looks), "all-profiles", caption)
        )
        section.pictures += _improvement(comparison, "all")
    return section


def of_sweep(records: Sequence[Record], slug: str, tasks: Sequence[Task]) -> Section:
    """`records` are the sweep's trials that have a score."""
    count = len({record.setting for record in records})
    text = (
        f"{len(records):,} trials of {count:,} settings. The best setting's score is the luckiest "
        "of many, so train it with other seeds before you report it."
    )
    caption = "Final score against each key." + " The others vary too." * (
        len(records[0].params) > 1
    )
    one_task = sum(not set(records).isdisjoint(task.records) for task in tasks) == 1
    picture = Picture.of(score_by_key(records, one_task, tasks[0].sign), f"{slug}-sweep", caption)
    section = Section(f"Sweep {records[0].source}", text, pictures=[picture])
    if not one_task:
        section.notes.append("The sweep changes the task, so its scores are not on one scale.")
    if early := sum(record.state != "done" for record in records):
        section.notes.append(
            f"{early:,} of the trials did not train to the end, and may score too low."
        )
    if records[0].tune.scheduler == "pbt":
        section.notes.append("PBT changed the values as trials ran, and these are the last.")
    return section


def of_trials(
    records: Sequence[Record], tasks: Sequence[Task], table: Table, faults: Sequence[str]
) -> Section:
    scored = sum(record.score is not None for record in records)
    section = Section("Trials", f"{scored:,} of {len(records):,} have a score.")
    extra = table.columns[table.columns.index("metric") :]
    section.details["Every trial"] = table.without("params", "seed", "episodes", "std", *extra)
    placed = {record for task in tasks for record in task.records}
    if strays := [f"{it.name} ({it.problem})" for it in records if it not in placed]:
        section.notes.append(f"Left out: {_some(strays)}.")
    section.notes += faults[:MOST_FAULTS]
    if len(faults) > MOST_FAULTS:
        section.notes.append(f"`marl status` tells of {len(faults) - MOST_FAULTS:,} more faults.")
    return section
