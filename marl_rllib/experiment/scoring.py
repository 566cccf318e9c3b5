"""Scores a saved policy on fresh episodes."""

import math
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from scipy import special
from torch import Tensor

from marl_rllib.envs.make import find_factory, is_batched, make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.experiment.loading import open_saved
from marl_rllib.experiment.run import Run
from marl_rllib.experiment.schema import Experiment
from marl_rllib.policy.team import RandomPolicy, TeamPolicy
from marl_rllib.seeds import derive
from marl_rllib.training.evaluation import play_episodes
from marl_rllib.training.metrics import MOST_AGENTS_LISTED, summary, team_returns

MOST_AGENTS_AT_ONCE = 4_096  # over all copies of a batched environment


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
    **play: Any,
) -> dict[str, Any]:
    """What `marl evaluate --json` prints. `play` holds the keyword arguments of score()."""
    env, saved = experiment.env, open_saved(run.path, trial, checkpoint)
    play["max_steps"] = experiment.evaluation.max_episode_steps
    rivals: Mapping[str, TeamPolicy] = {}
    if against and against.lower() == "random":
        rivals = {name: RandomPolicy(policy.spec) for name, policy in saved.policies.items()}
    elif against:
        other = open_saved(against, None, "best")
        saved.spec.require_like(other.spec, str(run.path))
        rivals = other.policies
    result = {
        "trial": trial,
        "checkpoint": checkpoint,
        "env_steps": saved.env_steps,
        "env": env.name,
        **score(env, saved.spec, saved.policies, **play),
    }
    if rivals:
        result["against"] = score(env, saved.spec, rivals, **play)
    return result


def score(
    env: EnvSettings,
    spec: EnvSpec,
    policies: Mapping[str, TeamPolicy],
    *,
    episodes: int,
    seed: int,
    max_steps: int,
    sample: bool = False,
) -> dict[str, Any]:
    """Returns per team and per agent. A team's is the mean over its agents."""
    copies = max(MOST_AGENTS_AT_ONCE // spec.size, 1) if is_batched(find_factory(env.id)) else 8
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
    listed = spec.agents if spec.size <= MOST_AGENTS_LISTED else ()
    return {
        "episodes": len(played),
        "episode_steps": steps,
        "return": next(iter(teams.values()))["return"],
        "teams": teams,
        "agents": {agent: entry(played.returns[:, spec.index[agent]]) for agent in listed},
    }
