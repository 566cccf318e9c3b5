"""Which agents form a team, going by their names and by the rewards of random play."""

from collections.abc import Sequence

import torch
from torch import Tensor

from marl_rllib.envs.names import prefix

ONLY_TEAM = "team"
MOST_COMPARED = 64  # in a larger group, only this many agents are tried as one side of a split


def opponents(reward: Tensor) -> Tensor | None:
    """[N] the agents whose rewards [steps, N] oppose some first agent's, or None if none do.

    Two agents oppose each other if their rewards mirror each other, or if they are negatively
    correlated and differ in sign in nine of ten steps that pay both.
    """
    reward = reward.double()
    centred = torch.nn.functional.normalize(reward - reward.mean(0), dim=0)
    for first in range(min(reward.shape[1], MOST_COMPARED)):
        signs = (reward[:, first, None] * reward).sign()
        against = (signs < 0).sum(0) >= 0.9 * (signs != 0).sum(0).clamp(min=1)
        correlation = centred[:, first] @ centred
        opposed = (correlation < -0.95) | (against & (correlation < -0.5))
        if opposed.any():
            return opposed
    return None


def _split(agents: list[int], reward: Tensor) -> list[list[int]]:
    opposed = opponents(reward[:, agents])
    if opposed is None:
        return [agents]
    sides = torch.tensor(agents)[~opposed].tolist(), torch.tensor(agents)[opposed].tolist()
    return sorted(group for side in sides for group in _split(side, reward))


def _share_a_reward(first: Tensor, second: Tensor) -> bool:
    """Equal constants, and zeros above all, are no evidence: tag pays nothing for long spells."""
    return bool(first.unique().numel() > 1 and torch.allclose(first, second, rtol=1e-5, atol=1e-7))


def infer_teams(agents: Sequence[str], reward: Tensor) -> dict[str, list[str]]:
    """Groups by prefix, splits groups that oppose within, and merges those that share a reward."""
    by_prefix: dict[str, list[int]] = {}
    for index, agent in enumerate(agents):
        by_prefix.setdefault(prefix(agent) or ONLY_TEAM, []).append(index)
    teams: dict[str, list[int]] = {}
    for stem, members in by_prefix.items():
        groups = _split(members, reward)
        for group in groups:
            name = stem if len(groups) == 1 else agents[group[0]].replace("/", "-")
            paid = reward[:, group].mean(1)
            allies = (
                key for key, team in teams.items() if _share_a_reward(reward[:, team].mean(1), paid)
            )
            teams.setdefault(next(allies, name), []).extend(group)
    return {name: [agents[index] for index in sorted(team)] for name, team in teams.items()}
