"""Mixers turn utilities [B, T, N] and a state [B, T, S] into the team's value [B, T, 1]."""

import torch
from torch import Tensor, nn

from marl_rllib.networks.layers import Linear, mlp


class SumMixer(nn.Module):
    def forward(self, utilities: Tensor, state: Tensor) -> Tensor:
        return utilities.sum(-1, keepdim=True)


class MonotonicMixer(nn.Module):
    """Two layers whose non-negative weights come from the state (Rashid et al., 2018, fig. 2a).

    The paper's form can fail when returns are large and negative: its ELU flattens, so that the
    utilities stop learning, or its sum over the hidden layer magnifies their errors until values
    diverge. The damped form uses a leaky ReLU and a mean instead.
    """

    def __init__(
        self,
        agents: int,
        state: int,
        width: int,
        hyper_hidden: list[int],
        damped: bool,
        encoder: nn.Module | None = None,
    ) -> None:
        """With an `encoder`, `state` is the size of what that gives."""
        super().__init__()
        self.encoder = encoder
        self.first_weights = mlp([state, *hyper_hidden, agents * width], "relu")
        self.first_bias = Linear(state, width)
        self.second_weights = mlp([state, *hyper_hidden, width], "relu")
        self.second_bias = mlp([state, width, 1], "relu")
        self.activation = nn.LeakyReLU(0.5) if damped else nn.ELU()
        self.gain = 1 / width if damped else 1.0

    def forward(self, utilities: Tensor, state: Tensor) -> Tensor:
        if self.encoder is not None:
            state = self.encoder(state)
        weights = self.first_weights(state).abs().unflatten(-1, (utilities.shape[-1], -1))
        hidden = self.activation(
            (utilities.unsqueeze(-1) * weights).sum(-2) + self.first_bias(state)
        )
        mixed = (hidden * self.second_weights(state).abs()).sum(-1, keepdim=True)
        return torch.add(self.second_bias(state), mixed, alpha=self.gain)
