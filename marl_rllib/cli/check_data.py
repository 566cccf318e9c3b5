"""`marl check` of a dataset."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from marl_rllib.cli.terminal import print_table

if TYPE_CHECKING:
    from marl_rllib.experiment.schema import Experiment

MOST_AGENTS, MOST_ACTIONS = 8, 12
_SPACES = {
    "given": "the environment's",
    "stored": "stored with it",
    "inferred": "inferred from its rows; --env gives the true ones",
}


def is_dataset(name: str) -> bool:
    from marl_rllib.storage import is_uri, locate

    if is_uri(name) or name.lower().rstrip("/").endswith(
        (".parquet", ".pq", ".csv", ".tsv", ".vlt")
    ):
        return True
    folder = locate(name)
    return folder.is_dir() and not any(folder.glob("*.py"))  # else it may be a package


def describe_data(experiment: "Experiment") -> dict[str, Any]:
    from marl_rllib.datasets.description import describe
    from marl_rllib.datasets.table import LogTable
    from marl_rllib.planning.findings import Needs
    from marl_rllib.planning.planner import findings_for

    assert experiment.data
    spec, with_state = None, True
    if experiment.has_env:
        found = findings_for(experiment.model_copy(update={"data": None}), Needs(state=True), ())
        spec, with_state = found.spec, not found.played.state_is_joined
    return describe(LogTable(experiment.data), spec, with_state)


def print_data(found: dict[str, Any]) -> None:
    print_table((found["data"], "dataset"), _rows(found))


def _rows(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if found["recorded"]:
        yield "recorded from", "; ".join(found["recorded"])
    lengths, ends, returns = found["episode_steps"], found["ends"], found["return"]
    yield "episodes", f"{found['episodes']:,}, with {found['steps']:,} steps"
    spread = f" ({lengths['min']:,.0f} to {lengths['max']:,.0f})" * (
        lengths["min"] < lengths["max"]
    )
    yield "episode length", f"{round(lengths['mean'], 1):,g} steps{spread}"
    words = ("ended", "cut", "cut with no final observation")
    yield (
        "their ends",
        ", ".join(f"{n:,} {it}" for n, it in zip(ends.values(), words, strict=True) if n),
    )
    yield (
        "return per agent",
        "{mean:.4g} (std {std:.3g}), from {min:.4g} to {max:.4g}".format(**returns),
    )
    yield "  10%, 50% and 90%", "{tenth:.4g}, {median:.4g} and {ninth_tenth:.4g}".format(**returns)
    yield "agents", f"{len(found['agents']):,}" + "; taking turns" * found["turn_based"]
    yield "spaces", _SPACES[found["spaces"]]
    yield "action masks", "yes" if found["masks"] else "none"
    yield "state", "yes" if found["state"] else "none; the joined observations stand in"
    for name, agent in list(found["agents"].items())[:MOST_AGENTS]:
        yield name, f"{agent['steps']:,} steps, and a return of {agent['return']['mean']:.4g}"
        constant = f"; {agent['constant_values']:,} never change" * bool(agent["constant_values"])
        yield "  observation", f"{agent['observed_values']:,} values{constant}"
        yield "  action", f"{agent['action']:.60}"
        yield "  coverage", _coverage(agent)
    if len(found["agents"]) > MOST_AGENTS:
        yield "", "--json lists the other agents."


def _coverage(agent: dict[str, Any]) -> str:
    shares, ranges = agent["action_shares"], agent["action_ranges"]
    parts = [", ".join(f"{low:.3g} to {high:.3g}" for low, high in ranges[:MOST_ACTIONS])]
    if shares:
        parts.append(f"{sum(map(bool, shares)):,} of {len(shares):,} actions are taken")
        if len(shares) <= MOST_ACTIONS:
            parts[-1] += f": {', '.join(f'{share:.0%}' for share in shares)}"
    return "; ".join(filter(None, parts))
