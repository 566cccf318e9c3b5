"""The mean of the neighbours' latest actions. Acting works it out, and rows store it."""

from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from marl_rllib.envs.python.places import MOST_NEIGHBORS
from marl_rllib.errors import InputError
from marl_rllib.policy.neighbors import (
    MOST_COMPARED_IN_PAIRS,
    nearest_by_tree,
    nearest_in_pairs,
    squared_distances,
)
from marl_rllib.settings import Count, Positive, Settings

_SUPPLIED = {
    "position": "its coordinates, such as [x, y]",
    "neighbors": "a list of its neighbours' ids",
}


class Neighborhood(Settings):
    neighborhood: Literal["team", "nearest", "radius", "graph"] = "team"
    """Whose actions are averaged: all team-mates', those `nearest`, those within `radius`, or those
    that the environment lists."""
    nearest: Annotated[Count, Field(le=MOST_NEIGHBORS)] = 8
    """How many team-mates the `nearest` neighbourhood has."""
    radius: Positive | None = None
    """The reach of the `radius` neighbourhood, in the units of the positions."""

    @model_validator(mode="after")
    def _has_a_radius(self) -> Self:
        if self.neighborhood == "radius" and self.radius is None:
            raise ValueError("neighborhood: radius needs a `radius`")
        return self

    def mean_action(
        self, action: Tensor, living: Tensor, position: Tensor | None, neighbors: Tensor | None
    ) -> Tensor:
        """[E, N, A] over the `living` [E, N] neighbours that have acted; zero where there are none.

        `action` is one-hot, or zero before an agent's first. `neighbors` index the team, or are -1.
        """
        action = action * living.unsqueeze(-1)
        if self.neighborhood == "team":
            counts = action.sum(1, keepdim=True) - action
        elif self.neighborhood == "graph":
            counts = (
                self._lacking("neighbors", action) if neighbors is None else _sum(action, neighbors)
            )
        elif position is None:
            counts = self._lacking("position", action)
        else:
            counts = self._count_around(action, position)
        return counts / counts.sum(-1, keepdim=True).clamp(min=1) * living.unsqueeze(-1)

    def _lacking(self, key: str, action: Tensor) -> Tensor:
        """Until someone has acted, the environment need not have said where anyone is."""
        if not action.any():
            return action
        raise InputError(
            f"neighborhood: {self.neighborhood} needs each agent's {key}, which the environment "
            f"does not supply. Give infos[agent][{key!r}] {_SUPPLIED[key]}, or set "
            f"Observation.{key} in a batched environment, or use neighborhood: team. "
            "To deploy in MAgent2, call policy.reset(env=env)."
        )

    def _count_around(self, action: Tensor, position: Tensor) -> Tensor:
        placed = position.isfinite().all(-1)
        if action.device.type == "cpu":
            self._lacking("position", action * ~placed.unsqueeze(-1))
        position = torch.where(placed.unsqueeze(-1), position, 0)
        if action.shape[1] > MOST_COMPARED_IN_PAIRS:
            copies = zip(action.cpu(), position.cpu(), strict=True)
            return torch.stack([self._search(*copy) for copy in copies]).to(action.device)
        return self._count_in_pairs(action, position)

    def _count_in_pairs(self, action: Tensor, position: Tensor) -> Tensor:
        acted = action.any(-1).bool()
        if self.neighborhood == "radius" and self.radius:
            return (squared_distances(position, acted) <= self.radius**2).float() @ action
        return _sum(action, nearest_in_pairs(position, acted, self.nearest))

    def _search(self, action: Tensor, position: Tensor) -> Tensor:
        """One copy's counts [N, A], in memory that is linear in N."""
        from scipy.spatial import KDTree

        points = position.numpy()
        if self.neighborhood == "radius":  # counting by action never lists the pairs
            trees = (KDTree(points[took]) for took in action.T.bool().numpy())
            found = [
                tree.query_ball_point(points, self.radius, return_length=True) for tree in trees
            ]
            return torch.from_numpy(np.stack(found, 1)) - action
        around = nearest_by_tree(position, action.any(-1), self.nearest)
        return _sum(action.unsqueeze(0), around.unsqueeze(0))[0]


def _sum(action: Tensor, neighbors: Tensor) -> Tensor:
    """[E, N, A] the sum of `action` over `neighbors` [E, N, K], bar -1 and the agent itself."""
    itself = torch.arange(action.shape[1], device=action.device).unsqueeze(1)
    counted = (neighbors >= 0) & (neighbors != itself)
    copies = torch.arange(action.shape[0], device=action.device).view(-1, 1, 1)
    return (action[copies, neighbors.clamp(min=0)] * counted.unsqueeze(-1)).sum(2)
