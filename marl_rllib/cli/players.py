"""What `marl evaluate`, `render` and `report` share: the options that say who plays, and where."""

import sys
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

from marl_rllib.errors import InputError

if TYPE_CHECKING:
    from marl_rllib.experiment.schema import Experiment
    from marl_rllib.runs.folder import Run

EpisodesOption = Annotated[int, typer.Option(min=1, max=1_000_000, help="Episodes to play.")]
OtherEnvOption = Annotated[
    str | None, typer.Option(help="Another environment, built with the run's arguments.")
]
EnvChangesOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the environment: env.kwargs.N=3."),
]
TeamOption = Annotated[
    str | None, typer.Option(help="The team that this run plays.", show_default="the first")
]
AgainstTrialOption = Annotated[
    str | None,
    typer.Option(
        help="The other side's trial, in --against or else in this run.",
        show_default="the one of the same name",
    ),
]
SampleOption = Annotated[
    bool | None,
    typer.Option(
        "--sample/--greedy",
        help="Draw actions as in training, or take the best.",
        show_default="as each policy was evaluated in training",
    ),
]
EpisodeSeedOption = Annotated[int, typer.Option(min=0, help="Seeds the episodes.")]


def against_option(help: str) -> Any:
    return typer.Option(metavar="RUN|random", help=help)


def open_trial(
    run: str, trial: str | None, env: str | None, changes: list[str] | None
) -> tuple["Run", str, "Experiment"]:
    """The run, the trial's name, and its experiment with the environment as asked for."""
    from marl_rllib.experiment.reader import as_scored, parse_change
    from marl_rllib.experiment.stages import read_trial
    from marl_rllib.runs.folder import Run

    opened = Run(run)
    name = opened.trial(trial).name
    given = [*([("env", env)] if env else []), *map(parse_change, changes or [])]
    for key, _ in given:
        if key.split(".")[0] != "env" and key != "evaluation.max_episode_steps":
            raise InputError(
                f"--set {key}: only env keys and evaluation.max_episode_steps apply here."
            )
    return opened, name, as_scored(read_trial(opened, opened.trial(name)), given)


def modes_in_words(modes: Mapping[str, str]) -> str:
    """How some teams or players chose their actions, given each one's mode."""
    chosen = {name: mode for name, mode in modes.items() if mode != "random"}
    if len(kinds := set(chosen.values())) < 2:
        return f"Actions are {next(iter(kinds), 'random')}."
    drawing = [name for name, mode in chosen.items() if mode != "greedy"]
    return f"Actions are sampled for {', '.join(drawing)}, and greedy for the rest."


def warn_of_cuts(cut: int, episodes: int, limit: int) -> None:
    if cut:
        warnings.warn(
            f"{cut:,} of {episodes:,} episodes were cut at {limit:,} steps, so the scores lack "
            "whatever came later. Raise the limit with --set evaluation.max_episode_steps=N.",
            stacklevel=1,
        )


def playing() -> AbstractContextManager[Any]:
    """Keeps what an environment prints out of the command's own output."""
    import torch

    torch.set_num_threads(1)  # as in training; on tensors this small, more threads only wait
    return redirect_stdout(sys.stderr)
