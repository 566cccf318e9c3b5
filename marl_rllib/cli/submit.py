"""`marl submit`"""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from marl_rllib.cli.jobs import AddressOption, next_steps, print_output
from marl_rllib.cli.terminal import (
    AlgoOption,
    DataOption,
    EnvOption,
    SeedOption,
    SetOption,
    StepsOption,
    console,
)
from marl_rllib.cli.trials import WandbOption, flag_changes
from marl_rllib.errors import InputError
from marl_rllib.launch.ray_jobs import JobServer, server_url

_EXPERIMENT = Path(".marl", "experiment.yaml")  # hidden, so that no file of the user's is there


def submit(
    address: AddressOption,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="An experiment file.")
    ] = None,
    algo: AlgoOption = None,
    env: EnvOption = None,
    steps: StepsOption = None,
    seed: SeedOption = None,
    data: DataOption = None,
    changes: SetOption = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="An s3:// or gs:// URI, or a folder on every node."),
    ] = None,
    wandb: WandbOption = None,
    resume: Annotated[
        str | None, typer.Option(metavar="RUN", help="Continue this run, instead of a new one.")
    ] = None,
    code: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The folder to upload.", show_default="FILE's, or this one"
        ),
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return once the job is sent.")] = False,
) -> None:
    """Send an experiment and your code to a Ray cluster, as a job."""
    from marl_rllib.experiment.reader import parse_change, read_experiment
    from marl_rllib.launch import working_dir

    server_url(address)
    root = code or (file.parent if file else Path.cwd())
    parsed = [parse_change(change) for change in changes or []]
    if resume:
        if any(each is not None for each in (file, algo, env, seed, out, wandb, data or None)):
            raise InputError("--resume takes its experiment from the run: drop FILE and its flags.")
        run, text = _reachable("--resume", resume), None
        root = code or _first_folder(run) or root
        arguments = ["resume", run, *(["--steps", steps] if steps else [])]
        arguments += [f"--set={change}" for change in changes or []]
    else:
        given = flag_changes(algo, env, steps, seed, wandb, data)
        experiment = read_experiment(file, [*given, *parsed])
        run, text = _reachable("--out", out), experiment.to_yaml()
        working_dir.require_inside(experiment.model_dump(), root)
        experiment.check_settings()
        arguments = ["train", str(_EXPERIMENT), "--out", run]

    with tempfile.TemporaryDirectory() as scratch:
        runtime_env = working_dir.runtime_env(root, Path(scratch))
        console().print(working_dir.describe(runtime_env))
        if text:
            console().print("  and the experiment's settings, with any secret in them")
            staged = Path(runtime_env["working_dir"]) / _EXPERIMENT
            staged.parent.mkdir()
            staged.write_text(text, encoding="utf-8")
        server, name = JobServer(address), Path(run.partition("?")[0]).name
        job = server.submit(name, [*arguments, "--address", "auto"], runtime_env, run)
    console().print(f"Job: {job}")
    if detach:
        console().print(next_steps(server, job))
    else:
        raise typer.Exit(print_output(server, job))


def _first_folder(run: str) -> Path | None:
    """The folder that a run's code came from, if the run can be read from this machine."""
    from marl_rllib.runs.folder import Run

    with suppress(InputError):
        if folder := Run(run).manifest.get("code"):
            return Path(folder)
    return None


def _reachable(flag: str, run: str | None) -> str:
    """A relative path would lie in the job's own folder, which Ray deletes."""
    from marl_rllib.storage import is_uri, locate

    if run and is_uri(run):
        locate(run)  # which refuses credentials: anyone who lists the jobs would see them
    elif not run or not Path(run).is_absolute():
        raise InputError(
            f"{flag} should be an s3:// or gs:// URI, or the absolute path of a folder that every "
            "node shares."
        )
    return run
