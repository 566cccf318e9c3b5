"""Finding each agent's neighbours, as indices [E, N, K] into its team that are padded with -1."""

import torch
from torch import Tensor

from marl_rllib.errors import InputError

MOST_COMPARED_IN_PAIRS = 128  # a larger team is searched with a k-d tree, on the CPU


def squared_distances(position: Tensor, counted: Tensor) -> Tensor:
    """[E, N, N], infinite to the agent itself and to those that are not `counted` [E, N]."""
    distance = (position.unsqueeze(2) - position.unsqueeze(1)).square().sum(-1)
    itself = torch.eye(position.shape[1], dtype=torch.bool, device=position.device)
    return distance.masked_fill(itself | ~counted.unsqueeze(1), torch.inf)


def nearest_in_pairs(position: Tensor, counted: Tensor, count: int) -> Tensor:
    distance, order = squared_distances(position, counted).sort(dim=-1, stable=True)
    return torch.where(distance[..., :count] < torch.inf, order[..., :count], -1)


def nearest_by_tree(position: Tensor, counted: Tensor, count: int) -> Tensor:
    """One copy's [N, count], in memory that is linear in N."""
    from scipy.spatial import KDTree

    points, candidates = position.numpy(), counted.nonzero().flatten()
    found = KDTree(points[candidates.numpy()]).query(points, count + 1)[1]
    around = torch.nn.functional.pad(candidates, (0, 1), value=-1)[torch.from_numpy(found)]
    itself = around == torch.arange(len(around)).unsqueeze(1)
    return around.gather(1, itself.long().argsort(dim=1, stable=True)[:, :count])


def links(acting: Tensor, position: Tensor | None, neighbors: Tensor | None, most: int) -> Tensor:
    """[E, N, most] those that the environment lists, or else the nearest that act."""
    if neighbors is None:
        if position is None:
            raise InputError(
                "communication: graph needs each agent's neighbours or position, and the "
                "environment supplies neither. From the reset on, give infos[agent]['neighbors'] "
                "a list of ids, or infos[agent]['position'] coordinates, or set those fields of "
                "Observation in a batched environment. Or use communication: attention."
            )
        placed = position.isfinite().all(-1)
        position, counted = torch.where(placed.unsqueeze(-1), position, 0), acting & placed
        if acting.shape[1] <= MOST_COMPARED_IN_PAIRS:
            neighbors = nearest_in_pairs(position, counted, most)
        else:
            copies = zip(position.cpu(), counted.cpu(), strict=True)
            neighbors = torch.stack([nearest_by_tree(*it, most) for it in copies]).to(acting.device)
        neighbors = torch.where(placed.unsqueeze(-1), neighbors, -1)
    if (listed := neighbors.shape[-1]) > most:
        raise InputError(
            f"algorithm.max_neighbors: it is {most}, and an agent has a list of {listed}."
        )
    return torch.nn.functional.pad(neighbors, (0, most - listed), value=-1)
