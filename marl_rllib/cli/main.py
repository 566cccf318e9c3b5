"""The entry point, and the exit status: 0 done, 1 failed, 2 bad input, 130 interrupted."""

import errno
import io
import os
import sys
import traceback
import warnings
from contextlib import redirect_stderr, redirect_stdout
from importlib import metadata
from typing import Annotated, Any, TextIO, cast

import typer
from typer.core import TyperGroup

from marl_rllib.cli import (
    algorithms,
    check,
    evaluate,
    export,
    jobs,
    record,
    render,
    report,
    resume,
    status,
    submit,
    tournament,
    train,
)
from marl_rllib.cli.terminal import PlainStream
from marl_rllib.errors import ClusterLost, InputError, NonFiniteError
from marl_rllib.files import full_disk
from marl_rllib.messages import plain, route_warnings
from marl_rllib.redaction import scrubbed, without_secrets


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Typer's own errors quote arguments, such as a KEY=VALUE that lacks its --set."""
        for key, _, value in (argument.partition("=") for argument in sys.argv[1:]):
            without_secrets({key: value})  # `scrubbed` then knows the value as a secret
        try:
            return super().invoke(ctx)
        except Exception as error:
            if hasattr(error, "format_message") and hasattr(error, "message"):
                error.message = scrubbed(error.message)
            raise


app = typer.Typer(
    cls=_Commands,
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
app.command()(record.record)
app.command()(export.export)
app.command()(report.report)
app.command()(tournament.tournament)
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
    output, errors = (cast(TextIO, PlainStream(each)) for each in (sys.stdout, sys.stderr))
    with redirect_stdout(output), redirect_stderr(errors), warnings.catch_warnings():
        route_warnings(lambda text: _tell(f"Warning: {text}"))
        try:
            app(prog_name="marl")
        except Exception as error:
            sys.exit(_explain(error))


def _tell(text: str) -> None:
    """While a progress bar is shown, it has taken the place of the stream that filters."""
    print(scrubbed(plain(text)), file=sys.stderr)


def _explain(error: Exception) -> int:
    """Returns the exit status."""
    if full := full_disk(error):
        way_on = getattr(full, "__notes__", ["run the command again."])[-1]
        cure = "Raise `ulimit -f`" if os.strerror(errno.EFBIG) in str(full) else "Make room"
        _tell(f"Error: {full} {cure}, and then {way_on}")
        return 1
    if isinstance(error, InputError | NonFiniteError | ClusterLost):
        _tell(f"Error: {error}")
    else:
        _tell(traceback.format_exc().rstrip())
    return 2 if isinstance(error, InputError) else 1
