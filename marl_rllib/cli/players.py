"""What the commands that play share: the options that say who plays, and where."""

import re
import sys
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

from marl_rllib.errors import InputError

if TYPE_CHECKING:
    from marl_rllib.experiment.schema import Experiment
    from marl_rllib.play.players import Match
    from marl_rllib.runs.folder import Run

PlayerArgument = Annotated[
    str,
    typer.Argument(
        metavar="PLAYER", help="A run, a bundle, random, or your controller as file.py:Name."
    ),
]
EpisodesOption = Annotated[int, typer.Option(min=1, max=1_000_000, help="Episodes to play.")]
OtherEnvOption = Annotated[
    str | None, typer.Option(help="The environment. For a run, another, built with its arguments.")
]
EnvChangesOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the environment: env.kwargs.N=3."),
]
TeamOption = Annotated[
    str | None, typer.Option(help="The team that the player plays.", show_default="the first")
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
    return typer.Option(metavar="PLAYER", help=help)


def _changes(env: str | None, changes: list[str] | None) -> list[tuple[str, Any]]:
    from marl_rllib.experiment.reader import parse_change

    given = [*([("env", env)] if env else []), *map(parse_change, changes or [])]
    for key, _ in given:
        if (
            key.split(".")[0] not in ("env", "constraints")
            and key != "evaluation.max_episode_steps"
        ):
            raise InputError(
                f"--set {key}: only env keys, constraints and evaluation.max_episode_steps "
                "apply here."
            )
    return given


def open_trial(
    run: str, trial: str | None, env: str | None, changes: list[str] | None
) -> tuple["Run", str, "Experiment"]:
    """The run, the trial's name, and its experiment with the environment as asked for."""
    from marl_rllib.experiment.reader import as_scored
    from marl_rllib.experiment.stages import read_trial
    from marl_rllib.runs.folder import Run

    opened = Run(run)
    name, given = opened.trial(trial).name, _changes(env, changes)
    return opened, name, as_scored(read_trial(opened, opened.trial(name)), given)


def named(players: list[str]) -> dict[str, str]:
    """Each player once, with the name that `NAME=PLAYER` gives it, or else an empty one."""
    from marl_rllib.storage import locate

    names: dict[str, str] = {}
    for given in players:
        match = re.fullmatch(r"([^=/:]+)=(.+)", given)
        name, player = match.groups() if match and not locate(given).exists() else ("", given)
        if names.setdefault(player, name := " ".join(name.split())) != name:
            raise InputError(f"{player} is given twice, under different names.")
    return names


def is_run(player: str) -> bool:
    """Or is meant to be one, since it is no other kind of player."""
    from marl_rllib.envs.controllers.names import is_controller, is_random
    from marl_rllib.runs.layout import MANIFEST
    from marl_rllib.storage import locate

    if is_random(player) or is_controller(player):
        return False
    place = locate(player)
    is_policy = any((place / name).exists() for name in ("bundle.json", "policy.json"))
    return (place / MANIFEST).exists() or not is_policy


def without_a_run(player: str, env: str | None, changes: list[str] | None) -> "Experiment":
    from marl_rllib.experiment.reader import read_experiment

    if not env:
        raise InputError(f"{player} is no run, so name its environment with --env.")
    return read_experiment(None, _changes(env, changes))


def open_match(
    player: str,
    *,
    trial: str | None,
    checkpoint: str,
    env: str | None,
    changes: list[str] | None,
    team: str | None,
    against: str | None,
    against_trial: str | None,
) -> "Match":
    """The environment is the player's if that is a run, or else the opponent's, or else --env."""
    own = None
    if is_run(player):
        run, trial, experiment = open_trial(player, trial, env, changes)
        own, against = run.trial(trial), against or (against_trial and player)
    elif trial is not None or (against_trial and not against):
        raise InputError(f"{player} is no run, and has no trials.")
    elif against and is_run(against):
        experiment = open_trial(against, against_trial, env, changes)[2]
    else:
        experiment = without_a_run(player, env, changes)
    with playing():
        from marl_rllib.play.players import Match, Venue, open_opponent
        from marl_rllib.runs.players import open_player

        first = open_player(player, "PLAYER", trial, checkpoint)
        if not own and first.saved and first.saved.wrappers and not experiment.env.wrappers:
            raise InputError(f"{player} was trained behind wrappers. Give them in env.wrappers.")
        opponent = open_opponent(against, trial, checkpoint, against_trial) if against else None
        field = Venue.of(experiment, first, opponent)
    theirs = opponent and opponent.folder and str(opponent.folder.resolve())
    if own and against_trial is None and theirs == str(own.policy_folder.resolve()):
        text = f"{trial} plays against itself. Name another trial with --against-trial."
        warnings.warn(text, stacklevel=1)
    return Match(field, first, team, opponent, own, checkpoint if first.saved else None)


def heading(match: "Match") -> str:
    """Which player it is."""
    if not match.player.saved:
        return match.player.name
    which = f"{match.trial.name}, {match.checkpoint} policy" if match.trial else "its policy"
    return f"{match.player.name}, {which} (step {match.env_steps:,})"


def modes_in_words(modes: Mapping[str, str]) -> str:
    """How some teams or players chose their actions, given each one's mode."""
    chosen = {
        name: mode for name, mode in modes.items() if mode not in ("random", "controller", "pool")
    }
    if len(kinds := set(chosen.values())) < 2:
        untrained = "the controller's" if "controller" in modes.values() else "random"
        return f"Actions are {next(iter(kinds), untrained)}."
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
