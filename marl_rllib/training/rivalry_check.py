"""Checking, all through training, that the agents who share a reward are not rivals."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from marl_rllib.data.batch import Batch
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.games.game import Episodes
from marl_rllib.planning.common_reward import has_common_reward, object_to
from marl_rllib.planning.plan import Plan
from marl_rllib.planning.rivalry import Pay, Totals, find_rivalry
from marl_rllib.planning.teams import Team
from marl_rllib.policy.joint import columns

KEPT_RETURNS = 2**16  # the latest episodes' returns, over all of a team's agents
COLLECTIONS_BETWEEN_CHECKS = 16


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
        object_to(team, found)


def rivalry_checks(plan: Plan, from_the_start: bool) -> list[RivalryCheck]:
    teams = (plan.teams[name] for name in plan.learning)
    return [
        RivalryCheck(team, plan.spec, from_the_start) for team in teams if has_common_reward(team)
    ]
