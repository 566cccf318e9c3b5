"""The metric that a report ranks by, under the names that users and the metrics files give it."""

from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import Any

RETURN, WINS = "return", "info/won"
EVALUATION = "evaluation/"
CUT = "cut"  # 1 for an episode that was stopped before its end, and else 0
CUT_FRACTION = "cut_fraction"
COUNTERS = ("env_steps", "seconds", "stage", CUT_FRACTION)


def canonical(name: str) -> str:
    """As `tune.metric` spells it, or shorter."""
    name = name.strip().removeprefix(EVALUATION)
    return RETURN if name == "return/mean" else name


def logged(metric: str, side: Sequence[str]) -> str:
    """Its name in the metrics files, for training. `side` starts with the scored team."""
    if metric != RETURN:
        return metric
    return f"return/teams/{side[0]}/mean" if side else "return/mean"


@cache
def is_reported(name: str, chosen: str | None) -> bool:
    """Whether a report reads this column of the metrics files."""
    metric = canonical(name)
    of_team = metric.startswith("return/teams/") and metric.endswith("/mean")
    return of_team or metric.startswith(("info/", "cost/")) or metric in (RETURN, chosen, *COUNTERS)


def in_words(metric: str) -> str:
    return {RETURN: "return per agent", WINS: "win rate"}.get(metric, metric)


def in_scenario(index: int, metric: str) -> str:
    return f"scenario/{index}/{metric}"


def pooled(scenarios: Sequence[dict[str, list[float]]]) -> dict[str, list[float]]:
    """All their episodes, and beside those each scenario's means."""
    found: dict[str, list[float]] = {}
    for index, each in enumerate(scenarios):
        for name, values in each.items():
            found.setdefault(name, []).extend(values)
            found[in_scenario(index, name)] = [fmean(values)]
    return found


def of_scores(scores: dict[str, Any]) -> dict[str, list[float]]:
    """From `play.scores.score`: a value for each episode or, for the rest, just their mean."""
    means = {"episode_steps": scores["episode_steps"]}
    for kind in ("teams", "agents"):
        for name, each in scores[kind].items():
            means[f"return/{kind}/{name}/mean"] = each["return"]["mean"]
            means |= {f"{key}/{name}": each[key] for key in each.keys() & {"win_rate", "survivors"}}
    return {name: [value] for name, value in means.items()} | dict(scores["by_episode"])
