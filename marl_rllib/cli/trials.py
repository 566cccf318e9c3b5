"""What `marl train` and `marl resume` share: running the trials, and saying how they ended."""

import shlex
import signal
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from marl_rllib import imports
from marl_rllib.cli.status import print_status
from marl_rllib.cli.terminal import console, outliving_the_terminal, print_table
from marl_rllib.errors import InputError
from marl_rllib.files import full_disk
from marl_rllib.redaction import scrubbed

if TYPE_CHECKING:
    from marl_rllib.experiment.schema import Experiment
    from marl_rllib.launch.monitor import Report
    from marl_rllib.planning.findings import Findings
    from marl_rllib.planning.plan import Plan
    from marl_rllib.runs.folder import Run
    from marl_rllib.runs.trial import Trial
    from marl_rllib.storage import Place
    from marl_rllib.tracking.tracker import Tracker

MOST_RANKED = 10
_ROOMY = {"resources.memory_gib": 1e9}
WandbOption = Annotated[
    str | None, typer.Option(metavar="PROJECT", help="Track it in this Weights & Biases project.")
]


def flag_changes(
    algo: str | None,
    env: str | None,
    steps: str | None,
    seed: str | None,
    wandb: str | None,
    data: list[str] | None,
) -> list[tuple[str, Any]]:
    """The keys that the flags of `train` and `submit` set."""
    flags: dict[str, Any] = {"algorithm": algo, "env": env, "steps": steps, "seed": seed}
    flags |= {"wandb.project": wandb, "data.path": data or None}
    return [(key, value) for key, value in flags.items() if value is not None]


class Checked(NamedTuple):
    experiment: "Experiment"  # with the space that `tune: auto` comes to
    why_this_algorithm: str
    cases: "list[tuple[Experiment, Plan]]"
    known: "tuple[Findings, ...]"
    cores: int


def check_experiment(experiment: "Experiment", address: str | None, debug: bool) -> Checked:
    """Resolves the experiment or, in a sweep, a few settings that differ."""
    with imports.quickly():
        import torch

        from marl_rllib.experiment.reader import with_changes
        from marl_rllib.experiment.resolution import resolve
        from marl_rllib.experiment.search_spaces import with_own_space
        from marl_rllib.experiment.stages import check_stages
        from marl_rllib.launch import sweeps
        from marl_rllib.planning.limits import require_local_room
        from marl_rllib.planning.workers import usable_cores

    known: list[Findings] = []
    why = ""
    if experiment.tune.auto:
        plain = experiment.model_copy(update={"tune": type(experiment.tune)()})
        defaults, plan = resolve(with_changes(plain, _ROOMY))
        experiment, why = with_own_space(experiment, defaults), plan.why_this_algorithm
        known.append(plan.findings)
    trials = experiment.tune.settings * len(experiment.seed)
    together = min(experiment.tune.concurrency or trials, trials)
    cores = 1 if address else max(usable_cores() // together, 1)  # a cluster gives each trial one

    def resolved(example: "Experiment") -> "tuple[Experiment, Plan]":
        found = resolve(example, known, cores)
        known.extend(check_stages(*found))
        return found

    tune, resources = experiment.tune, experiment.resources
    with experiment.origins.in_errors():
        if debug and (address or tune.scheduler != "none"):
            raise InputError("--debug trains in this process, with no --address and no scheduler.")
        if resources.gpus and not address and not torch.cuda.device_count():
            raise InputError(
                f"resources.gpus: {resources.gpus:g} is asked for, and torch finds no GPU here."
            )
        ranked = tune.space or tune.target is not None or tune.scheduler != "none"
        if ranked and tune.metric.startswith("evaluation/") and experiment.evaluation.episodes == 0:
            raise InputError(f"evaluation.episodes: with 0, there is no {tune.metric} to tune by")
        if not (address or debug):  # before the probe, and again once it has chosen processes
            require_local_room(0, resources, sweeps.at_once(experiment))
        examples = list(sweeps.examples(experiment)) if tune.space else [experiment]
        if not address or resources.memory_gib:
            checked = list(map(resolved, examples))
            if not address and not debug:
                for each, plan in checked:
                    require_local_room(plan.processes, each.resources, sweeps.at_once(experiment))
        else:  # on a cluster, each trial checks the memory of the node that it is given
            roomy = (resolved(with_changes(each, _ROOMY)) for each in examples)
            checked = [(with_changes(it, dict.fromkeys(_ROOMY)), plan) for it, plan in roomy]
    return Checked(
        experiment, why or checked[0][1].why_this_algorithm, checked, tuple(known), cores
    )


def wandb_tracking(experiment: "Experiment") -> "Callable[[Run], Tracker] | None":
    """None if W&B is off. Raises at once if it lacks a key."""
    from marl_rllib.tracking.tracker import Assignment, Tracker, mode_of

    if not (settings := experiment.wandb) or not (mode := mode_of(settings)):
        return None
    from marl_rllib.play.export import export_bundle

    return lambda run: Tracker(Assignment(run, settings, mode, export_bundle), console().print)


@outliving_the_terminal()
def run_trials(
    experiment: "Experiment",
    path: "Place",
    opening: "Callable[[], AbstractContextManager[tuple[Run, list[Trial]]]]",
    *,
    checked: Checked,
    count: int,
    last_step: int | None,
    address: str | None,
    code: Path | None,
    debug: bool,
) -> None:
    """`opening` makes or changes the run and gives `count` trials, once the cluster is checked."""
    tracking = wandb_tracking(experiment)

    with imports.quickly():
        from marl_rllib.launch import sweeps, tuner
        from marl_rllib.launch.job import Job
        from marl_rllib.tracking.progress import TrainingProgress

    screen, tune, run, interrupted = console(), experiment.tune, None, False
    screen.is_interactive &= not debug  # a live bar would paint over the debugger's prompt
    with ExitStack() as holding:
        try:
            with tuner.opened(experiment, address, code, debug) as cluster:
                job = Job(
                    experiment,
                    path.resolve(),
                    last_step,
                    one_process=debug,
                    known=checked.known,
                    cores=checked.cores,
                )
                with experiment.origins.in_errors():
                    job, lines = cluster.admit(job, count)
                screen.print("\n".join(lines))
                run, trials = holding.enter_context(opening())
                screen.print(f"Run: {run.path}")
                listeners = [holding.enter_context(tracking(run)).report] if tracking else []
                ranked_by = (tune.metric, tune.mode == "max") if tune.space else None
                with TrainingProgress(screen, len(trials), ranked_by) as progress:
                    tuner.train(cluster, job, run, trials, _to_all(progress.report, *listeners))
        except (KeyboardInterrupt, SystemExit):  # while Ray starts, its SIGTERM handler exits
            interrupted = True
        except Exception as error:
            if not run or not (full := full_disk(error)):
                raise
            full.add_note(f"go on with:  marl resume {shlex.quote(str(run.path))}")
            raise full from None
        if run is None:
            screen.print("Interrupted before training began.")
            raise typer.Exit(130)
        ranking = sweeps.conclude(experiment, run)
    raise typer.Exit(_print_ending(run, experiment, ranking, interrupted))


def _to_all(*listeners: "Report") -> "Report":
    def report(trial: str, result: Mapping[str, Any]) -> None:
        for listener in listeners:
            listener(trial, result)

    return report


def _print_ending(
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
    for shortfall in shortfalls:
        errors.print(f"Warning: {shortfall}")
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
    if ranking:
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
    return f"{row['setting']} ({', '.join(marks)})" if marks else str(row["setting"])
