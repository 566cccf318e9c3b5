"""What the tables hold, and marl-eval's JSON."""

import json
import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from marl_rllib.redaction import without_secrets
from marl_rllib.report.comparison import Comparison
from marl_rllib.report.curves import Curve, metric_of, points
from marl_rllib.report.final_scores import CrossPlay
from marl_rllib.report.names import differing, identity
from marl_rllib.report.records import Record
from marl_rllib.report.stats import Estimate
from marl_rllib.report.tables import Cell, Table
from marl_rllib.report.tasks import Task

Rows = list[list[Cell]]


def scores(comparisons: Mapping[Task, Comparison]) -> Table:
    rows: Rows = []
    for task, comparison in comparisons.items():
        where = [task.name, task.scored_on, task.against]
        for method in task.ranked:
            trials, name = method.scored, method.name
            unfinished = sum(record.state != "done" for record in trials)
            steps = round(statistics.fmean(record.env_steps for record in trials))
            seconds = statistics.fmean(record.seconds for record in trials)
            estimates = comparison.means[name], comparison.iqms[name]
            rows.append([*where, name, len(trials), unfinished or None, *estimates, steps, seconds])
        if task.baseline:
            name, value = task.baseline
            rows.append([*where, name, None, None, Estimate(value), None, None, None])
    columns = "task scored_on against method seeds unfinished mean iqm env_steps seconds"
    return Table(columns.split(), rows, ("mean", "iqm"))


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
        [task.name, player, opponent, matrix.returns[row][column], matrix.win_rates[row][column]]
        for task, matrix in matrices.items()
        for row, player in enumerate(matrix.names)
        for column, opponent in enumerate(matrix.names)
    ]
    return Table(["task", "player", "opponent", "return", "win_rate"], rows)


def trials(records: Iterable[Record], tasks: Iterable[Task]) -> Table:
    """Also those that have no score."""
    names = {r: [t.name, m.name] for t in tasks for m in t.methods for r in m.records}
    rows: Rows = [
        [
            *names.get(it, ["", ""]),
            *(it.source, it.trial.name, it.trial.seed, it.state, it.env_steps, it.seconds),
            *(it.policy_steps, len(it.returns), it.score),
            statistics.stdev(it.returns) if len(it.returns) > 1 else None,
            json.dumps(without_secrets(it.params), ensure_ascii=False) if it.params else "",
            it.problem,
        ]
        for it in records
    ]
    columns = "task method run trial seed state env_steps seconds policy_steps episodes score std"
    return Table([*columns.split(), "params", "note"], rows)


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
    shown = without_secrets(settings).items()
    return ", ".join(f"{k}={v if isinstance(v, str) else identity(v)}" for k, v in shown)


def curves(by_task: Mapping[Task, Mapping[str, Curve]]) -> Table:
    rows: Rows = []
    for task, by_method in by_task.items():
        metric = metric_of(task)
        for name, curve in by_method.items():
            counts = np.isfinite(curve.seeds).sum(0).tolist()
            parts = zip(*(each.tolist() for each in curve.band if each is not None), strict=True)
            for steps, seconds, count, part in zip(
                curve.steps, curve.seconds, counts, parts, strict=True
            ):
                estimate = Estimate(*filter(math.isfinite, part))
                rows.append([task.name, name, metric, int(steps), float(seconds), count, estimate])
    columns = ["task", "method", "metric", "env_steps", "seconds", "seeds", "mean"]
    return Table(columns, rows, ("mean",))


def marl_eval(tasks: Sequence[Task]) -> dict[str, Any]:
    """marl-eval looks names up in lower case, and expects the same run names everywhere."""
    found: dict[str, Any] = {}
    for task in tasks:
        suite = re.split(r"[./]", task.settings["env.id"].removeprefix("gym:").split(":")[0])[0]
        metric = metric_of(task)
        for method in task.ranked:
            runs = {f"run_{n}": _run(each, metric) for n, each in enumerate(method.scored, 1)}
            by_task = found.setdefault(suite.lower() or "own", {})
            by_task.setdefault(task.name.lower(), {})[method.name.lower()] = runs
    return found


def _run(record: Record, metric: str) -> dict[str, Any]:
    steps = {
        f"step_{number}": {"step_count": int(env_steps), "return": [value]}
        for number, (env_steps, _, value) in enumerate(points(record, metric).T.tolist(), 1)
    }
    return {**steps, "absolute_metrics": {"return": record.returns}}
