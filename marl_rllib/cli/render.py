"""`marl render`"""

from typing import Annotated

import typer

from marl_rllib.cli.players import (
    AgainstTrialOption,
    EnvChangesOption,
    EpisodeSeedOption,
    EpisodesOption,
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
from marl_rllib.cli.terminal import CheckpointOption, TrialOption, console, print_table
from marl_rllib.rllib.signals import exit_on_signals


def render(
    player: PlayerArgument,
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
    """Film a player as a GIF or an MP4, with no display."""
    from marl_rllib.play.video import Video

    video = Video(out)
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
    exit_on_signals()  # so that nothing partial is left
    with video, playing():
        from marl_rllib.play.film import film

        filmed = film(video, match, episodes=episodes, seed=seed, sample=sample, fps=fps)
    warn_of_cuts(sum(filmed.cut), episodes, max(filmed.lengths))
    console().print(f"{heading(match)}\n{modes_in_words(filmed.modes)}\n")
    columns = zip(filmed.lengths, filmed.cut, *filmed.returns.values(), strict=True)
    rows = [
        [str(number), f"{steps:,} (cut)" if cut else f"{steps:,}", *(f"{it:.2f}" for it in returns)]
        for number, (steps, cut, *returns) in enumerate(columns, 1)
    ]
    headers = ("episode", "steps", *(f"{team} return" for team in filmed.returns))
    print_table(headers, rows, numbers_from=0)
    width, height = video.size
    console().print(f"\nWrote {out}: {width} by {height}, {video.frames / video.fps:.1f} s.")
