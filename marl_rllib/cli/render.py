"""`marl render`"""

from typing import Annotated

import typer

from marl_rllib.cli.players import (
    AgainstTrialOption,
    EnvChangesOption,
    EpisodeSeedOption,
    EpisodesOption,
    OtherEnvOption,
    SampleOption,
    TeamOption,
    against_option,
    open_trial,
    playing,
)
from marl_rllib.cli.terminal import CheckpointOption, RunArgument, TrialOption, console, print_table
from marl_rllib.cli.trials import exit_on_signals


def render(
    run: RunArgument,
    out: Annotated[str, typer.Option(metavar="FILE.gif|.mp4", help="The video to write.")],
    episodes: EpisodesOption = 1,
    fps: Annotated[
        int | None,
        typer.Option(min=1, max=50, help="Steps per second.", show_default="the environment's"),
    ] = None,
    env: OtherEnvOption = None,
    changes: EnvChangesOption = None,
    against: Annotated[str | None, against_option("Plays the other teams.")] = None,
    against_trial: AgainstTrialOption = None,
    team: TeamOption = None,
    sample: SampleOption = None,
    trial: TrialOption = None,
    checkpoint: CheckpointOption = "best",
    seed: EpisodeSeedOption = 0,
) -> None:
    """Film a trained policy as a GIF or an MP4, with no display."""
    from marl_rllib.play.video import Video

    video = Video(out)
    opened, name, experiment = open_trial(run, trial, env, changes)
    exit_on_signals()  # so that nothing partial is left
    with video, playing():
        from marl_rllib.play.film import film
        from marl_rllib.play.players import Match

        match = Match(opened, name, checkpoint, team, against, against_trial)
        lengths, by_team = film(
            video, experiment, match, episodes=episodes, seed=seed, sample=sample, fps=fps
        )
    console().print(f"{run}, {name}, {checkpoint} policy (step {match.saved.env_steps:,})\n")
    print_table(
        ("episode", "steps", *(f"{each} return" for each in by_team)),
        (
            [str(number), f"{steps:,}", *(f"{each:.2f}" for each in returns)]
            for number, (steps, *returns) in enumerate(
                zip(lengths, *by_team.values(), strict=True), 1
            )
        ),
        numbers_from=0,
    )
    width, height = video.size
    console().print(f"\nWrote {out}: {width} by {height}, {video.frames / video.fps:.1f} s.")
