"""`marl evaluate`"""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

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
    open_match,
    playing,
    warn_of_cuts,
)
from marl_rllib.cli.scores import print_scores
from marl_rllib.cli.terminal import (
    CheckpointOption,
    JsonOption,
    TrialOption,
    console,
    print_json,
)
from marl_rllib.errors import InputError


def evaluate(
    player: PlayerArgument,
    episodes: EpisodesOption = 100,
    env: OtherEnvOption = None,
    changes: EnvChangesOption = None,
    against: Annotated[
        str | None, against_option("Plays the other teams; with one team, is scored beside it.")
    ] = None,
    against_trial: AgainstTrialOption = None,
    team: TeamOption = None,
    sample: SampleOption = None,
    trial: TrialOption = None,
    checkpoint: CheckpointOption = "best",
    seed: EpisodeSeedOption = 0,
    best_response: Annotated[
        str | None,
        typer.Option(
            metavar="STEPS", help="Train an exploiter for each side, and report its gain."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score a trained policy, or your own controller, on fresh episodes."""
    from marl_rllib.runs.folder import Run

    steps = None if best_response is None else _count(best_response)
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
    with playing():
        from marl_rllib.play.best_response import best_responses, require_sides
        from marl_rllib.play.scores import score_match

        play: dict[str, Any] = {"episodes": episodes, "seed": seed, "sample": sample}
        if steps:
            require_sides(match)
        result = score_match(match, **play)
        if steps:
            with TemporaryDirectory() as folder:
                result["best_response"] = best_responses(match, result, steps, Path(folder), **play)
    parts = result.get("scenarios", [result])
    scores = [*parts, *(each["against"] for each in parts if "against" in each)]
    cut, played = (sum(each[key] for each in scores) for key in ("episodes_cut", "episodes"))
    warn_of_cuts(cut, played, result["max_episode_steps"])
    if as_json:
        print_json(result)
        return
    if theirs := result.get("against_trial"):
        against = f"{against or player}, {theirs}"
    console().print(heading(match))
    print_scores(result, against)
    if cut:
        console().print(f"\n{cut:,} episodes were cut at evaluation.max_episode_steps.")
    if trial is None and match.trial and (count := len(Run(player).trials)) > 1:
        console().print(f"\nThe run has {count} trials. Pick another with --trial.")


def _count(text: str) -> int:
    from marl_rllib.settings import read_count

    with suppress(ValueError):
        if (steps := int(read_count(text))) > 0:
            return steps
    raise InputError(f"--best-response: should be a number of steps, such as 200k (got {text!r})")
