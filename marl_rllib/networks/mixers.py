"""Mixers turn utilities [B, T, N] and a state [B, T, S] into the team's value [B, T, 1]."""

import torch
from torch import Tensor, nn

from marl_rllib.networks.communication import Broadcast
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


class AttentionMixer(nn.Module):
    """A monotonic mixer for any number of agents, whose weights come from what they observe.

    In place of a state it takes each agent's inputs [B, T, N, F], and after them a 1 if the agent
    is in play. As in Iqbal et al. (2021), the hypernetworks attend across the agents.
    """

    def __init__(
        self, inputs: int, width: int, hyper_width: int, heads: int, encoder: nn.Module | None
    ) -> None:
        """With an `encoder`, `inputs` is the size of what that gives."""
        super().__init__()
        self.encoder = encoder
        self.embedding = nn.Sequential(Linear(inputs, hyper_width), nn.ReLU())
        self.attention = Broadcast(hyper_width, heads, "relu", None)
        self.first_weights = Linear(hyper_width, width)
        self.first_bias = Linear(hyper_width, width)
        self.second_weights = Linear(hyper_width, width)
        self.second_bias = mlp([hyper_width, width, 1], "relu")

    def forward(self, utilities: Tensor, state: Tensor) -> Tensor:
        inputs, present = state[..., :-1], state[..., -1:]
        features = self.embedding(inputs if self.encoder is None else self.encoder(inputs))
        features = self.attention(features, present[..., 0] > 0, None)
        share = present / present.sum(-2, keepdim=True).clamp(min=1)
        team, weights = (features * share).sum(-2), self.first_weights(features).abs() * share
        hidden = nn.functional.elu(
            (utilities.unsqueeze(-1) * weights).sum(-2) + self.first_bias(team)
        )
        mixed = (hidden * self.second_weights(team).abs()).sum(-1, keepdim=True)
        value: Tensor = self.second_bias(team) + mixed
        return value
