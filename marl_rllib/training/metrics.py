"""Returns, summarised under the names that the metrics file uses."""

from collections.abc import Mapping

import torch
from torch import Tensor

from marl_rllib.envs.spec import EnvSpec
from marl_rllib.policy.joint import columns
from marl_rllib.training.plan import Plan
from marl_rllib.training.playing import Episodes

MOST_AGENTS_LISTED = 32


def summary(values: Tensor) -> dict[str, float]:
    values = values.double()
    return {
        "mean": float(values.mean()),
        "std": float(values.std()) if len(values) > 1 else 0.0,
        "min": float(values.min()),
        "max": float(values.max()),
    }


def team_returns(episodes: Episodes, spec: EnvSpec, team: EnvSpec) -> Tensor:
    """[episodes] a team's return per agent: the mean over its agents, never their sum."""
    return episodes.returns[:, columns(spec, team)].mean(1)


def win_rates(episodes: Episodes, spec: EnvSpec, teams: Mapping[str, EnvSpec]) -> dict[str, float]:
    """The share of episodes in which each team's return per agent beat every other team's."""
    if len(teams) < 2:
        return {}
    scores = torch.stack([team_returns(episodes, spec, team) for team in teams.values()], 1)
    runner_up = scores.topk(2).values[:, 1:]
    return dict(zip(teams, (scores > runner_up).double().mean(0).tolist(), strict=True))


def return_metrics(episodes: Episodes, plan: Plan) -> dict[str, float]:
    """`return/mean` and its like are the first team's."""
    if not len(episodes):
        return {}
    teams = {name: team.spec for name, team in plan.teams.items()}
    series = {
        f"return/teams/{name}": team_returns(episodes, plan.spec, team)
        for name, team in teams.items()
    }
    series = {"return": next(iter(series.values())), **series}
    if plan.spec.size <= MOST_AGENTS_LISTED:
        agents = zip(plan.spec.agents, episodes.returns.unbind(1), strict=True)
        series |= {f"return/agents/{agent}": returns for agent, returns in agents}
    steps = float(episodes.lengths.double().mean())
    metrics = {"episode_steps": steps}
    for name, values in series.items():
        metrics |= {f"{name}/{statistic}": value for statistic, value in summary(values).items()}
        metrics[f"{name}/per_step"] = metrics[f"{name}/mean"] / steps
    rates = win_rates(episodes, plan.spec, teams)
    return metrics | {f"win_rate/{name}": rate for name, rate in rates.items()}
