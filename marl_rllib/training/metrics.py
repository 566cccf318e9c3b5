"""Returns, summarised under the names that the metrics file uses."""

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


def return_metrics(episodes: Episodes, plan: Plan) -> dict[str, float]:
    """`return/mean` and its like are the first team's."""
    if not len(episodes):
        return {}
    series = {
        f"return/teams/{name}": team_returns(episodes, plan.spec, team.spec)
        for name, team in plan.teams.items()
    }
    series = {"return": next(iter(series.values())), **series}
    if plan.spec.size <= MOST_AGENTS_LISTED:
        agents = zip(plan.spec.agents, episodes.returns.unbind(1), strict=True)
        series |= {f"return/agents/{agent}": returns for agent, returns in agents}
    metrics = {
        f"{name}/{statistic}": value
        for name, values in series.items()
        for statistic, value in summary(values).items()
    }
    return {**metrics, "episode_steps": float(episodes.lengths.double().mean())}
