"""Saying how a run ended."""

import shlex
import signal
from typing import TYPE_CHECKING, Any

from marl_rllib.cli.status import print_status
from marl_rllib.cli.terminal import console, print_table
from marl_rllib.errors import first_few
from marl_rllib.redaction import scrubbed

if TYPE_CHECKING:
    from marl_rllib.experiment.schema import Experiment
    from marl_rllib.runs.folder import Run
    from marl_rllib.runs.trial import Trial

MOST_RANKED = 10


def print_ending(
    run: "Run", experiment: "Experiment", ranking: list[dict[str, Any]], interrupted: bool
) -> int:
    """Says how it ended, where the run is and what to type next. Returns the exit status."""
    from marl_rllib.launch.monitor import without_ray
    from marl_rllib.launch.sweeps import BEST
    from marl_rllib.runs.layout import OUTPUT

    screen, errors, metric = console(), console(stderr=True), experiment.tune.metric
    states = {trial: trial.state for trial in run.trials}
    failed = [trial for trial, state in states.items() if state == "failed"]
    for trial in failed:
        cause = scrubbed(without_ray(trial.error_file.read_text()))
        errors.print(f"\nTrial {trial.name} failed:\n{cause}")
        errors.print(f"The whole traceback is in {trial.error_file}")
    if failed and (run.path / OUTPUT).exists():
        errors.print(f"What the environment and callbacks printed is in {run.path / OUTPUT}")
    screen.print()
    print_status(run)
    if work := _simulators_work(run.trials):
        screen.print(f"\n{work}")
    if ranking:
        screen.print()
        _print_ranking(run, ranking, metric)
    unfinished = "interrupted" in states.values()
    if unranked := bool(run.trials[0].setting and not ranking and "done" in states.values()):
        errors.print(f"Error: no trial reported {metric}. metrics.jsonl shows the names there are.")
    shortfalls = _unreached_stages(experiment, [it for it in states if states[it] == "done"])
    for warning in [*shortfalls, *_broken_limits(run.trials)]:
        errors.print(f"Warning: {warning}")
    if interrupted:
        outcome = "Interrupted"
    elif failed:
        outcome = "Failed"
    elif unfinished:
        outcome = "Out of time"
    elif shortfalls:
        outcome = "Out of steps before the last stage"
    else:
        outcome = "Done"
    screen.print(f"\n{outcome}. The run is in {run.path}")
    quoted = shlex.quote(str(run.path))
    if unfinished or failed:
        screen.print(f"  Resume it:  marl resume {quoted}")
    elif shortfalls:
        screen.print(f"  Extend it:  marl resume {quoted} --steps N")
    if any(trial.has_policy() for trial in run.trials):
        where = "" if experiment.has_env else " --env ENV"
        if where:
            screen.print("  It has no score, since it had no environment to play in.")
        screen.print(f"  Score it:   marl evaluate {quoted}{where} --against random")
        screen.print(f"  Deploy it:  marl_rllib.load_policy({str(run.path)!r})")
    if ranking and "over_limit" not in ranking[0]:
        screen.print(f"  Train the best setting:  marl train {shlex.quote(str(run.path / BEST))}")
    if failed:
        screen.print("  Add --debug to train in one process, where breakpoints work.")
    if interrupted:
        return 128 + signal.SIGINT  # as a shell reports it
    return 1 if failed or unranked else 0


def _simulators_work(trials: "list[Trial]") -> str:
    rows = [trial.latest() for trial in trials]
    total, probes, evaluations, lost = (
        int(sum(row.get(f"system/{name}", 0) for row in rows))
        for name in ("simulator_steps", "probe_steps", "evaluation_steps", "lost_episodes")
    )
    text = f"The simulator took {total:,} steps, of which probes took {probes:,}"
    text += f" and evaluations {evaluations:,}."
    if lost:
        text += f" Crashes and hangs lost {lost:,} of its episodes."
    return text if total else ""


def _broken_limits(trials: "list[Trial]") -> list[str]:
    from marl_rllib.runs.cut_scores import OVER_LIMIT, SCORE

    never, at_last = list[str](), list[str]()
    for trial in (each for each in trials if not each.setting):  # a ranking marks a sweep's
        over = [OVER_LIMIT in row for row in trial.metrics() if SCORE in row]
        if over and over[-1]:
            (never if all(over) else at_last).append(trial.name)
    sentences = {
        "No evaluated policy of {} kept within the limits. `best` is the least far over.": never,
        "The last policy of {} is over a limit. `best` is within them.": at_last,
    }
    return [text.format(first_few(names, 3)) for text, names in sentences.items() if names]


def _unreached_stages(experiment: "Experiment", trials: "list[Trial]") -> list[str]:
    """A sentence for each of these trials that ended before the curriculum's last stage."""
    if not experiment.stages:
        return []
    sentences, last = [], len(experiment.stages)
    for trial in trials:
        if (reached := int(trial.latest().get("stage", 0))) == last:
            continue
        stage, starts = experiment.stages[reached], []
        if stage.score is not None:
            starts.append(f"when {stage.metric} reaches {stage.score:g}")
        if stage.step is not None:
            starts.append(f"at step {stage.step:,}")
        missed = f"stage {last}" if reached + 1 == last else f"stages {reached + 1} to {last}"
        sentences.append(
            f"{trial.name} ended in stage {reached}, and never reached {missed}. "
            f"Stage {reached + 1} starts {', or '.join(starts)}."
        )
    return sentences


def _print_ranking(run: "Run", ranking: list[dict[str, Any]], metric: str) -> None:
    from marl_rllib.tracking.progress import describe, unequal_budgets

    rows = (
        (
            _label(row),
            f"{row['mean']:.4g}",
            ", ".join("-" if score is None else f"{score:.4g}" for score in row["scores"]),
            describe(row["params"]),
        )
        for row in ranking[:MOST_RANKED]
    )
    print_table(("best settings", metric, "by seed", "values"), rows, numbers_from=1)
    if any(row.get("cut") for row in ranking):
        console().print(
            "(cut): its last evaluation cut episodes short. It ranks after the whole scores, "
            "unless it is a return that is already above the best of them, and that is positive."
        )
    if "over_limit" in ranking[0]:
        console().print("No setting kept within the limits in all its seeds, so none is the best.")
    steps = {
        f"setting {trial.setting}": trial.latest().get("env_steps", 0)
        for trial in run.trials
        if any(row["finished"] and row["setting"] == trial.setting for row in ranking)
    }
    if warning := unequal_budgets(steps):
        console(stderr=True).print(f"Warning: {warning}")


def _label(row: dict[str, Any]) -> str:
    marks = [] if row["finished"] else ["unfinished"]
    if row.get("cut"):
        marks.append("cut")
    if row.get("over_limit"):
        marks.append("over the limit")
    return f"{row['setting']} ({', '.join(marks)})" if marks else str(row["setting"])
