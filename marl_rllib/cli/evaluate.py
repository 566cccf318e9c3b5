"""`marl evaluate`"""

from collections.abc import Iterator
from typing import Annotated, Any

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
from marl_rllib.cli.terminal import (
    CheckpointOption,
    JsonOption,
    TrialOption,
    console,
    print_json,
    print_table,
)

_CONTEST = {"win_rate": ("wins", ".0%"), "survivors": ("survivors", ".1f")}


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
    as_json: JsonOption = False,
) -> None:
    """Score a trained policy, or your own controller, on fresh episodes."""
    from marl_rllib.runs.folder import Run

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
        from marl_rllib.play.scores import score_match

        result = score_match(match, episodes=episodes, seed=seed, sample=sample)
    scores = [result, result["against"]] if "against" in result else [result]
    cut, played = (sum(each[key] for each in scores) for key in ("episodes_cut", "episodes"))
    warn_of_cuts(cut, played, result["max_episode_steps"])
    if as_json:
        print_json(result)
        return
    if theirs := result.get("against_trial"):
        against = f"{against or player}, {theirs}"
    console().print(
        f"{heading(match)}\n"
        f"{result['episodes']:,} episodes of {result['env']}. "
        f"{modes_in_words(_modes(result, against))} "
        "A team's return is the mean over its agents.\n"
    )
    headers: tuple[str, ...] = ("", "return", "95% interval", "std", "min", "max", "per step")
    first = next(iter(result["teams"].values()))
    headers += tuple(header for key, (header, _) in _CONTEST.items() if key in first)
    print_table(headers, _rows(result, against), numbers_from=1)
    if result["info"]:
        console().print()
        print_table(("info", "mean", *headers[2:6]), _info_rows(result, against), numbers_from=1)
    if cut:
        console().print(f"\n{cut:,} episodes were cut at evaluation.max_episode_steps.")
    if trial is None and match.trial and (count := len(Run(player).trials)) > 1:
        console().print(f"\nThe run has {count} trials. Pick another with --trial.")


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
    interval = "{:.2f} to {:.2f}".format(*stats["interval"]) if stats["interval"] else "-"
    return [f"{stats['mean']:.2f}", interval, *(f"{stats[k]:.2f}" for k in ("std", "min", "max"))]
