"""`marl check`"""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from marl_rllib.cli.check_data import describe_data, is_dataset, print_data
from marl_rllib.cli.players import EnvChangesOption, playing
from marl_rllib.cli.terminal import JsonOption, console, print_json, print_table
from marl_rllib.errors import InputError, first_few
from marl_rllib.messages import warn
from marl_rllib.redaction import scrubbed

if TYPE_CHECKING:
    from marl_rllib.experiment.schema import Experiment


def check(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="ENV|DATA", help="An environment, a dataset, or an experiment file."
        ),
    ],
    env: Annotated[
        str | None, typer.Option(help="The environment whose spaces a dataset should fit.")
    ] = None,
    changes: EnvChangesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Play an environment at random, or read a dataset, and say how it is understood."""
    from marl_rllib.experiment.reader import parse_change, read_experiment

    file = Path(subject) if subject.lower().endswith((".yaml", ".yml")) else None
    key = "data" if not file and is_dataset(subject) else "env"
    if env and not (file or key == "data"):
        raise InputError(f"--env is for checking a dataset, and {subject} is none.")
    flags = ({} if file else {key: subject}) | ({"env": env} if env else {})
    experiment = read_experiment(file, [*flags.items(), *map(parse_change, changes or [])])
    with playing(), experiment.origins.in_errors():
        data = describe_data(experiment) if experiment.data else {}
        found = data if key == "data" or not experiment.has_env else _of_env(experiment, data)
    words = [word for name, value in flags.items() for word in (f"--{name}", value)]
    words += [word for change in changes or [] for word in ("--set", change)]
    found["command"] = shlex.join(["marl", "train", *([subject] if file else []), *words])
    if as_json:
        print_json(found)
        return
    if found is not data:
        print_table((found["env"], found["interface"]), _rows(found))
    if data:
        print_data(data)
    console().print(f"\nStart with:\n  {found['command']}")


def _of_env(experiment: "Experiment", data: dict[str, Any]) -> dict[str, Any]:
    from marl_rllib.experiment import env_report

    found = env_report.check(experiment.env, experiment.teams)
    found["warnings"] = list(map(scrubbed, found["warnings"]))
    for warning in found["warnings"]:
        warn(warning)
    return found | ({"data": data} if data else {})


def _rows(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    words = {"turn_based": "taking turns", "agents_die": "some leave early"}
    traits = [text for key, text in words.items() if found[key]]
    yield "agents", "; ".join([f"{len(found['agents']):,}", *traits])
    for pool, count in found["max_agents"].items():
        whose = "" if pool == "*" else f" with the prefix {pool}"
        yield "named at run time", f"up to {count:,} at once{whose} (see env.max_agents)"
    for name, team in found["teams"].items():
        yield f"team {name}" if name != "team" else "one team", first_few(team["agents"], 6)
        for group in team["spaces"]:
            whose = f"{first_few(group['agents'], 6)}: " if len(team["spaces"]) > 1 else ""
            yield "  observation", whose + group["observation"]
            yield "  action", whose + group["action"]
        if stats := team["random_return"]:
            yield "  random return", f"{stats['mean']:.4g} per agent (std {stats['std']:.3g})"
        if team["algorithms"] != found["algorithms"]:
            yield "  algorithms", " ".join(team["algorithms"])
    if len(found["teams"]) > 1:
        yield "opponents", "yes" if found["has_winner"] else "no sign of it (see env.win_by)"
    yield "action masks", "yes" if found["masks"] else "none met"
    source = (
        f"the joined observations, since {found['no_state']}" if found["no_state"] else "its own"
    )
    yield "state", f"{found['state_size']:,} values: {source}"
    yield "episode length", _lengths(found)
    if found["info_numbers"]:
        yield "numbers in infos", f"{', '.join(found['info_numbers'])} (see env.metrics)"
    if found["processes"]:
        yield "instances", "one per process, so each copy gets a process of its own"
    yield "speed", f"{found['steps_per_second']:,.0f} steps per second in one copy"
    yield "algorithms that fit", " ".join(found["algorithms"])


def _lengths(found: dict[str, Any]) -> str:
    if not (steps := found["episode_steps"]):
        return f"no episode ended in {found['steps']:,} steps"
    spread = f" ({steps['min']:,.0f} to {steps['max']:,.0f})" if steps["min"] < steps["max"] else ""
    limit = ", with a time limit" if found["time_limit"] else ""
    return f"{round(steps['mean'], 1):,g} steps{spread} over {found['episodes']:,} episodes{limit}"
