"""Training an exploiter against a player, which bounds from below what a best response gains."""

import math
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from marl_rllib.envs.controllers.names import RANDOM
from marl_rllib.errors import InputError
from marl_rllib.experiment.schema import Experiment
from marl_rllib.planning.team_settings import TeamSettings
from marl_rllib.play.players import Match
from marl_rllib.play.scores import score_match
from marl_rllib.policy.weightless import Weightless
from marl_rllib.runs.players import open_player


def require_sides(match: Match) -> None:
    if match.opponent:
        raise InputError("--best-response trains the opponent, so it takes no --against.")
    if len(match.field.teams) < 2:
        raise InputError("--best-response: there is one team, so there is no other side to play.")
    if match.experiment.env.scenarios:
        raise InputError("--best-response: pick one scenario, with --set env.scenarios=[].")


def best_responses(
    match: Match, own: dict[str, Any], steps: int, folder: Path, **play: Any
) -> dict[str, Any]:
    """Each team but `match.team` is given to an exploiter in turn. `own` is the player's score."""
    teams: dict[str, Any] = {}
    for name in (each for each in match.field.teams if each != match.team):
        run = folder / f"exploiter-{len(teams)}"
        _train(_exploiting(match, name, steps, play), run)
        exploiter = open_player(str(run), "--best-response", checkpoint="last")
        against = replace(match, player=exploiter, team=name, trial=None)
        scores = score_match(against, **play | {"sample": None})
        before, after = (each["teams"][name]["return"] for each in (own, scores))
        teams[name] = {"return": after, "gain": _difference(after, before)}
    return {
        "steps": steps,
        "gain": fmean(it["gain"]["mean"] for it in teams.values()),
        "teams": teams,
    }


def _exploiting(match: Match, team: str, steps: int, play: dict[str, Any]) -> Experiment:
    """The others are frozen just as they were scored."""
    teams = {
        name: {"agents": list(spec.agents), **seat} for name, spec, seat in _seats(match, play)
    }
    teams[team] = {"agents": teams[team]["agents"]}
    env = match.experiment.env.model_dump(exclude_defaults=True, exclude={"shaping"})
    return Experiment.parse({"env": env, "teams": teams, "steps": steps, "seed": play["seed"]})


def _seats(match: Match, play: dict[str, Any]) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    player = match.player
    for name, spec in match.field.teams.items():
        source: Any = player.controller or RANDOM
        own = player.saved and player.saved.policies[name]
        given = match.experiment.teams.get(name, TeamSettings()).frozen
        if isinstance(own, Weightless):
            source = given.model_dump() if given and match.trial else RANDOM
        elif own:
            source = {"run": str(player.folder and player.folder.resolve()), "team": name}
            source |= {"checkpoint": match.checkpoint, "sample": play["sample"]}
        yield name, spec, {"frozen": source}


def _train(experiment: Experiment, run: Path) -> None:
    """Only its progress is shown, since the run is not kept."""
    (file := run.with_suffix(".yaml")).write_text(experiment.to_yaml(in_full=False))
    command = [sys.executable, "-m", "marl_rllib", "train", str(file), "--out", str(run)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            if line.rstrip().endswith(" left"):
                print(f"Exploiter: {line}", end="", file=sys.stderr)
    if process.returncode:
        raise InputError("--best-response: the exploiter did not train to its end.")


def _difference(after: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    """Of two means, with their intervals' half-widths added in squares."""
    mean = after["mean"] - before["mean"]
    if not (after["interval"] and before["interval"]):
        return {"mean": mean, "interval": None}
    half = math.hypot(*(each["interval"][1] - each["mean"] for each in (after, before)))
    return {"mean": mean, "interval": [mean - half, mean + half]}
