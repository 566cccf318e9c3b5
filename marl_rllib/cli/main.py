"""The entry point, and the exit status: 0 done, 1 failed, 2 bad input, 130 interrupted."""

import io
import sys
import traceback
from importlib import metadata
from typing import Annotated

import typer

from marl_rllib.cli import (
    algorithms,
    check,
    evaluate,
    export,
    jobs,
    render,
    report,
    resume,
    status,
    submit,
    train,
)
from marl_rllib.errors import ClusterLost, InputError, NonFiniteError
from marl_rllib.redaction import scrubbed

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(train.train)
app.command()(resume.resume)
app.command()(status.status)
app.command()(evaluate.evaluate)
app.command()(render.render)
app.command()(export.export)
app.command()(report.report)
app.command()(check.check)
app.command()(submit.submit)
app.add_typer(jobs.app, name="jobs")
app.command("list")(algorithms.list_)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"marl-rllib {metadata.version('marl-rllib')}")
        raise typer.Exit


@app.callback()
def _marl(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Multi-agent reinforcement learning on RLlib.

    Start with: marl train --algo qmix --env mpe2.simple_spread_v4 --steps 500k
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may have no ε, or a user's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="marl")
    except (InputError, NonFiniteError, ClusterLost) as error:
        print(scrubbed(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Exception:
        print(scrubbed(traceback.format_exc()), end="", file=sys.stderr)
        sys.exit(1)
