"""`marl train`"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from marl_rllib.cli.plan import print_plan, print_settings
from marl_rllib.cli.resume import resume as resume_run
from marl_rllib.cli.terminal import (
    AddressOption,
    AlgoOption,
    DataOption,
    DebugOption,
    EnvOption,
    SeedOption,
    SetOption,
    StepsOption,
)
from marl_rllib.cli.trials import WandbOption, check_experiment, flag_changes, run_trials
from marl_rllib.errors import InputError
from marl_rllib.rllib.signals import exit_on_signals


def train(
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="An experiment file.")
    ] = None,
    algo: AlgoOption = None,
    env: EnvOption = None,
    steps: StepsOption = None,
    seed: SeedOption = None,
    data: DataOption = None,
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
    """Train one seed, several, or a sweep. --env alone is enough."""
    from marl_rllib.experiment.reader import parse_change, read_experiment, read_stored
    from marl_rllib.storage import is_uri, locate

    exit_on_signals()
    given = flag_changes(algo, env, steps, seed, wandb, data)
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

    origin = resuming.checksum(experiment, code)
    checked = check_experiment(experiment, address, debug)
    experiment = checked.experiment

    from marl_rllib.experiment.reasons import reasons
    from marl_rllib.experiment.starting import initial_weights

    for case in checked.cases:  # a resumed run has weights of its own
        initial_weights(*case)
    resolved, plan = checked.cases[0]
    if experiment.tune.space:  # each trial resolves its own setting
        resolved = experiment.model_copy(
            update={"name": experiment.name or f"{resolved.name}-sweep"[-100:]}
        )
    resolved.origins.places = experiment.origins.places
    print_plan(resolved, plan, debug, checked.why_this_algorithm)
    config, names = resolved.to_yaml(), trial_names(resolved)
    if dry_run:
        print_settings(config, reasons(experiment, plan))
        return
    path = locate(out) if out else default_path(str(resolved.name))
    facts = {
        "name": resolved.name,
        "teams": {name: list(team.spec.agents) for name, team in plan.teams.items()},
        "code": str(code) if ".py" in config else None,
        "origin": origin,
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
