"""What `marl train` and `marl resume` share: checking and running the trials."""

import shlex
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from marl_rllib import imports
from marl_rllib.cli.ending import print_ending
from marl_rllib.cli.terminal import console, outliving_the_terminal
from marl_rllib.errors import InputError
from marl_rllib.files import full_disk

if TYPE_CHECKING:
    from marl_rllib.experiment.schema import Experiment
    from marl_rllib.launch.monitor import Report
    from marl_rllib.planning.findings import Findings
    from marl_rllib.planning.plan import Plan
    from marl_rllib.runs.folder import Run
    from marl_rllib.runs.trial import Trial
    from marl_rllib.storage import Place
    from marl_rllib.tracking.tracker import Tracker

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
    raise typer.Exit(print_ending(run, experiment, ranking, interrupted))


def _to_all(*listeners: "Report") -> "Report":
    def report(trial: str, result: Mapping[str, Any]) -> None:
        for listener in listeners:
            listener(trial, result)

    return report
