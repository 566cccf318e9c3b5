"""Scores a saved policy on fresh episodes."""

import difflib
import math
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from scipy import special
from torch import Tensor

from marl_rllib.envs.make import is_batched, make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.errors import unknown
from marl_rllib.experiment.schema import Experiment
from marl_rllib.policy.store import SavedPolicy
from marl_rllib.policy.team import RandomPolicy, TeamPolicy
from marl_rllib.runs.folder import Run, Trial
from marl_rllib.runs.policies import open_saved
from marl_rllib.seeds import derive
from marl_rllib.storage import locate
from marl_rllib.training.evaluation import play_episodes
from marl_rllib.training.metrics import (
    MOST_AGENTS_LISTED,
    contest,
    reported_info,
    summary,
    team_returns,
)
from marl_rllib.training.planner import most_copies

MOST_EPISODE_STEPS = 10_000


def with_interval(values: Tensor) -> dict[str, Any]:
    """A summary with the 95% Student-t interval of the mean; one episode has none."""
    stats, count = summary(values), len(values)
    if count < 2:
        return {**stats, "interval": None}
    half = float(special.stdtrit(count - 1, 0.975)) * stats["std"] / math.sqrt(count)
    return {**stats, "interval": [stats["mean"] - half, stats["mean"] + half]}


def score_run(
    run: Run,
    experiment: Experiment,
    trial: str,
    checkpoint: str,
    against: str | None,
    team: str | None,
    **play: Any,
) -> dict[str, Any]:
    """What `marl evaluate --json` prints. `play` holds the keyword arguments of score().

    With several teams, `against` plays all but `team`. With one, it is scored side by side.
    """
    env, saved = experiment.env, open_saved(run.path, trial, checkpoint)
    play["max_steps"] = experiment.evaluation.max_episode_steps or MOST_EPISODE_STEPS
    policies, opponents = line_up(saved, trial, checkpoint, against, team)
    result = {
        "trial": trial,
        "checkpoint": checkpoint,
        "env_steps": saved.env_steps,
        "env": env.name,
    }
    if len(policies) == 1 and opponents:
        beside = score(env, saved.spec, opponents, **play)
        return result | score(env, saved.spec, policies, **play) | {"against": beside}
    scores = score(env, saved.spec, policies | opponents, **play)
    for name in opponents:
        scores["teams"][name]["played_by"] = against
    return result | scores


def line_up(
    saved: SavedPolicy, trial: str, checkpoint: str, against: str | None, team: str | None
) -> tuple[dict[str, TeamPolicy], dict[str, TeamPolicy]]:
    """The saved policies with `team` first, and `against`'s for the other teams or the only one."""
    team = team or next(iter(saved.policies))
    if team not in saved.policies:
        raise unknown("team", team, saved.policies, "--team")
    policies = {team: saved.policies[team], **saved.policies}
    specs = {name: policies[name].spec for name in list(policies)[1:] or policies}
    return policies, opponents_from(against, trial, checkpoint, specs) if against else {}


def opponents_from(
    against: str, trial: str | None, checkpoint: str, teams: Mapping[str, EnvSpec]
) -> dict[str, TeamPolicy]:
    """Random policies, or another run's. Where that run's team was random, its first plays."""
    if not teams or against.lower() == "random":
        return {name: RandomPolicy(spec) for name, spec in teams.items()}
    if not locate(against).exists() and difflib.get_close_matches(against, ["random"]):
        raise unknown("run", against, ["random"], "--against")
    paired = trial and Trial.of(locate(against), trial).path.exists()
    which = "last" if checkpoint == "last" else "best"
    other, opponents = open_saved(against, trial if paired else None, which), {}
    for name, spec in teams.items():
        opponents[name] = other.policy_for(spec, None, against)
        if isinstance(opponents[name], RandomPolicy):
            opponents[name] = other.policy_for(spec, next(iter(other.policies)), against)
    return opponents


def score(
    env: EnvSettings,
    spec: EnvSpec,
    policies: Mapping[str, TeamPolicy],
    *,
    episodes: int,
    seed: int,
    max_steps: int,
    sample: bool = False,
    in_full: bool = False,
) -> dict[str, Any]:
    """Returns per team and per agent. A team's is the mean over its agents.

    `in_full` adds the first team's `returns`, one for each episode.
    """
    copies = min(most_copies(spec), episodes if is_batched(env) else 8)
    with closing(make_env(env, min(copies, episodes))) as instance:
        instance.spec.require_like(spec, env.name)
        played = play_episodes(
            instance,
            policies,
            episodes,
            seed=derive(seed, "scoring"),  # never the episodes that chose the best policy
            max_steps=max_steps,
            explore=sample,
        )
    spec = instance.spec
    steps = float(played.lengths.double().mean())

    def entry(returns: Tensor) -> dict[str, Any]:
        stats = with_interval(returns)
        return {"return": stats, "return_per_step": stats["mean"] / steps}

    teams = {
        name: {**entry(team_returns(played, spec, policy.spec)), "agents": policy.spec.agents}
        for name, policy in policies.items()
    }
    sides = {name: policy.spec for name, policy in policies.items()}
    for key, by_team in contest(played, spec, sides, instance.won_by_survival).items():
        for name, value in by_team.items():
            teams[name][key] = value
    listed = spec.agents if spec.size <= MOST_AGENTS_LISTED else ()
    first = next(iter(sides.values()))
    each = {"returns": team_returns(played, spec, first).tolist()} if in_full else {}
    return each | {
        "episodes": len(played),
        "episode_steps": steps,
        "episodes_cut": int((played.lengths >= max_steps).sum()),
        "return": next(iter(teams.values()))["return"],
        "teams": teams,
        "info": {name: with_interval(values) for name, values in reported_info(played).items()},
        "agents": {agent: entry(played.returns[:, spec.index[agent]]) for agent in listed},
    }
