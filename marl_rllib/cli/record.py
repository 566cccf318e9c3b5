"""`marl record`"""

import shlex
from typing import Annotated

import typer

from marl_rllib.cli.players import (
    AgainstTrialOption,
    EnvChangesOption,
    EpisodeSeedOption,
    OtherEnvOption,
    PlayerArgument,
    SampleOption,
    TeamOption,
    against_option,
    heading,
    modes_in_words,
    open_match,
    playing,
    warn_of_cuts,
)
from marl_rllib.cli.terminal import CheckpointOption, JsonOption, TrialOption, console, print_json
from marl_rllib.errors import InputError
from marl_rllib.rllib.signals import exit_on_signals


def record(
    player: PlayerArgument,
    out: Annotated[
        str, typer.Option(metavar="DIR", help="A new folder, or an s3:// or gs:// URI.")
    ],
    steps: Annotated[
        str, typer.Option(help="Environment steps. The last episodes are played to their end.")
    ] = "100k",
    env: OtherEnvOption = None,
    changes: EnvChangesOption = None,
    against: Annotated[str | None, against_option("Plays the other teams.")] = None,
    against_trial: AgainstTrialOption = None,
    team: TeamOption = None,
    sample: SampleOption = None,
    trial: TrialOption = None,
    checkpoint: CheckpointOption = "best",
    seed: EpisodeSeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Write a player's episodes as a dataset, in Parquet."""
    from marl_rllib.settings import read_count
    from marl_rllib.storage import locate

    try:
        if (count := read_count(steps)) < 1:
            raise ValueError("should be at least 1")
    except ValueError as error:
        raise InputError(f"--steps: {error} (got {steps!r})") from None
    if (folder := locate(out)).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} already exists, and is never overwritten. Choose another --out."
        )
    match = open_match(
        player,
        trial=trial,
        checkpoint=checkpoint,
        env=env,
        changes=changes,
        team=team,
        against=against,
        against_trial=against_trial,
    )
    exit_on_signals()  # so that what has been played is written
    with playing():
        from marl_rllib.play import recording

        made = recording.record(match, folder, steps=count, seed=seed, sample=sample)
    warn_of_cuts(made["episodes_cut"], made["episodes"], made["max_episode_steps"])
    if as_json:
        print_json(made)
        return
    console().print(
        f"{heading(match)}\n"
        f"{made['steps']:,} steps in {made['episodes']:,} episodes of {match.experiment.env.name}. "
        f"{modes_in_words(made['modes'])} The return per agent is {made['return']['mean']:.4g}.\n"
        f"Wrote {made['bytes'] / 2**20:,.1f} MiB to {folder}\n"
        f"  Learn from it:  marl train --data {shlex.quote(str(folder))}"
    )
