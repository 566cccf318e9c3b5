"""`marl tournament`"""

import warnings
from dataclasses import replace
from typing import Annotated

import typer
from rich.text import Text

from marl_rllib.cli.players import (
    EnvChangesOption,
    EpisodeSeedOption,
    OtherEnvOption,
    SampleOption,
    is_run,
    modes_in_words,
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
            metavar="PLAYER...", help="Runs, sweeps, bundles, random, and your controllers."
        ),
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write the results in.")],
    episodes: Annotated[
        int, typer.Option(min=1, max=100_000, help="Episodes for each pair, in each seating.")
    ] = 100,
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
    from marl_rllib.runs.folder import Run
    from marl_rllib.storage import locate

    folder = Folder(out, "tournament")
    given = [each for each in dict.fromkeys(runs) if not folder.is_report_at(locate(each))]
    others = [each for each in given if not is_run(each)]
    opened = (Run(each) for each in given if each not in others)
    distinct_runs = {str(run.path.resolve()): run for run in opened}.values()
    trials = [(run, trial) for run in distinct_runs for trial in run.trials]
    for run, trial in [each for each in trials if not each[1].has_policy()]:
        warnings.warn(f"{run.path} {trial.name} has no policy, and is left out.", stacklevel=1)
        trials.remove((run, trial))
    if not 2 <= (count := len(trials) + len(others)) <= MOST_PLAYERS:
        raise InputError(f"A tournament takes 2 to {MOST_PLAYERS} players (got {count}).")
    of_trials = (
        run.path.resolve().name + (f" {trial.name}" if len(run.trials) > 1 else "")
        for run, trial in trials
    )
    names = distinct([*of_trials, *(locate(each).name for each in others)])
    if trials:
        experiment = open_trial(str(trials[0][0].path), trials[0][1].name, env, changes)[2]
    else:
        experiment = without_a_run(others[0], env, changes)

    from marl_rllib.play.players import Field
    from marl_rllib.play.scores import episode_limit
    from marl_rllib.play.tournament import play_tournament
    from marl_rllib.redaction import without_folders
    from marl_rllib.report.tournament import FILES, Results
    from marl_rllib.runs.players import open_player

    folder.claim(FILES)
    limit = episode_limit(experiment, [trial for _, trial in trials])
    with playing(), console(stderr=True).status("Reading") as status:
        players = [open_player(str(run.path), "PLAYER", it.name, checkpoint) for run, it in trials]
        players += [open_player(each, "PLAYER") for each in others]
        players = [replace(it, saved=it.saved and it.saved.in_mode(sample)) for it in players]
        games = play_tournament(
            dict(zip(names, players, strict=True)),
            Field.of(experiment, *players),
            episodes,
            seed,
            limit,
            lambda text: status.update(Text(plain(text))),
        )
    results, where = Results.of(names, games), without_folders(experiment.env.name)
    content = {"env": where, "episodes": episodes, "checkpoint": checkpoint, "seats": games.seats}
    content |= {"modes": games.modes, **results.to_json()}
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
    if cut:
        screen.print(f"{cut:,} episodes were cut at evaluation.max_episode_steps.")
    screen.print(
        f"Intervals are at 95%. The matrix, its heat map and the JSON are in {folder.path}"
    )
