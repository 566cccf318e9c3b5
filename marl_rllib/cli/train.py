"""`marl train`"""

import shlex
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from marl_rllib.cli.status import print_status
from marl_rllib.cli.terminal import console

if TYPE_CHECKING:
    from marl_rllib.experiment.schema import Experiment
    from marl_rllib.runs.folder import Run
    from marl_rllib.training.plan import Plan


def train(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="An experiment file.")
    ] = None,
    algo: Annotated[str | None, typer.Option(help="An algorithm; see `marl list`.")] = None,
    env: Annotated[
        str | None, typer.Option(help="A module, path/to/file.py:name, or another id.")
    ] = None,
    steps: Annotated[
        str | None, typer.Option(help="Environment steps, such as 500k.", show_default="1M")
    ] = None,
    seed: Annotated[
        str | None, typer.Option(help="A seed, or several: 0,1,2.", show_default="0")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set any key: algorithm.lr=3e-4."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="RUN", help="A new folder for the run.", show_default="runs/NAME-TIME"
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Build the environment, print the plan, and stop.")
    ] = False,
    debug: Annotated[
        bool, typer.Option("--debug", help="Train in this process, so that breakpoints work.")
    ] = False,
) -> None:
    """Train one seed or several. --algo and --env alone are enough."""
    from marl_rllib.experiment.reading import parse_change, read_experiment
    from marl_rllib.runs.folder import Run, default_path, require_unused

    for stop in (signal.SIGINT, signal.SIGTERM):  # a background job starts with SIGINT ignored
        signal.signal(stop, signal.default_int_handler)
    flags: dict[str, Any] = {"algorithm": algo, "env": env, "steps": steps, "seed": seed}
    given = [(key, value) for key, value in flags.items() if value is not None]
    experiment = read_experiment(file, [*given, *map(parse_change, changes or [])])
    if out:
        require_unused(out := out.expanduser())

    from marl_rllib.experiment.resolving import resolve

    experiment, plan = resolve(experiment)
    _print_plan(experiment, plan)
    if dry_run:
        console().print(f"\n{experiment.to_yaml()}", end="")
        return

    teams = {name: list(team.spec.agents) for name, team in plan.teams.items()}
    path, config = out or default_path(str(experiment.name)), experiment.to_yaml()
    with Run.create(
        path, config, experiment.seed, plan.env.name, name=experiment.name, teams=teams
    ) as run:
        console().print(f"Run: {run.path}")
        interrupted = _run_trials(experiment, run, debug)
    raise typer.Exit(_print_ending(run, interrupted))


def _run_trials(experiment: "Experiment", run: "Run", debug: bool) -> bool:
    """Returns whether the user stopped it."""
    from marl_rllib.tracking.progress import TrainingProgress

    screen = console()
    screen.is_interactive &= not debug  # a live bar would paint over the debugger's prompt
    try:
        with TrainingProgress(screen, experiment.steps, len(run.trials)) as progress:
            from marl_rllib.experiment import launching

            launching.train(experiment, run, progress.report, debug)
    except (KeyboardInterrupt, SystemExit):  # while Ray starts, its SIGTERM handler exits
        return True
    return False


def _print_plan(experiment: "Experiment", plan: "Plan") -> None:
    seeds = ", ".join(map(str, experiment.seed))
    console().print(
        f"{plan.env.name}: {plan.steps:,} steps in {plan.copies} copies, "
        f"seed{'s' * (len(experiment.seed) > 1)} {seeds}"
    )
    for name, team in plan.teams.items():
        console().print(f"  {name}: {team.player} for {team.spec.listed_agents()}")
    if plan.no_state and plan.reads_state:
        console().print(f"  The joined observations stand in for a state: {plan.no_state}.")
    if plan.env.processes:
        console().print("  Each copy runs in a process of its own.")
    for warning in plan.warnings:
        console(stderr=True).print(f"Warning: {warning}")


def _print_ending(run: "Run", interrupted: bool) -> int:
    """Says how it ended, where the run is and what to type next. Returns the exit status."""
    from marl_rllib.tracking.tracebacks import without_ray

    screen, errors = console(), console(stderr=True)
    failed = [trial for trial in run.trials if trial.state == "failed"]
    for trial in failed:
        errors.print(f"\nTrial {trial.name} failed:\n{without_ray(trial.error_file.read_text())}")
        errors.print(f"The whole traceback is in {trial.error_file}")
    screen.print()
    print_status(run)
    outcome = "Interrupted" if interrupted else "Failed" if failed else "Done"
    screen.print(f"\n{outcome}. The run is in {run.path}")
    if any(any(trial.policy_folder.glob("*.safetensors")) for trial in run.trials):
        screen.print(f"  Score it:   marl evaluate {shlex.quote(str(run.path))} --against random")
        screen.print(f"  Deploy it:  marl_rllib.load_policy({str(run.path)!r})")
    if failed:
        screen.print("  Add --debug to train in one process, where breakpoints work.")
    return 130 if interrupted else 1 if failed else 0
