"""`marl report`"""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer
from rich.text import Text

from marl_rllib.cli.terminal import console, print_table
from marl_rllib.errors import unknown

MOST_PRINTED = 15
_CHECKPOINTS = ("best", "last")


def report(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Runs and sweeps: folders or URIs.")
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write the report in.")],
    episodes: Annotated[
        int, typer.Option(min=1, max=1_000_000, help="Fresh episodes for each trial's score.")
    ] = 100,
    checkpoint: Annotated[
        str, typer.Option(metavar="best|last", help="Which of a trial's policies to score.")
    ] = "best",
    env: Annotated[
        str | None, typer.Option(help="Score on this environment, built with each run's arguments.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="RUN|random",
            help="Plays the other teams; with one team, is scored beside it.",
            show_default="random, where opponents learnt",
        ),
    ] = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Draw actions as in training, not greedily.")
    ] = False,
) -> None:
    """Compare runs: a page, figures and tables, with intervals over seeds."""
    from marl_rllib.report.folder import Folder
    from marl_rllib.runs.folder import Run
    from marl_rllib.storage import locate

    if (checkpoint := checkpoint.lower()) not in _CHECKPOINTS:
        raise unknown("checkpoint", checkpoint, _CHECKPOINTS, "--checkpoint")
    folder = Folder(out)
    # With `runs/* --out runs/report`, the shell names the report itself the second time.
    given = [run for run in runs if not folder.is_report_at(locate(run))]
    opened = [Run(run) for run in given or runs]

    import torch

    from marl_rllib.report.building import PAGE, build
    from marl_rllib.report.referee import Rules

    torch.set_num_threads(1)  # as in training; on tensors this small, more threads only wait
    rules = Rules(episodes, checkpoint, sample, env, against)
    with redirect_stdout(sys.stderr), console(stderr=True).status("Reading") as status:
        sections = build(opened, folder, rules, lambda text: status.update(Text(text)))
    for section in sections:
        table = section.table.filled() if section.table and section.table.rows else None
        if not table and not section.notes:
            continue
        console().print(section.title, style="bold")
        if table:
            console().print(section.text)
            rows = table.shown()
            print_table(table.headers, rows[:MOST_PRINTED], numbers_from=table.numeric.index(True))
            if len(rows) > MOST_PRINTED:
                console().print(f"and {len(rows) - MOST_PRINTED:,} more.")
        console().print("".join(f"{note}\n" for note in section.notes))
    console().print(f"The report is {folder.path / PAGE}")
