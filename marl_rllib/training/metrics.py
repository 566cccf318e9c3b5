"""Returns, summarised under the names that the metrics file uses."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.games.game import Episodes
from marl_rllib.planning.plan import Plan
from marl_rllib.policy.joint import columns

MOST_AGENTS_LISTED = 32


def summary(values: Tensor) -> dict[str, float]:
    values = values.double()
    return {
        "mean": float(values.mean()),
        "std": float(values.std()) if len(values) > 1 else 0.0,
        "min": float(values.min()),
        "max": float(values.max()),
    }


def agents_to_list(spec: EnvSpec) -> tuple[str, ...]:
    """Those whose own returns are reported. A seat's would be the sum of several agents'."""
    return () if spec.pools or spec.size > MOST_AGENTS_LISTED else spec.agents


def team_returns(episodes: Episodes, spec: EnvSpec, team: EnvSpec) -> Tensor:
    """[episodes] a team's return per agent: the mean over its agents, never their sum."""
    agents = columns(spec, team)
    if episodes.occupants is None:
        return episodes.returns[:, agents].mean(1)
    return episodes.returns[:, agents].sum(1) / episodes.occupants[:, agents].sum(1).clamp(min=1)


def worst_costs(episodes: Episodes, name: str, spec: EnvSpec, teams: Iterable[EnvSpec]) -> Tensor:
    """[episodes] the sum of an info per agent, in the team that has the most."""
    paid = replace(episodes, returns=episodes.sums[name].double())
    return max((team_returns(paid, spec, team) for team in teams), key=lambda it: float(it.mean()))


def standings(
    episodes: Episodes, spec: EnvSpec, teams: Iterable[EnvSpec], by_survival: bool
) -> Tensor:
    """[episodes, teams] what decides who wins."""
    if by_survival:
        living = episodes.survivors.double()
        return torch.stack([living[:, columns(spec, team)].mean(1) for team in teams], 1)
    return torch.stack([team_returns(episodes, spec, team) for team in teams], 1)


def first_teams_results(scores: Tensor) -> Tensor:
    """[episodes] from standings(): 1 for a win over all others, a half for a draw, and 0."""
    return ((scores[:, 0] - scores[:, 1:].amax(1)).sign() + 1) / 2


def mirrors_results(episodes: Episodes, plan: Plan) -> dict[str, list[float]]:
    """The learner's results against each mirror that draws its snapshots by them."""
    found = {}
    for name, team in plan.teams.items():
        if team.given.same_as and team.given.snapshots.weighting != "uniform":
            sides = plan.teams[team.given.same_as].spec, team.spec
            scores = standings(episodes, plan.spec, sides, plan.findings.won_by_survival)
            found[name] = first_teams_results(scores).tolist()
    return found


def contest(
    episodes: Episodes,
    spec: EnvSpec,
    teams: Mapping[str, EnvSpec],
    by_survival: bool,
    has_winner: bool = True,
) -> dict[str, dict[str, float]]:
    """Each team's `win_rate` if it has opponents, and its mean `survivors` if agents can die.

    A team wins by beating all others' return per agent, or their share of survivors.
    """
    living = [episodes.survivors[:, columns(spec, team)].double() for team in teams.values()]
    found = {}
    if len(teams) > 1 and has_winner:
        scores = standings(episodes, spec, teams.values(), by_survival)
        found["win_rate"] = (scores > scores.topk(2).values[:, 1:]).double().mean(0).tolist()
    if by_survival or not (spec.pools or episodes.survivors.all()):
        found["survivors"] = [float(each.sum(1).mean()) for each in living]
    return {name: dict(zip(teams, values, strict=True)) for name, values in found.items()}


def reported_info(episodes: Episodes) -> dict[str, Tensor]:
    """The environment's own numbers, from the episodes in which it gave them."""
    given = {name: values[values.isfinite()] for name, values in episodes.info.items()}
    return {name: values for name, values in given.items() if len(values)}


def return_metrics(episodes: Episodes, plan: Plan, evaluating: bool = False) -> dict[str, float]:
    """`return/mean` and its like are the first team's."""
    if not len(episodes):
        return {}
    spec, teams = plan.spec, {name: team.spec for name, team in plan.teams.items()}
    if evaluating and plan.evaluation_spec:
        spec, teams = plan.evaluation_spec, dict(plan.evaluation_teams or {})
    series = {
        f"return/teams/{name}": team_returns(episodes, spec, team) for name, team in teams.items()
    }
    series = {"return": next(iter(series.values())), **series}
    for agent in agents_to_list(spec):
        series[f"return/agents/{agent}"] = episodes.returns[:, spec.index[agent]]
    steps = float(episodes.lengths.double().mean())
    metrics = {"episode_steps": steps}
    if episodes.cut.any():
        metrics["cut_fraction"] = float(episodes.cut.double().mean())
    for name, values in series.items():
        metrics |= {f"{name}/{statistic}": value for statistic, value in summary(values).items()}
        metrics[f"{name}/per_step"] = metrics[f"{name}/mean"] / steps
    has_winner = plan.env.win_by != "nobody"
    for name, by_team in contest(
        episodes, spec, teams, plan.findings.won_by_survival, has_winner
    ).items():
        metrics |= {f"{name}/{team}": value for team, value in by_team.items()}
    for name, values in reported_info(episodes).items():
        metrics[f"info/{name}"] = float(values.double().mean())
    for name, limit in plan.constraints.items():
        paid = worst_costs(episodes, name, spec, map(teams.__getitem__, plan.learning))
        metrics[f"cost/{name}"] = cost = float(paid.mean())
        if cost > limit:
            metrics["over_limit"] = max((cost - limit) / (limit or 1), metrics.get("over_limit", 0))
    return metrics
