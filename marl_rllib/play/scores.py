"""Scores a player on fresh episodes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from statistics import fmean
from typing import Any

import torch
from scipy import special
from torch import Tensor

from marl_rllib.envs.faults import warn_once
from marl_rllib.envs.loading.make import is_batched, make_env
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.experiment.schema import Experiment
from marl_rllib.games.episodes import play_episodes
from marl_rllib.planning.probe import numbers_given
from marl_rllib.planning.rollout import most_copies
from marl_rllib.planning.settings import Resources
from marl_rllib.planning.sharing import with_default_processes
from marl_rllib.planning.team_settings import TeamSettings
from marl_rllib.play.exploitability import exact_gains
from marl_rllib.play.players import Match
from marl_rllib.policy.team import TeamPolicy, in_mode
from marl_rllib.redaction import without_secrets
from marl_rllib.runs.trial import Trial
from marl_rllib.seeds import derive
from marl_rllib.training.metrics import (
    agents_to_list,
    contest,
    reported_info,
    summary,
    team_returns,
    worst_costs,
)

MOST_EPISODE_STEPS = 10_000
PYTHON_COPIES = 8


def episode_limit(experiment: Experiment, trials: Iterable[Trial] = ()) -> int:
    """The step at which a scored episode is cut, if it has not ended.

    By default, it leaves room for the episodes that the `trials` played whole in training.
    """
    if experiment.evaluation.max_episode_steps:
        return experiment.evaluation.max_episode_steps
    rows = (row for trial in trials for row in trial.metrics())
    whole = (row for row in rows if not row.get("evaluation/cut_fraction"))
    longest = max((row.get("evaluation/episode_steps", 0) for row in whole), default=0)
    return max(MOST_EPISODE_STEPS, math.ceil(2 * longest))


def with_interval(values: Tensor) -> dict[str, Any]:
    """A summary with the 95% Student-t interval of the mean; one episode has none."""
    stats, count = summary(values), len(values)
    if count < 2:
        return {**stats, "interval": None}
    half = float(special.stdtrit(count - 1, 0.975)) * stats["std"] / math.sqrt(count)
    return {**stats, "interval": [stats["mean"] - half, stats["mean"] + half]}


def score_match(match: Match, **play: Any) -> dict[str, Any]:
    """What `marl evaluate --json` prints. `play` holds the keyword arguments of score()."""
    experiment, env, opponent = match.experiment, match.experiment.env, match.opponent
    play["max_steps"] = episode_limit(experiment, filter(None, [match.trial]))
    play |= {"has_winner": env.win_by != "nobody", "limits": experiment.constraints}
    result = {
        "trial": match.trial and match.trial.name,
        "checkpoint": match.checkpoint,
        "env_steps": match.env_steps,
        "env": env.name,
    }
    if opponent and opponent.folder and opponent.folder.parent.parent.name == "trials":
        result["against_trial"] = opponent.folder.parent.name
    if not env.scenarios:
        return result | _score_in(env, match, play)
    scenarios = []
    for kwargs, (each, seed) in zip(env.scenarios, with_seeds(env, play["seed"]), strict=True):
        scores = _score_in(each, match, play | {"seed": seed, "in_full": True})
        scores.get("against", {}).pop("by_episode", None)
        scenarios.append({"kwargs": without_secrets(kwargs), **scores})
    series = [each.pop("by_episode") for each in scenarios]

    def pooled(name: str) -> Tensor:
        return torch.tensor([it for each in series for it in each[name]], dtype=torch.float64)

    limits = experiment.constraints
    return result | {
        "episodes": len(pooled("return")),
        "episodes_cut": int(pooled("cut").sum()),
        "max_episode_steps": play["max_steps"],
        "return": with_interval(pooled("return")),
        **_verdict({name: pooled(f"cost/{name}") for name in limits}, limits),
        "scenarios": scenarios,
    }


def with_seeds(env: EnvSettings, seed: int) -> list[tuple[EnvSettings, int]]:
    """Each scenario has its own, so that the episodes of all are independent."""
    return [
        (each, derive(seed, "scenario", index) if env.scenarios else seed)
        for index, each in enumerate(env.each_scenario())
    ]


def limited(experiment: Experiment, teams: Iterable[str]) -> list[str]:
    """Those of a player's `teams` that keep to the limits: the first, and any that learnt."""
    first, *others = teams
    return [first, *(it for it in others if experiment.teams.get(it, TeamSettings()).learns)]


def _verdict(costs: Mapping[str, Tensor], limits: Mapping[str, float]) -> dict[str, Any]:
    stats = {name: with_interval(it) | {"limit": limits[name]} for name, it in costs.items()}
    within = all(each["mean"] <= each["limit"] for each in stats.values())
    return {"costs": stats, "within_limits": within} if limits else {}


def _score_in(env: EnvSettings, match: Match, play: Mapping[str, Any]) -> dict[str, Any]:
    """With several teams, the opponent plays all but one. With one, it is scored side by side."""
    opened = scoring_env(env, match.experiment.resources, match.field.spec, play["episodes"])
    with closing(opened) as instance:
        policies, opponents = match.line_up(instance.spec)
        if len(policies) == 1 and opponents:
            beside = score(instance, opponents, **play)
            return score(instance, policies, **play) | {"against": beside}
        own = limited(match.experiment, (name for name in policies if name not in opponents))
        scores = score(instance, policies | opponents, **play, limited=own)
    for name in opponents:
        scores["teams"][name]["played_by"] = match.opponent and match.opponent.name
    if not opponents and (gains := exact_gains(env, in_mode(policies, play.get("sample")))):
        scores["exploitability"] = {"mean": fmean(gains.values()), "agents": gains}
    return scores


def scoring_env(
    env: EnvSettings, resources: Resources, trained: EnvSpec, episodes: int
) -> BatchedEnv:
    """If the run's copies had processes, these have one each, and are no more than the run's."""
    if env.scenarios and is_batched(env):
        return make_env(env, max(min(most_copies(trained), episodes), len(env.scenarios)))
    copies = min(most_copies(trained), episodes, episodes if is_batched(env) else PYTHON_COPIES)
    apart = resources.processes and not is_batched(env)
    processes = min(copies, resources.envs or copies) if apart else 0
    copies = processes or copies
    env = with_default_processes(env) if copies > 1 and not processes else env
    instance = make_env(env, copies, processes=processes)
    # It may be larger than the one in training, or turn out to be batched.
    most = copies if instance.in_python else min(most_copies(trained), episodes)
    if (wanted := min(most, most_copies(instance.spec))) == copies:
        return instance
    instance.close()
    return make_env(env, wanted, processes=processes)


def score(
    instance: BatchedEnv,
    policies: Mapping[str, TeamPolicy],
    *,
    episodes: int,
    seed: int,
    max_steps: int,
    sample: bool | None = None,
    in_full: bool = False,
    has_winner: bool = True,
    limits: Mapping[str, float] = {},
    limited: Sequence[str] = (),
) -> dict[str, Any]:
    """Returns per team and per agent. A team's is the mean over its agents.

    Each policy plays in its own mode, unless `sample` gives one for all. A cost is that of the
    `limited` team which has the most, or else the first team's.
    `in_full` adds `by_episode`: the first team's `return` and each `cost/`, each `info/` metric,
    and `cut`, which is 1 where `max_steps` stopped an episode.
    """
    policies, instance.summed_infos = in_mode(policies, sample), tuple(limits)
    played = play_episodes(
        instance,
        policies,
        episodes,
        seed=derive(seed, "scoring"),  # never the episodes that chose the best policy
        max_steps=max_steps,
    )
    spec = instance.spec
    steps = float(played.lengths.double().mean())

    def entry(returns: Tensor) -> dict[str, Any]:
        stats = with_interval(returns)
        return {"return": stats, "return_per_step": stats["mean"] / steps}

    teams = {
        name: entry(team_returns(played, spec, policy.spec))
        | {"agents": policy.spec.agents, "mode": policy.mode}
        for name, policy in policies.items()
    }
    sides = {name: policy.spec for name, policy in policies.items()}
    for key, by_team in contest(played, spec, sides, instance.won_by_survival, has_winner).items():
        for name, value in by_team.items():
            teams[name][key] = value
    listed = agents_to_list(spec)
    first = next(iter(sides.values()))
    info = reported_info(played)
    series = {"return": team_returns(played, spec, first), "cut": played.cut}
    series |= {f"info/{name}": values for name, values in info.items()}
    paying = [sides[name] for name in limited] or [first]
    costs = {name: worst_costs(played, name, spec, paying) for name in limits}
    if unpaid := [name for name in limits if not played.sums[name].any()]:
        for name in set(unpaid) - set(numbers_given(instance)):
            warn_once(
                f"{name!r} was 0 throughout, and the first steps' infos lack it. Is that its name?"
            )
    series |= {f"cost/{name}": values for name, values in costs.items()}
    each: dict[str, Any] = (
        {"by_episode": {k: v.double().tolist() for k, v in series.items()}} if in_full else {}
    )
    return each | {
        **_verdict(costs, limits),
        "episodes": len(played),
        "episode_steps": steps,
        "episodes_cut": int(played.cut.sum()),
        "max_episode_steps": max_steps,
        "return": next(iter(teams.values()))["return"],
        "teams": teams,
        "info": {name: with_interval(values) for name, values in info.items()},
        "agents": {agent: entry(played.returns[:, spec.index[agent]]) for agent in listed},
    }
