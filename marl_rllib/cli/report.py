"""`marl report`"""

from typing import Annotated

import typer
from rich.text import Text

from marl_rllib.cli.players import EpisodesOption, OtherEnvOption, SampleOption, playing
from marl_rllib.cli.terminal import console, print_table
from marl_rllib.errors import InputError, unknown

MOST_PRINTED = 15
_CHECKPOINTS = ("best", "last")


def report(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Runs and sweeps: folders or URIs.")
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write the report in.")],
    episodes: EpisodesOption = 100,
    checkpoint: Annotated[
        str, typer.Option(metavar="best|last", help="Which of a trial's policies to score.")
    ] = "best",
    env: OtherEnvOption = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="RUN|random",
            help="Plays the other teams; with one team, is scored beside it.",
            show_default="random, where opponents learnt",
        ),
    ] = None,
    sample: SampleOption = False,
) -> None:
    """Compare runs: a page, figures and tables, with intervals over seeds."""
    from marl_rllib.files import DamagedFile
    from marl_rllib.report.folder import Folder
    from marl_rllib.runs.folder import NeverBegan, Run
    from marl_rllib.storage import locate

    if (checkpoint := checkpoint.lower()) not in _CHECKPOINTS:
        raise unknown("checkpoint", checkpoint, _CHECKPOINTS, "--checkpoint")
    folder = Folder(out)
    # With `runs/* --out runs/report`, the shell names the report itself the second time.
    given = [run for run in runs if not folder.is_report_at(locate(run))]
    opened, skipped = [], []
    for run in given or runs:
        try:
            opened.append(Run(run))
        except (NeverBegan, DamagedFile) as error:
            skipped.append(str(error))
    if not opened:
        raise InputError("\n".join(skipped))

    from marl_rllib.report.contents import PAGE, build
    from marl_rllib.report.referee import Terms

    rules = Terms(episodes, checkpoint, sample, env, against)
    with playing(), console(stderr=True).status("Reading") as status:
        sections = build(opened, folder, rules, lambda text: status.update(Text(text)), skipped)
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
