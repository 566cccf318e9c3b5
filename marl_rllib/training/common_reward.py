"""What happens to a team that maximises a common reward, when its agents prove to be rivals."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from marl_rllib.data.batch import Batch
from marl_rllib.envs.faults import doubt
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.policy.joint import columns
from marl_rllib.training.game import Episodes
from marl_rllib.training.plan import Plan
from marl_rllib.training.rivalry import Pay, Rivalry, Totals, find_rivalry, opponents
from marl_rllib.training.teams import Team

KEPT_RETURNS = 2**16  # the latest episodes' returns, over all of a team's agents
COLLECTIONS_BETWEEN_CHECKS = 16


class RivalsError(InputError):
    """A team's common reward means nothing."""

    team = ""  # its name, if it may go on with each agent's own reward
    evidence = ""


def has_common_reward(team: Team) -> bool:
    common = team.settings is not None and team.settings.reward != "own"
    return common and team.spec.size > 1


def with_own_rewards(team: Team) -> Team:
    assert team.settings
    return replace(team, settings=team.settings.model_copy(update={"reward": "own"}), rivals=True)


def checked(team: Team, pay: Pay) -> Team:
    """The team after a look at `pay`, its agents' in random play."""
    turn_based = team.spec.turn_based
    if not has_common_reward(team):
        compete = not team.spec.pools and find_rivalry(pay, turn_based=turn_based, prizes=True)
        return replace(team, rivals=bool(compete))
    rivalry = find_rivalry(pay, turn_based=turn_based, prizes=True)
    if not rivalry and opponents(pay.steps, turn_based) is not None:
        rivalry = Rivalry("their rewards oppose each other")
    try:
        _object(team, rivalry)
    except RivalsError as error:
        if not error.team:
            raise
        return with_own_rewards(team)
    return replace(team, untrained=pay.totals())


def _may_choose(team: Team) -> bool:
    return bool(team.settings and team.settings.reward == "auto")


def _object(team: Team, rivalry: Rivalry | None) -> None:
    """Agents that the user listed as a team stay one, unless their total is constant."""
    # Seats' rewards depend on who sat there, so only their total tells anything.
    if rivalry is None or (team.spec.pools and not rivalry.constant_total):
        return
    found = f"rivals: {rivalry.evidence}, and {team.algorithm} maximises their total."
    remedy = "Put them in teams of their own, or train on each agent's own reward, as ippo does."
    # A team in which only the finder is paid looks like a contest, unless turns are taken.
    unsure = rivalry.sole_winner and not (team.spec.turn_based or _may_choose(team))
    unsure |= bool(team.spec.pools) and not _may_choose(team)
    if unsure or (team.given.agents and not rivalry.constant_total):
        doubt(f"The agents of team {team.name!r} seem to be {found} {remedy}")
        return
    if not rivalry.constant_total:
        remedy += f" If they do cooperate, list them in teams.{team.name}.agents."
    error = RivalsError(f"The agents of team {team.name!r} are {found} {remedy}")
    if _may_choose(team):
        error.team, error.evidence = team.name, rivalry.evidence
    raise error


class RivalryCheck:
    """Goes on checking one team in training, since random play may never reach a win."""

    def __init__(self, team: Team, spec: EnvSpec, from_the_start: bool) -> None:
        self._team, self._agents = team, columns(spec, team.spec)
        self._untrained = team.untrained or Totals()
        self._returns = torch.zeros(0, team.spec.size)
        self._has_all_episodes = from_the_start
        self._collections = 0

    def add(self, batches: Mapping[str, Batch], episodes: Episodes) -> None:
        """Takes one collection. Raises RivalsError."""
        returns = torch.cat([self._returns, episodes.returns[:, self._agents]])
        self._returns = returns[-max(KEPT_RETURNS // returns.shape[1], 64) :]
        if self._untrained.per_episode is None and self._has_all_episodes and len(returns):
            self._untrained = replace(self._untrained, per_episode=float(returns.sum(1).mean()))
        self._has_all_episodes &= len(returns) == len(self._returns)
        self._collections += 1
        early = self._collections < COLLECTIONS_BETWEEN_CHECKS
        if early or self._collections % COLLECTIONS_BETWEEN_CHECKS == 0:
            self._check(batches[self._team.name])

    def _check(self, batch: Batch) -> None:
        team, comparable = self._team, self._untrained.per_episode is not None
        pay = Pay(
            batch.reward[batch.valid].cpu(), self._returns if comparable else self._returns[:0]
        )
        # Skilled team-mates may take turns at a prize, which only the early episodes would show.
        prizes = self._has_all_episodes
        found = find_rivalry(
            pay, turn_based=team.spec.turn_based, prizes=prizes, untrained=self._untrained
        )
        _object(team, found)


def rivalry_checks(plan: Plan, from_the_start: bool) -> list[RivalryCheck]:
    teams = (plan.teams[name] for name in plan.learning)
    return [
        RivalryCheck(team, plan.spec, from_the_start) for team in teams if has_common_reward(team)
    ]
