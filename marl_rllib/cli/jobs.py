"""`marl jobs`"""

import shlex
from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from marl_rllib.cli.terminal import JsonOption, console, print_json, print_table
from marl_rllib.launch.ray_jobs import JobServer

app = typer.Typer(no_args_is_help=True, help="List, follow and stop a cluster's jobs.")

AddressOption = Annotated[
    str,
    typer.Option(
        metavar="URL",
        envvar="RAY_API_SERVER_ADDRESS",
        help="The cluster's job server, such as http://127.0.0.1:8265.",
    ),
]
JobArgument = Annotated[str, typer.Argument(metavar="JOB", help="An id from `marl jobs list`.")]


@app.command("list")
def list_(address: AddressOption, as_json: JsonOption = False) -> None:
    """Show one row per job, oldest first."""
    jobs = JobServer(address).jobs()
    if as_json:
        print_json([asdict(job) for job in jobs])
    else:
        rows = ((job.id, job.state, job.started, job.run or "-") for job in jobs)
        print_table(("job", "state", "started", "run"), rows)


@app.command()
def follow(job: JobArgument, address: AddressOption) -> None:
    """Print a job's output until it ends, and exit as it did."""
    raise typer.Exit(print_output(JobServer(address), job))


@app.command()
def stop(job: JobArgument, address: AddressOption) -> None:
    """Stop a job, and wait until it has saved."""
    server = JobServer(address)
    if (found := server.job(job)).exit_status is not None:
        console().print(f"{job} had already ended: {found.state}.")
        return
    console().print(f"{job}: {server.stop(job).state}.")
    if found.run:
        again = shlex.join(["marl", "submit", "--resume", found.run, "--address", server.url])
        console().print(f"  Continue it:  {again}")


def print_output(server: JobServer, job_id: str) -> int:
    """Returns the job's exit status. Ctrl-C leaves the job running."""
    try:
        job = server.follow(job_id, partial(print, end="", flush=True))
    except KeyboardInterrupt:
        console(stderr=True).print(f"\n{job_id} goes on.\n{next_steps(server, job_id)}")
        return 130
    if job.problem:
        console(stderr=True).print(f"Error: {job_id} failed. {job.problem}")
    return job.exit_status or 0


def next_steps(server: JobServer, job_id: str) -> str:
    where = f"{job_id} --address {shlex.quote(server.url)}"
    return f"  Follow it:  marl jobs follow {where}\n  Stop it:    marl jobs stop {where}"
