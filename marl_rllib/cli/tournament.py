"""`marl tournament`"""

from dataclasses import replace
from typing import Annotated

import typer
from rich.text import Text

from marl_rllib.cli.entrants import entrants_of, require_held_out
from marl_rllib.cli.players import (
    EnvChangesOption,
    EpisodeSeedOption,
    OtherEnvOption,
    SampleOption,
    modes_in_words,
    named,
    open_trial,
    playing,
    warn_of_cuts,
    without_a_run,
)
from marl_rllib.cli.terminal import CheckpointOption, JsonOption, console, print_json, print_table
from marl_rllib.errors import InputError
from marl_rllib.messages import plain

MOST_PLAYERS = 32
MOST_PRINTED = 5  # columns of the matrix that fit a terminal


def tournament(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="PLAYER...",
            help="Runs, sweeps, bundles, random, and your controllers. "
            "NAME=PLAYER gives a method its name.",
        ),
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write the results in.")],
    episodes: Annotated[
        int, typer.Option(min=1, max=100_000, help="Episodes for each pair, in each seating.")
    ] = 100,
    partners: Annotated[
        list[str] | None,
        typer.Option(
            "--partner", metavar="PLAYER", help="A held-out player that each one also meets."
        ),
    ] = None,
    env: OtherEnvOption = None,
    changes: EnvChangesOption = None,
    sample: SampleOption = None,
    checkpoint: CheckpointOption = "best",
    seed: EpisodeSeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Play every player against every other, or beside it if there is one team."""
    from marl_rllib.report.folder import Folder
    from marl_rllib.report.names import distinct
    from marl_rllib.storage import locate

    folder = Folder(out, "tournament")
    given = {it: name for it, name in named(runs).items() if not folder.is_report_at(locate(it))}
    entrants, held_out = entrants_of(given), entrants_of(named(partners or []))
    if not 2 <= (count := len(entrants)) <= MOST_PLAYERS:
        raise InputError(f"A tournament takes 2 to {MOST_PLAYERS} players (got {count}).")
    if len(held_out) > MOST_PLAYERS:
        raise InputError(f"--partner: the most is {MOST_PLAYERS} players (got {len(held_out)}).")
    require_held_out(entrants, held_out)
    everyone = distinct(each.name for each in entrants + held_out)
    names, first = everyone[:count], entrants[0]
    if first.trial:
        experiment = open_trial(first.source, first.trial.name, env, changes)[2]
    else:
        experiment = without_a_run(first.source, env, changes)

    from marl_rllib.play.scores import episode_limit
    from marl_rllib.play.tournament import field_for, play_tournament
    from marl_rllib.redaction import without_folders
    from marl_rllib.report.tournament import BY_METHOD, FILES, Results
    from marl_rllib.runs.players import open_player

    folder.claim(FILES)
    limit = episode_limit(experiment, [each.trial for each in entrants if each.trial])
    with playing(), console(stderr=True).status("Reading") as status:
        players = [
            open_player(it.source, "PLAYER", *((it.trial.name, checkpoint) if it.trial else ()))
            for it in entrants + held_out
        ]
        players = [replace(it, saved=it.saved and it.saved.in_mode(sample)) for it in players]
        games = play_tournament(
            dict(zip(everyone, players, strict=True)),
            field_for(experiment, players),
            episodes,
            seed,
            limit,
            lambda text: status.update(Text(plain(text))),
            len(held_out),
        )
    results = Results.of(names, games, [each.method for each in entrants])
    where = without_folders(experiment.env.name)
    content = {"env": where, "episodes": episodes, "checkpoint": checkpoint, "seats": games.seats}
    content |= {"modes": games.modes, "partners": everyone[count:], **results.to_json()}
    indices = range(len(names))
    cuts = [[games.cut[row, column] for column in indices] for row in indices]
    content |= {"episodes_cut": cuts, "max_episode_steps": limit}
    warn_of_cuts(cut := sum(games.cut.values()), episodes * len(games.cut), limit)
    folder.write(results.files(content))
    if as_json:
        print_json(content)
        return
    screen = console()
    screen.print(
        f"{episodes:,} episodes of {where} for each pair and seating. "
        f"{modes_in_words(games.modes)}\n"
    )
    tables = [results.players_table()]
    if len(names) <= MOST_PRINTED:
        tables.insert(0, results.matrix_table())
        screen.print(results.caption)
    for table in tables:
        print_table(table.headers, table.shown(), numbers_from=1)
        screen.print()
    if results.says_more_by_method:
        screen.print(BY_METHOD)
        table = results.methods_table().filled()
        print_table(table.headers, table.shown(), numbers_from=1)
        screen.print()
    if cut:
        screen.print(f"{cut:,} episodes were cut at evaluation.max_episode_steps.")
    screen.print(
        f"Intervals are at 95%. The matrix, its heat map and the JSON are in {folder.path}"
    )
