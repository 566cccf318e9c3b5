"""Scores a player on fresh episodes."""

import math
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

from scipy import special
from torch import Tensor

from marl_rllib.envs.loading.make import is_batched, make_env
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.experiment.schema import Experiment
from marl_rllib.games.episodes import play_episodes
from marl_rllib.planning.rollout import most_copies
from marl_rllib.planning.settings import Resources
from marl_rllib.planning.sharing import with_default_processes
from marl_rllib.play.players import Match
from marl_rllib.policy.team import TeamPolicy, in_mode
from marl_rllib.runs.trial import Trial
from marl_rllib.seeds import derive
from marl_rllib.training.metrics import (
    agents_to_list,
    contest,
    reported_info,
    summary,
    team_returns,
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
    """What `marl evaluate --json` prints. `play` holds the keyword arguments of score().

    With several teams, the opponent plays all but one. With one, it is scored side by side.
    """
    experiment, env, opponent = match.experiment, match.experiment.env, match.opponent
    play["max_steps"] = episode_limit(experiment, filter(None, [match.trial]))
    play["has_winner"] = env.win_by != "nobody"
    result = {
        "trial": match.trial and match.trial.name,
        "checkpoint": match.checkpoint,
        "env_steps": match.env_steps,
        "env": env.name,
    }
    if opponent and opponent.folder and opponent.folder.parent.parent.name == "trials":
        result["against_trial"] = opponent.folder.parent.name
    opened = scoring_env(env, experiment.resources, match.field.spec, play["episodes"])
    with closing(opened) as instance:
        policies, opponents = match.line_up(instance.spec)
        if len(policies) == 1 and opponents:
            beside = score(instance, opponents, **play)
            return result | score(instance, policies, **play) | {"against": beside}
        scores = score(instance, policies | opponents, **play)
    for name in opponents:
        scores["teams"][name]["played_by"] = opponent and opponent.name
    return result | scores


def scoring_env(
    env: EnvSettings, resources: Resources, trained: EnvSpec, episodes: int
) -> BatchedEnv:
    """If the run's copies had processes, these have one each, and are no more than the run's."""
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
) -> dict[str, Any]:
    """Returns per team and per agent. A team's is the mean over its agents.

    Each policy plays in its own mode, unless `sample` gives one for all.
    `in_full` adds `by_episode`: the first team's `return`, each `info/` metric, and `cut`, which is
    1 where `max_steps` stopped an episode.
    """
    policies = in_mode(policies, sample)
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
    each = {"by_episode": {k: v.double().tolist() for k, v in series.items()}} if in_full else {}
    return each | {
        "episodes": len(played),
        "episode_steps": steps,
        "episodes_cut": int(played.cut.sum()),
        "max_episode_steps": max_steps,
        "return": next(iter(teams.values()))["return"],
        "teams": teams,
        "info": {name: with_interval(values) for name, values in info.items()},
        "agents": {agent: entry(played.returns[:, spec.index[agent]]) for agent in listed},
    }
