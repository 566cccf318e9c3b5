"""Statistics and choices that see only the entries that a mask allows."""

import torch
from torch import Tensor

from marl_rllib.data import replicas

# Finite, so that an agent with no legal action gives no NaN.
ILLEGAL = -1e30


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of the entries where `mask` holds, or 0 if there are none."""
    values, mask = torch.broadcast_tensors(values, mask)
    return torch.where(mask, values, 0).sum() / mask.sum().clamp(min=1)


def masked_moments(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance, over all learners' entries."""
    values, mask = torch.broadcast_tensors(values, mask)
    (mean,) = replicas.weighted_means([masked_mean(values, mask)], mask.sum())
    (variance,) = replicas.weighted_means([masked_mean((values - mean).square(), mask)], mask.sum())
    return mean, variance


def only_legal(scores: Tensor, legal: Tensor) -> Tensor:
    return torch.where(legal, scores, ILLEGAL)


def softmax(scores: Tensor, legal: Tensor) -> Tensor:
    # It is several times faster along a leading dimension than along a short last one.
    return only_legal(scores, legal).movedim(-1, 0).softmax(0).movedim(0, -1)


def greedy(scores: Tensor, legal: Tensor) -> Tensor:
    """[..., A] to [...]: the legal action with the highest score."""
    return only_legal(scores, legal).max(-1).indices


def chosen(scores: Tensor, action: Tensor) -> Tensor:
    """[..., A] to [...]: the score of each `action`. A vector's is the sum over its parts."""
    if action.is_floating_point():
        return (scores * action).sum(-1)
    return scores.gather(-1, action.unsqueeze(-1)).squeeze(-1)
