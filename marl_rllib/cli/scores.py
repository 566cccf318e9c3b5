"""The tables that `marl evaluate` prints."""

import json
from collections.abc import Iterator
from typing import Any

from marl_rllib.cli.players import modes_in_words
from marl_rllib.cli.terminal import console, print_table

_CONTEST = {"win_rate": ("wins", ".0%"), "survivors": ("survivors", ".1f")}
_SUMMARY = ("95% interval", "std", "min", "max")


def print_scores(result: dict[str, Any], against: str | None) -> None:
    first, *_ = result.get("scenarios", [result])
    each = " in each scenario" if "scenarios" in result else ""
    console().print(
        f"{first['episodes']:,} episodes{each} of {result['env']}. "
        f"{modes_in_words(_modes(first, against))} A team's return is the mean over its agents."
    )
    if "scenarios" in result:
        _print_scenarios(result, against)
        return
    team = next(iter(result["teams"].values()))
    contest = (header for key, (header, _) in _CONTEST.items() if key in team)
    _table(("", "return", *_SUMMARY, "per step", *contest), _rows(result, against))
    if result["info"]:
        _table(("info", "mean", *_SUMMARY), _info_rows(result, against))
    if "costs" in result:
        _table(("cost", "mean", *_SUMMARY, "limit", ""), _cost_rows(result, against))
    if exact := result.get("exploitability"):
        gains = ", ".join(f"{gain:.3g} as {agent}" for agent, gain in exact["agents"].items())
        console().print(
            f"\nIts exact exploitability is {exact['mean']:.3g}: a best response gains {gains}."
        )
    if trained := result.get("best_response"):
        rows = (
            [name, f"{it['return']['mean']:.2f}", *_estimate(it["gain"])]
            for name, it in trained["teams"].items()
        )
        _table(("exploiter as", "return", "gain", _SUMMARY[0]), rows)
        console().print(
            f"After {trained['steps']:,} steps, an exploiter gains about {trained['gain']:.3g}. "
            "But for the luck of the episodes, that is a lower bound on what a best response gains."
        )


def _table(headers: tuple[str, ...], rows: Any) -> None:
    console().print()
    print_table(headers, rows, numbers_from=1)


def _print_scenarios(result: dict[str, Any], against: str | None) -> None:
    rows = [
        (_arguments(each["kwargs"]), each["return"], _beside(each, against))
        for each in result["scenarios"]
    ]
    rows.append(("all", result["return"], _costs(result)))
    others = list(dict.fromkeys(name for *_, cells in rows for name in cells))
    _table(
        ("scenario", "return", _SUMMARY[0], *others),
        (
            [name, *_estimate(stats), *(cells.get(it, "") for it in others)]
            for name, stats, cells in rows
        ),
    )


def _arguments(kwargs: dict[str, Any]) -> str:
    texts = {k: v if isinstance(v, str) else json.dumps(v, default=str) for k, v in kwargs.items()}
    return ", ".join(f"{key}={text}" for key, text in texts.items()) or "no arguments"


def _beside(scores: dict[str, Any], against: str | None) -> dict[str, str]:
    """A scenario's other figures, by their headers."""
    team = next(iter(scores["teams"].values()))
    cells = (
        {str(against): f"{scores['against']['return']['mean']:.2f}"} if "against" in scores else {}
    )
    cells |= {
        name: format(team[key], form) for key, (name, form) in _CONTEST.items() if key in team
    }
    cells |= {name: f"{stats['mean']:.2f}" for name, stats in scores["info"].items()}
    if exact := scores.get("exploitability"):
        cells["exploitability"] = f"{exact['mean']:.3g}"
    return cells | _costs(scores)


def _costs(scores: dict[str, Any]) -> dict[str, str]:
    return {
        f"{name}, limit {stats['limit']:g}": f"{stats['mean']:.2f} {_verdict(stats)}"
        for name, stats in scores.get("costs", {}).items()
    }


def _verdict(cost: dict[str, Any]) -> str:
    return "within" if cost["mean"] <= cost["limit"] else "over"


def _cost_rows(result: dict[str, Any], against: str | None) -> Iterator[list[str]]:
    for suffix, scores in (("", result), (f" ({against})", result.get("against", {}))):
        for name, stats in scores.get("costs", {}).items():
            yield [name + suffix, *_cells(stats), f"{stats['limit']:g}", _verdict(stats)]


def _modes(result: dict[str, Any], against: str | None) -> dict[str, str]:
    beside = result.get("against", {}).get("teams", {})
    modes = {team: entry["mode"] for team, entry in result["teams"].items()}
    return modes | {str(against): entry["mode"] for entry in beside.values()}


def _rows(result: dict[str, Any], against: str | None) -> Iterator[list[str]]:
    for team, entry in result["teams"].items():
        name = f"{team} ({against})" if "played_by" in entry else team
        contest = [format(entry[key], form) for key, (_, form) in _CONTEST.items() if key in entry]
        yield _row(name, entry) + contest
        for agent in entry["agents"]:
            if agent in result["agents"]:
                yield _row(f"  {agent}", result["agents"][agent])
    for entry in result.get("against", {}).get("teams", {}).values():
        yield _row(str(against), entry)


def _info_rows(result: dict[str, Any], against: str | None) -> Iterator[list[str]]:
    for name, stats in result["info"].items():
        yield [name, *_cells(stats)]
    for name, stats in result.get("against", {}).get("info", {}).items():
        yield [f"{name} ({against})", *_cells(stats)]


def _row(name: str, entry: dict[str, Any]) -> list[str]:
    return [name, *_cells(entry["return"]), f"{entry['return_per_step']:.3f}"]


def _cells(stats: dict[str, Any]) -> list[str]:
    return [*_estimate(stats), *(f"{stats[key]:.2f}" for key in ("std", "min", "max"))]


def _estimate(stats: dict[str, Any]) -> list[str]:
    interval = "{:.2f} to {:.2f}".format(*stats["interval"]) if stats["interval"] else "-"
    return [f"{stats['mean']:.2f}", interval]
