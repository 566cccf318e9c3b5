"""`marl report`"""

from typing import Annotated

import typer
from rich.text import Text

from marl_rllib.cli.players import (
    EpisodesOption,
    OtherEnvOption,
    SampleOption,
    is_run,
    named,
    playing,
)
from marl_rllib.cli.terminal import console, print_table
from marl_rllib.errors import InputError, unknown
from marl_rllib.messages import plain

MOST_PRINTED = 15
_CHECKPOINTS = ("best", "last")
_SIGNS = {"max": 1, "min": -1}


def report(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="Runs, sweeps and result files. Any other player is a baseline. "
            "NAME=RUN gives a method its name.",
        ),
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
            metavar="PLAYER",
            help="Plays the other teams; with one team, is scored beside it.",
            show_default="random, where opponents learnt",
        ),
    ] = None,
    sample: SampleOption = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="What to draw and rank by, such as info/won.",
            show_default="return; on SMAX, info/won",
        ),
    ] = None,
    mode: Annotated[
        str, typer.Option(metavar="max|min", help="Whether a high or a low score is the better.")
    ] = "max",
) -> None:
    """Compare runs: a page, figures and tables, with intervals over seeds."""
    from marl_rllib.files import DamagedFile
    from marl_rllib.report.folder import Folder, find_results
    from marl_rllib.runs.folder import NeverBegan, Run
    from marl_rllib.runs.layout import MANIFEST
    from marl_rllib.storage import Place, locate

    if (checkpoint := checkpoint.lower()) not in _CHECKPOINTS:
        raise unknown("checkpoint", checkpoint, _CHECKPOINTS, "--checkpoint")
    if (mode := mode.lower()) not in _SIGNS:
        raise unknown("mode", mode, _SIGNS, "--mode")
    folder = Folder(out)
    # With `runs/* --out runs/report`, the shell names the report itself the second time.
    names = named(runs)
    given = [run for run in names if not folder.is_report_at(locate(run))]
    opened, files, skipped, labels = [], dict[str, tuple[Place, str]](), [], {}
    baselines = {each: names[each] for each in given if not is_run(each)}
    if baselines and set(baselines) == set(given):
        raise InputError("A report needs a run. Score a player alone with `marl evaluate`.")
    for run in (each for each in given or names if each not in baselines):
        place = locate(run)
        if found := [] if (place / MANIFEST).exists() else find_results(place):
            files |= {str(file.resolve()): (file, names[run]) for file in found}
            continue
        try:
            opened.append(Run(run))
            labels[opened[-1].id] = names[run]
        except (NeverBegan, DamagedFile) as error:
            skipped.append(str(error))
    if not opened and not files:
        raise InputError("\n".join(skipped))

    from marl_rllib.report import metrics, result_files
    from marl_rllib.report.contents import PAGE, build
    from marl_rllib.report.records import Terms

    stored = []
    for file, label in files.values():
        try:
            stored.append(record := result_files.read(file))
            record.label = label or record.label
        except DamagedFile as error:
            skipped.append(str(error))
    if not opened and not stored:
        raise InputError("\n".join(skipped))
    if baselines and not opened:
        raise InputError(
            f"{next(iter(baselines))} can be scored beside a run, and not beside result files."
        )
    rules = Terms(episodes, checkpoint, sample, env, against)
    given_terms = vars(rules).items() - vars(Terms(100, "best", None, None, None)).items()
    if not opened and any(given_terms - vars(each.stored).items() for each in stored):
        raise InputError("Result files hold no policy, so they cannot be scored in another way.")
    with playing(), console(stderr=True).status("Reading") as status:
        sections = build(
            opened,
            stored,
            folder,
            rules,
            lambda text: status.update(Text(plain(text))),
            skipped,
            None if metric is None else metrics.canonical(metric),
            _SIGNS[mode],
            baselines,
            labels,
        )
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
