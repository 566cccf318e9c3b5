"""`marl render`"""

from typing import Annotated

import typer

from marl_rllib.cli.players import (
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
    team: TeamOption = None,
    sample: SampleOption = False,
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
        from marl_rllib.play.film import cast, film
        from marl_rllib.runs.policies import open_saved

        saved = open_saved(opened.path, name, checkpoint)
        policies = cast(saved, name, checkpoint, against, team)
        played = film(
            video, experiment, saved, policies, episodes=episodes, seed=seed, sample=sample, fps=fps
        )
    console().print(f"{run}, {name}, {checkpoint} policy (step {saved.env_steps:,})\n")
    print_table(
        ("episode", "steps", *(f"{each} return" for each in policies)),
        (
            [str(number), f"{steps:,}", *(f"{each:.2f}" for each in returns)]
            for number, (steps, returns) in enumerate(played, 1)
        ),
        numbers_from=0,
    )
    width, height = video.size
    console().print(f"\nWrote {out}: {width} by {height}, {video.frames / video.fps:.1f} s.")
