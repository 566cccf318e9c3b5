"""`marl train`"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
import yaml

from marl_rllib.cli.resume import resume as resume_run
from marl_rllib.cli.terminal import (
    AddressOption,
    AlgoOption,
    DebugOption,
    EnvOption,
    SeedOption,
    SetOption,
    StepsOption,
    console,
)
from marl_rllib.cli.trials import WandbOption, check_experiment, flag_changes, run_trials
from marl_rllib.errors import InputError
from marl_rllib.messages import warn
from marl_rllib.redaction import without_secrets
from marl_rllib.rllib.signals import exit_on_signals

if TYPE_CHECKING:
    from marl_rllib.experiment.schema import Experiment
    from marl_rllib.planning.plan import Plan


def train(
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="An experiment file.")
    ] = None,
    algo: AlgoOption = None,
    env: EnvOption = None,
    steps: StepsOption = None,
    seed: SeedOption = None,
    changes: SetOption = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="RUN",
            help="A new folder, or an s3:// or gs:// URI.",
            show_default="runs/NAME-TIME",
        ),
    ] = None,
    wandb: WandbOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Build the environment, print the plan, and stop.")
    ] = False,
    resume: Annotated[
        bool,
        typer.Option(
            "--resume", help="If this very experiment began the run at --out, continue it."
        ),
    ] = False,
    address: AddressOption = None,
    debug: DebugOption = False,
) -> None:
    """Train one seed, several, or a sweep. --algo and --env alone are enough."""
    from marl_rllib.experiment.reader import parse_change, read_experiment, read_stored
    from marl_rllib.storage import is_uri, locate

    exit_on_signals()
    given = flag_changes(algo, env, steps, seed, wandb)
    given += map(parse_change, changes or [])
    local = Path(file) if file and not is_uri(file) else None
    experiment = (
        read_stored(locate(file), given) if file and not local else read_experiment(local, given)
    )
    experiment.precheck()

    from marl_rllib.experiment import resuming
    from marl_rllib.runs.folder import Run, default_path, require_unused
    from marl_rllib.runs.layout import MANIFEST
    from marl_rllib.runs.trial import Trial

    code = Path(os.environ.get("MARL_CODE_ROOT") or (local.parent if local else ".")).resolve()
    if resume and not out:
        raise InputError("--resume needs the run's place in --out.")
    if out and resume and not dry_run and (locate(out) / MANIFEST).exists():
        resuming.require_same(experiment, code, Run(out))
        resume_run(out, address=address, debug=debug)
        return
    if out and not (resume and dry_run):
        require_unused(locate(out))

    from marl_rllib.launch.sweeps import trial_names

    checked = check_experiment(experiment, address, debug)

    from marl_rllib.experiment.starting import initial_weights

    for case in checked.cases:  # a resumed run has weights of its own
        initial_weights(*case)
    resolved, plan = checked.cases[0]
    if experiment.tune.space:  # each trial resolves its own setting
        resolved = experiment.model_copy(
            update={"name": experiment.name or f"{resolved.name}-sweep"[-100:]}
        )
    resolved.origins.places = experiment.origins.places
    _print_plan(resolved, plan, debug)
    config, names = resolved.to_yaml(), trial_names(resolved)
    if dry_run:
        shown = without_secrets(yaml.safe_load(config))
        console().print(f"\n{yaml.safe_dump(shown, sort_keys=False, allow_unicode=True)}", end="")
        return
    path = locate(out) if out else default_path(str(resolved.name))
    facts = {
        "name": resolved.name,
        "teams": {name: list(team.spec.agents) for name, team in plan.teams.items()},
        "code": str(code) if ".py" in config else None,
        "origin": resuming.checksum(experiment, code),
    }

    @contextmanager
    def creating() -> Iterator[tuple[Run, list[Trial]]]:
        with Run.create(path, config, names, plan.env.name, **facts) as run:
            yield run, run.trials

    shipped = code if facts["code"] else None
    run_trials(
        resolved,
        path,
        creating,
        checked=checked,
        count=len(names),
        last_step=None,
        address=address,
        code=shipped,
        debug=debug,
    )


def _print_plan(experiment: "Experiment", plan: "Plan", debug: bool) -> None:
    from marl_rllib.experiment import tuned

    seeds = ", ".join(map(str, experiment.seed))
    if space := experiment.tune.space:
        count = experiment.tune.settings
        console().print(f"A sweep over {', '.join(space)}: {count:,} in all. The first:")
    console().print(
        f"{plan.env.name}: {plan.steps:,} steps in {plan.stated_copies} copies, "
        f"seed{'s' if len(experiment.seed) > 1 else ''} {seeds}"
    )
    for name, team in plan.teams.items():
        console().print(f"  {name}: {team.player} for {team.spec.listed_agents()}")
    if tuned.ORIGIN in experiment.origins.places.values():
        console().print("  What you did not set starts from the settings tuned for this suite.")
    if plan.findings.no_state and plan.reads_state:
        console().print(
            f"  The joined observations stand in for a state: {plan.findings.no_state}."
        )
    if plan.processes and (plan.env.processes or not debug):
        console().print(f"  {_processes(plan)}")
    for warning in plan.warnings:
        warn(warning)


def _processes(plan: "Plan") -> str:
    where = "Each copy runs in a process of its own."
    if plan.processes < plan.copies:
        where = f"The copies run in {plan.processes} processes."
    if not plan.env.processes:
        where = f"A step takes {1_000 * plan.findings.inspection.step_seconds:.2g} ms. {where}"
    if evaluating := plan.stated_copies - plan.copies:
        where += f" Evaluation has {evaluating} of the copies, and runs beside training."
    elif plan.evaluation_episodes:
        where += f" Evaluation opens {plan.evaluation_copies} more."
    return where
