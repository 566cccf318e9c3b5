"""The parts of losses, as pure functions. Each works entry by entry, over any leading axes."""

import torch
from torch import Tensor

from marl_rllib.data.masked import chosen, greedy, masked_moments, only_legal, softmax


def double_q(target_q: Tensor, ranking: Tensor, legal: Tensor) -> Tensor:
    """[..., A] to [...]: `target_q` of the action that `ranking` prefers (van Hasselt, 2010)."""
    return chosen(target_q, greedy(ranking, legal))


def boltzmann_value(
    target_q: Tensor, ranking: Tensor, legal: Tensor, temperature: Tensor
) -> Tensor:
    """[..., A] to [...]: the mean of `target_q` under a softmax of `ranking`; greedy at 0."""
    return (softmax(ranking / temperature.clamp(min=1e-8), legal) * target_q).sum(-1)


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """What PPO maximises, given new over old probabilities (Schulman et al., 2017, eq. 7)."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def counterfactual_advantage(value: Tensor, q: Tensor, policy: Tensor) -> Tensor:
    """`value` [...] less the mean of `q` [..., A] under `policy` (Foerster et al., 2018, eq. 4)."""
    return value - (policy * q).sum(-1)


def cross_entropy(scores: Tensor, legal: Tensor, action: Tensor) -> Tensor:
    """[..., A] to [...]: of `action` under the softmax. On values, it is CQL's penalty."""
    return only_legal(scores, legal | ~legal.any(-1, True)).logsumexp(-1) - chosen(scores, action)


def straight_through(scores: Tensor, legal: Tensor, temperature: float) -> Tensor:
    """[..., A] the best legal action, one-hot, with the gradient of a softmax."""
    scores = only_legal(scores, legal)
    soft = (scores / temperature).softmax(-1)
    hard = scores.max(-1, keepdim=True).indices == torch.arange(soft.shape[-1], device=soft.device)
    return hard.float() + (soft - soft.detach())


def standardized(values: Tensor, mask: Tensor, floor: float = 0) -> Tensor:
    """With mean 0 and deviation 1 where `mask` holds, or less if theirs is below `floor`."""
    mean, variance = masked_moments(values, mask)
    return (values - mean) / (variance.sqrt().clamp(min=floor) + 1e-8)


def explained_variance(values: Tensor, returns: Tensor, mask: Tensor) -> Tensor:
    """A scalar: 1 if `values` foretell `returns`, and 0 if they do no better than a constant."""
    return 1 - masked_moments(returns - values, mask)[1] / (masked_moments(returns, mask)[1] + 1e-8)


def importance_weights(log_prob: Tensor, behaviour_log_prob: Tensor, most: float = 2.0) -> Tensor:
    """What makes older weights' decisions count as the current ones' would.

    PPO then clips around the current policy and not the old one, as in the decoupled objective of
    Hilton et al. (2022). The cap bounds the variance.
    """
    return (log_prob - behaviour_log_prob).exp().clamp(max=most)
