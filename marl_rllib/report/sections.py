"""The page's sections: their figures and tables, and what must be said about them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from statistics import fmean

import numpy as np

from marl_rllib.envs.settings import NO_ENV
from marl_rllib.errors import first_few
from marl_rllib.redaction import without_folders
from marl_rllib.report import figures, metrics, score_tables
from marl_rllib.report.comparison import Comparison
from marl_rllib.report.curves import Curve
from marl_rllib.report.final_scores import CrossPlay
from marl_rllib.report.hidden import Flat, as_shown, identity, revealed
from marl_rllib.report.records import Record, Terms
from marl_rllib.report.stats import FEWEST_SEEDS
from marl_rllib.report.style import Look, Picture
from marl_rllib.report.sweeps import score_by_key
from marl_rllib.report.tables import Table
from marl_rllib.report.tasks import Task, Variant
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
    given = {
        k: v
        for k, v in as_shown(task.settings).items()
        if v not in (None, []) and ".agents" not in k
    }
    pools = (
        key for key, it in given.items() if key.endswith("frozen.run") and isinstance(it, list)
    )
    given |= {key: f"a pool of {len(given[key]):,}" for key in pools}
    name = given.pop("env.id")
    text = f"Trained on {'data alone' if name == NO_ENV else name}"
    text += f", with {score_tables.listed(given)}." if given else "."
    text += f" Scored on {task.scored_on}." if task.scored_on else ""
    text += f" Returns are those of the team {task.side[0]}." if task.side else ""
    measure = metrics.in_words(task.metric)
    text += f" Scores are the {measure}" + (", and lower is better." if task.sign < 0 else ".")
    table = score_tables.scores({task: comparison}).without("task", "scored_on", "metric")
    section = Section(task.name, text, table, notes=list(_notes(task, rules)))
    section.details["How these methods differ"] = score_tables.differences(task)
    section.pictures += _curves(task, curves, looks) if curves else ()
    if len(task.ranked) > 1 or any(len(method.scored) > 1 for method in task.ranked):
        label = measure if measure == task.metric else measure.capitalize()
        label += ", in cut episodes" if task.ranked[0].is_cut else ""
        label += f" against {without_folders(task.against)}" if task.against else ""
        label += f" on {without_folders(task.scored_on)}" if task.scored_on else ""
        figure = figures.final_scores(comparison, label, looks, task.baselines)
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
        if any(map(any, matrix.cut)):
            section.notes.append("Some episodes of cross-play were cut. cross-play.csv has which.")
    return section


def of_scenarios(task: Task) -> Section:
    kind = "held-out" if task.records[0].config.evaluation.held_out else "training"
    text = f"The {metrics.in_words(task.metric)} in each {kind} scenario. They count alike above."
    return Section(
        f"{task.name}, by scenario", text, score_tables.by_scenario([task]).without("task")
    )


def _curves(task: Task, curves: Mapping[str, Curve], looks: Looks) -> Iterator[Picture]:
    kind = "Evaluation" if task.logged(task.metric).startswith(metrics.EVALUATION) else "Training"
    y_label = f"{kind} {metrics.in_words(task.metric)}"
    counts = {len(curve.seeds) for curve in curves.values()}
    caption = f"{y_label} during training"
    caption += ", as the mean over seeds" if max(counts) > 1 else ""
    caption += " with its 95% interval." if max(counts) >= FEWEST_SEEDS else "."
    if 2 in counts and len(curves) <= figures.MOST_WITH_SEEDS:
        caption += " Thin lines are seeds."
    if any(np.isnan(curves[name].whole).any() for name in curves.keys() & looks.keys()):
        caption += " A line is dotted where only some of its seeds got that far."
    by_time = "The same, against the mean time that seeds took to reach each step."
    elsewhere = task.scored_on or task.records[0].config.evaluation.held_out
    baselines = {} if elsewhere else task.baselines  # curves are from training's environment
    for axis, words in (("steps", caption), ("time", by_time)):
        figure = figures.learning_curves(
            task.name, y_label, curves, looks, baselines, axis == "time"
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
    return f" among the best {shown} of {count} methods" if shown < count else ""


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
    yield from _cut_notes(task)
    if over := [method.name for method in task.scored if method.is_over]:
        yield f"Over a limit in some seed, and so listed last and not ranked: {_some(over)}."
        if not task.ranked:
            yield "No method kept within the limits."
    if short := [it for it in task.records if it.score is not None and it.stages_left > 0]:
        yield (f"Never trained in the curriculum's last stage: {_some([it.name for it in short])}.")
    if task.has_lookalike:
        yield "A task of the same name differs in a secret, a folder, or what a file holds."
    for name in sorted(set(task.all_info) - set(task.info)):
        how = " and ".join(sorted(task.reductions(name)))
        yield f"{name} is not compared, since env.metrics takes it as {how} in different trials."
    terms = {it.name: it.records[0].stored or rules for it in task.ranked}
    ways = revealed([_way(method, rules) for method in task.ranked])
    if unlike := len(set(map(identity, ways))) > 1:
        names = {identity(way): name for way, name in zip(ways, terms, strict=True)}.values()
        listed = "; ".join(f"{name} with {_options(terms[name])}" for name in names)
        yield f"Not all were scored in the same way: {listed}."
    elif task.ranked and all(it.stored for it in task.records):
        options = dict.fromkeys(map(_options, terms.values()))
        yield f"These are result files, scored with {', or '.join(options)}."
    if task.learning_opponents and task.against and not unlike:
        yield (
            "Opponents learnt too, so each curve is against a different and changing opponent, "
            f"and ranks nothing. Final scores are against the same one: {task.against}."
        )


def _cut_notes(task: Task) -> Iterator[str]:
    if cut := [method.name for method in task.scored if method.is_cut]:
        what = "Scores count only the steps before that"
        if task.ranked and not task.ranked[0].is_cut:
            what = "Those scores are listed last, and ranked against no whole one"
        yield f"Episodes of {_some(cut)} were cut at evaluation.max_episode_steps. {what}."
    if metrics.EVALUATION + metrics.CUT_FRACTION in task.columns:
        yield "Evaluations during training cut some episodes, which the curves count in part."


def _way(method: Variant, rules: Terms) -> Flat:
    """How it was scored, bar the number of episodes. Each policy's own mode is one way."""
    first = method.scored[0]
    terms = {f"scored.{key}": it for key, it in asdict(rules).items()}
    terms |= {key: method.settings[key] for key in terms.keys() & method.settings.keys()}
    in_own_mode = rules.sample is None and first.sampled == first.config.evaluation.sample
    return terms | {"scored.episodes": 0, "scored.sample": None if in_own_mode else first.sampled}


def _options(terms: Terms) -> str:
    given = asdict(replace(terms, sample=None)).items()
    options = [f"--{name} {value}" for name, value in given if value]
    if terms.sample is not None:
        options.append("--sample" if terms.sample else "--greedy")
    return " ".join(options)


def across(tasks: Sequence[Task], comparison: Comparison, looks: Looks) -> Section:
    text = (
        "On each task, scores are normalised so that its worst trial in this report has 0 and its "
        "best has 1. Tasks weigh the same, and seeds are resampled within each."
    )
    section = Section("Across tasks", text, score_tables.aggregate(comparison))
    names = dict.fromkeys(method.name for task in tasks for method in task.scored)
    if missing := [name for name in names if name not in comparison.scores]:
        section.notes.append(f"Left out for lack of a whole score on some task: {_some(missing)}.")
    if cut := [task.name for task in tasks if task.ranked[0].is_cut]:
        section.notes.append(f"Every method's episodes were cut on {_some(cut)}.")
    if few := [name for name, each in comparison.means.items() if each.low is None]:
        section.notes.append(f"Too few seeds on some task for an interval: {_some(few)}.")
    if comparison.scores:
        figure = figures.final_scores(comparison, "Normalised score", looks, {})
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
    caption = "Final score against each key."
    if len(records[0].params) > 1:
        caption += " The others vary too."
    one_task = sum(not set(records).isdisjoint(task.records) for task in tasks) == 1
    cut = sum(record.is_cut for record in records)
    figure = score_by_key(records, one_task and cut in (0, len(records)), tasks[0].sign)
    picture = Picture.of(figure, f"{slug}-sweep", caption)
    section = Section(f"Sweep {records[0].source}", text, pictures=[picture])
    if not one_task:
        section.notes.append("The sweep changes the task, so its scores are not on one scale.")
    if cut:
        section.notes.append(f"{cut:,} of the scores are from episodes that were cut.")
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
    extra = table.columns[table.columns.index("metric") : table.columns.index("actions")]
    section.details["Every trial"] = table.without("params", "seed", "episodes", "std", *extra)
    placed = {record for task in tasks for record in task.records}
    if strays := [f"{it.name} ({it.problem})" for it in records if it not in placed]:
        section.notes.append(f"Left out: {_some(strays)}.")
    section.notes += faults[:MOST_FAULTS]
    if len(faults) > MOST_FAULTS:
        section.notes.append(f"`marl status` tells of {len(faults) - MOST_FAULTS:,} more faults.")
    return section
