"""What the tables hold, and marl-eval's JSON."""

import json
import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np

from marl_rllib.redaction import without_secrets
from marl_rllib.report import stats
from marl_rllib.report.comparison import Comparison
from marl_rllib.report.curves import Curve, curve_of
from marl_rllib.report.final_scores import CrossPlay
from marl_rllib.report.hidden import as_shown, identity
from marl_rllib.report.metrics import CUT, RETURN, in_scenario
from marl_rllib.report.names import differing
from marl_rllib.report.records import Record
from marl_rllib.report.settings import flat
from marl_rllib.report.stats import Array, Estimate
from marl_rllib.report.tables import Cell, Table
from marl_rllib.report.tasks import Task

Rows = list[list[Cell]]


def scores(comparisons: Mapping[Task, Comparison]) -> Table:
    rows: Rows = []
    costs = list(dict.fromkeys(f"cost/{name}" for task in comparisons for name in task.limits))
    for task, comparison in comparisons.items():
        where = [task.name, task.scored_on, task.against]
        for method in task.scored:
            trials, name = method.scored, method.name
            unfinished = sum(record.state != "done" for record in trials)
            steps = round(statistics.fmean(record.env_steps for record in trials))
            seconds = statistics.fmean(record.seconds for record in trials)
            within = comparison
            if (
                name not in comparison.scores
            ):  # it is cut or over a limit, and compared with no other
                within = Comparison(task.name, {name: [method.scores]})
            estimates = within.means[name], within.iqms[name]
            counts = len(trials), unfinished or None
            own = where
            if terms := trials[0].stored:
                against = terms.against or ("random" if task.against else "")
                own = [task.name, terms.env or "", against]
            how = [task.metric, _actions(trials), _cut(trials)]
            how += [_mean(it, [record.episodes for record in trials]) for it in costs]
            how += ["yes" * method.is_over] * bool(costs)
            rows.append([*own, name, *counts, *estimates, steps, seconds, *how])
        for name, value in task.baselines.items():
            cells: list[Cell] = [Estimate(value), None, None, None, task.metric, None, None]
            cells += [_mean(it, [task.baseline_episodes[name]]) for it in costs] + [""] * bool(
                costs
            )
            rows.append([*where, name, None, None, *cells])
    columns = "task scored_on against method seeds unfinished mean iqm env_steps seconds metric"
    limits = [*costs, "over_limit"] if costs else []
    return Table([*columns.split(), "actions", "cut_fraction", *limits], rows, ("mean", "iqm"))


def _mean(metric: str, trials: Iterable[Mapping[str, list[float]]]) -> float | None:
    means = [statistics.fmean(each[metric]) for each in trials if each.get(metric)]
    return statistics.fmean(means) if means else None


def by_scenario(tasks: Sequence[Task]) -> Table:
    rows: Rows = []
    costs = list(dict.fromkeys(f"cost/{name}" for task in tasks for name in task.limits))
    for task in tasks:
        players = {it.name: [record.episodes for record in it.scored] for it in task.scored}
        players |= {name: [each] for name, each in task.baseline_episodes.items()}
        for (index, kwargs), (name, trials) in product(enumerate(task.scenarios), players.items()):
            key = in_scenario(index, task.metric)
            if values := [each[key][0] for each in trials if key in each]:
                paid = (_mean(in_scenario(index, it), trials) for it in costs)
                scenario = listed(flat(kwargs, "kwargs.")).replace("kwargs.", "")
                rows.append([task.name, scenario, name, stats.mean([np.array(values)]), *paid])
    return Table(["task", "scenario", "method", "mean", *costs], rows, ("mean",))


def _actions(records: Sequence[Record]) -> str:
    modes = {"sampled" if it.sampled else "greedy" for it in records if it.score is not None}
    return " and ".join(sorted(modes))


def _cut(records: Sequence[Record]) -> float | None:
    if not any(record.is_cut for record in records):
        return None
    return statistics.fmean(record.mean(CUT) or 0 for record in records)


def aggregate(comparison: Comparison) -> Table:
    rows: Rows = [
        [name, len(each), sum(map(len, each)), comparison.means[name], comparison.iqms[name]]
        for name, each in comparison.scores.items()
    ]
    return Table(["method", "tasks", "trials", "mean", "iqm"], rows, ("mean", "iqm"))


def improvements(comparisons: Iterable[Comparison]) -> Table:
    rows: Rows = [
        [comparison.name, first, second, comparison.improvements[first, second]]
        for comparison in comparisons
        for first, second in combinations(comparison.leaders, 2)
    ]
    return Table(["task", "method", "over", "probability"], rows, ("probability",))


def cross_plays(matrices: Mapping[Task, CrossPlay]) -> Table:
    rows: Rows = [
        [
            *(task.name, player, opponent),
            *(matrix.returns[row][column], matrix.win_rates[row][column]),
            matrix.cut[row][column] or None,
        ]
        for task, matrix in matrices.items()
        for row, player in enumerate(matrix.names)
        for column, opponent in enumerate(matrix.names)
    ]
    return Table(["task", "player", "opponent", "return", "win_rate", "cut_fraction"], rows)


def trials(records: Iterable[Record], tasks: Sequence[Task]) -> Table:
    """Also those that have no score."""
    names = {r: [t.name, m.name] for t in tasks for m in t.methods for r in m.records}
    others = [RETURN, *sorted({name for task in tasks for name in task.all_info})]
    rows: Rows = [
        [
            *names.get(it, ["", ""]),
            *(it.source, it.trial, it.seed, it.state, it.env_steps, it.seconds),
            *(it.policy_steps, len(it.returns), it.score),
            _deviation(it.episodes.get(it.metric, [])),
            json.dumps(without_secrets(it.params), ensure_ascii=False) if it.params else "",
            *(it.problem, it.metric, *map(it.mean, others), _actions([it]), _cut([it])),
        ]
        for it in records
    ]
    columns = "task method run trial seed state env_steps seconds policy_steps episodes score std"
    return Table(
        [*columns.split(), "params", "note", "metric", *others, "actions", "cut_fraction"], rows
    )


def _deviation(values: Sequence[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None


def differences(task: Task) -> Table:
    """Every setting in which methods of one algorithm differ. Their names may show only some."""
    rows: Rows = []
    for method in task.methods:
        algorithm = method.settings["algorithm.name"]
        peers = [it.settings for it in task.methods if it.settings["algorithm.name"] == algorithm]
        if keys := [key for key in differing(peers) if key in method.settings]:
            rows.append([method.name, listed({key: method.settings[key] for key in keys})])
    return Table(["method", "settings"], rows)


def listed(settings: Mapping[str, Any]) -> str:
    shown = as_shown(dict(settings)).items()
    return ", ".join(f"{k}={v if isinstance(v, str) else identity(v)}" for k, v in shown)


def curves(by_task: Mapping[Task, Mapping[str, Curve]]) -> Table:
    rows: Rows = []
    others = [RETURN, *sorted({name for task in by_task for name in task.info})]
    for task, by_method in by_task.items():
        comparable = [RETURN, *task.info]
        for method in (each for each in task.methods if each.name in by_method):
            curve, where = (
                by_method[method.name],
                [task.name, method.name, task.logged(task.metric)],
            )
            counts = np.isfinite(curve.seeds).sum(0).tolist()
            parts = zip(*(each.tolist() for each in curve.band if each is not None), strict=True)
            own = {name: curve_of(method, task.logged(name)) for name in comparable}
            means = [_at(curve.steps, own.get(name)) for name in others]
            for steps, seconds, count, part, *rest in zip(
                curve.steps, curve.seconds, counts, parts, *means, strict=True
            ):
                estimate = Estimate(*filter(math.isfinite, part))
                rows.append([*where, int(steps), float(seconds), count, estimate, *rest])
    columns = ["task", "method", "metric", "env_steps", "seconds", "seeds", "mean", *others]
    return Table(columns, rows, ("mean",))


def _at(steps: Array, curve: Curve | None) -> list[float | None]:
    if curve is None:
        return [None] * len(steps)
    values = np.interp(steps, curve.steps, curve.band.value, np.nan, np.nan).tolist()
    return [each if math.isfinite(each) else None for each in values]


def marl_eval(tasks: Sequence[Task]) -> dict[str, Any]:
    """marl-eval looks names up in lower case, and expects the same run names everywhere."""
    found: dict[str, Any] = {}
    for task in tasks:
        suite = re.split(
            r"[./]", task.records[0].config.env.name.removeprefix("gym:").split(":")[0]
        )[0]
        names = {each: task.logged(each) for each in (RETURN, task.metric, *task.info)}
        for method in task.ranked:
            runs = {f"run_{n}": _run(each, names) for n, each in enumerate(method.scored, 1)}
            by_task = found.setdefault(suite.lower() or "own", {})
            by_task.setdefault(task.name.lower(), {})[method.name.lower()] = runs
    return found


def _run(record: Record, logged: Mapping[str, str]) -> dict[str, Any]:
    """marl-eval wants the same metrics at every step, so it gets those that always have a value."""
    rows = [row for row in record.rows if logged[RETURN] in row]
    kept = {k: v for k, v in logged.items() if record.episodes.get(k) and all(v in x for x in rows)}
    steps = {
        f"step_{number}": {"step_count": int(row["env_steps"])}
        | {metric: [row[name]] for metric, name in kept.items()}
        for number, row in enumerate(rows, 1)
    }
    return {**steps, "absolute_metrics": {metric: record.episodes[metric] for metric in kept}}
