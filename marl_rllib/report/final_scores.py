"""Each trial's final score, and cross-play between trials."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from marl_rllib.envs.controllers.names import RANDOM, is_controller, is_random
from marl_rllib.envs.loading.make import make_env
from marl_rllib.errors import InputError, NonFiniteError
from marl_rllib.play.players import OURS, THEIRS
from marl_rllib.policy.fitting import regrouped
from marl_rllib.policy.store import SavedPolicy
from marl_rllib.policy.team import TeamPolicy
from marl_rllib.redaction import scrubbed
from marl_rllib.report.curves import points
from marl_rllib.report.metrics import CUT, RETURN
from marl_rllib.report.records import Record, Terms, is_over
from marl_rllib.report.scorer import Scorer
from marl_rllib.report.tasks import Task

MOST_PLAYERS = 8


@dataclass(frozen=True)
class CrossPlay:
    """Rows play the scored team, and columns its opponents."""

    names: list[str]
    returns: list[list[float]]
    win_rates: list[list[float | None]]  # None where nobody wins
    cut: list[list[float]]  # the share of episodes
    by_seed: bool  # or else by method


def require_playable(task: Task, scorer: Scorer) -> None:
    """Checks --env and --against, before any time goes into scoring."""
    for record in (each for each in task.records if each.policy_folder):
        with suppress(InputError):
            saved = scorer.open(record)
            break
    else:
        return
    if scorer.rules.env:
        with closing(make_env(env := scorer.rules.env_of(record.config), 1)) as instance:
            regrouped(saved.policies, instance.spec, f"--env {env.name}")
    _stand_ins(task, saved, scorer)


def require_own_metric(task: Task, rules: Terms) -> None:
    """The other teams are replaced for the final score, so their metrics would rank nothing."""
    replaced = task.side and (task.learning_opponents or rules.against)
    if not replaced:
        return
    for name, team in task.records[0].config.teams.items():
        if name not in task.side and {name, *team.agents} & set(task.metric.split("/")[1:]):
            raise InputError(
                f"--metric {task.metric}: a report scores the team {task.side[0]}, and gives "
                f"{name}'s place to a common opponent. Use `marl tournament` to rank both sides."
            )


def score_task(task: Task, scorer: Scorer, report: Callable[[Record], None]) -> None:
    """Fills in its trials' episodes, or why they have none."""
    first = task.records[0].stored if all(each.stored for each in task.records) else None
    task.scored_on = (first or scorer.rules).env or ""
    if first and task.learning_opponents:
        task.against = first.against or "random"
    scorer.admit(task.records)
    for record in task.records:
        report(record)
        if record.stored:
            record.problem = f"its file has no {task.metric}" if record.score is None else ""
            continue
        if not record.policy_folder:
            failed = record.state == "failed"
            record.problem = (
                "it failed before it had a policy" if failed else "it has no policy yet"
            )
            continue
        try:
            _score(task, record, scorer)
        except (InputError, NonFiniteError) as error:
            record.problem = scrubbed(str(error))


def _score(task: Task, record: Record, scorer: Scorer) -> None:
    saved = scorer.open(record)
    own, (name, stand_ins) = _lineup(task, saved), _stand_ins(task, saved, scorer)
    if stand_ins.keys() != own.keys():  # with nobody to play against, it is a baseline
        own, task.against = own | stand_ins, name
    record.episodes, record.policy_steps = scorer.play(record, own), saved.env_steps
    record.sampled = next(iter(own.values())).in_mode(scorer.rules.sample).sampled
    if task.metric not in record.episodes:  # such as a loss, which playing does not give
        logged = points(record, task.logged(task.metric))[2].tolist()
        record.episodes[task.metric] = logged[-1:]
        record.problem = "" if logged else f"it has no {task.metric}"
        if logged:
            record.from_logs += [task.metric]


def score_baselines(task: Task, scorer: Scorer, labels: Mapping[str, str]) -> None:
    """Each player takes the scored team's place, in its first trial's episodes."""
    record = next((it for it in task.records if it.score is not None and not it.stored), None)
    if record is None:
        return
    saved = scorer.open(record)
    own, (against, stand_ins) = _lineup(task, saved), _stand_ins(task, saved, scorer)
    names = list(labels)
    if stand_ins.keys() == own.keys():
        names = [scorer.rules.against or against, *names]
    if any(map(is_controller, names)) and not any(map(is_random, names)):
        names = [*names, RANDOM]  # which shows how much a lead over the controller is
    seats = {name: own[name].spec for name in task.side or own}
    for name in names:
        played = scorer.play(record, own | stand_ins | scorer.players(name, seats, OURS))
        if values := played.get(task.metric):
            marks = " (cut)" * any(played[CUT]) + " (over the limit)" * is_over(played, task.limits)
            label = labels.get(name) or name.partition("?")[0]
            task.baseline_episodes[label + marks] = played
            task.baselines[label + marks] = statistics.fmean(values)


def _lineup(task: Task, saved: SavedPolicy) -> dict[str, TeamPolicy]:
    """The scored team first."""
    return {name: saved.policies[name] for name in (*task.side, *saved.policies)}


def _stand_ins(task: Task, saved: SavedPolicy, scorer: Scorer) -> tuple[str, dict[str, TeamPolicy]]:
    """The same for every trial. A return against one's own opponents compares with no other."""
    if not (against := scorer.rules.against or ("random" if task.learning_opponents else "")):
        return "", {}
    others = [name for name in saved.policies if name not in task.side] or saved.policies
    specs = {name: saved.policies[name].spec for name in others}
    return against.partition("?")[0], scorer.players(against, specs, THEIRS)


def cross_play(task: Task, scorer: Scorer) -> CrossPlay | None:
    """Between the best methods or, if there is only one, between its seeds."""
    methods = [each for each in task.ranked if not each.records[0].stored]
    if not task.learning_opponents or not methods:
        return None
    players = {method.name: method.scored for method in methods}
    if by_seed := len(methods) == 1:
        players = {f"seed {record.seed}": [record] for record in methods[0].scored}
    names = list(players)[:MOST_PLAYERS]
    cells = [[_match(task, players[a], players[b], scorer) for b in names] for a in names]
    returns = [[mean for mean, _, _ in row] for row in cells]
    win_rates = [[wins for _, wins, _ in row] for row in cells]
    cut = [[share for _, _, share in row] for row in cells]
    return CrossPlay(names, returns, win_rates, cut, by_seed)


def _match(
    task: Task, ours: Sequence[Record], theirs: Sequence[Record], scorer: Scorer
) -> tuple[float, float | None, float]:
    """Each seed meets the other side's next, and so not the opponent that it trained with."""
    pairs, results = max(len(ours), len(theirs)), []
    for index in range(pairs):
        record, opponent = ours[index % len(ours)], scorer.open(theirs[(index + 1) % len(theirs)])
        opponents = {name: opponent.policies[name] for name in task.learning_opponents}
        policies = _lineup(task, scorer.open(record)) | opponents
        results.append(scorer.play(record, policies, math.ceil(scorer.rules.episodes / pairs)))
    wins = [value for result in results for value in result.get(f"win_rate/{task.side[0]}", ())]
    return (
        statistics.fmean(value for result in results for value in result[RETURN]),
        statistics.fmean(wins) if wins else None,
        statistics.fmean(value for result in results for value in result[CUT]),
    )
