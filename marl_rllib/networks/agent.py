"""The network that every policy and critic is made of."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from marl_rllib.networks.layers import Activation, Linear, Memory, Recurrent, activation, mlp
from marl_rllib.networks.per_agent import PerAgent


class AgentNetwork(PerAgent):
    """[B, T, N, inputs] to [B, T, N, outputs]: an encoder, dense layers, memory, and a head."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        agents: int,
        hidden: Sequence[int],
        nonlinearity: Activation,
        memory: Memory,
        shared: bool,
        agent_id: bool,
        encoder: nn.Module | None = None,
    ) -> None:
        """With an `encoder`, `inputs` is the size of what that gives."""
        super().__init__()
        self.encoder = encoder
        stack = None if shared else agents
        self.first = Linear(inputs, hidden[0], stack)
        # Adding a vector per agent equals a one-hot input, without its N² entries. It starts
        # small: agents that begin alike learn from each other's experience much sooner.
        self.identity = None
        if shared and agent_id and agents > 1:
            self.identity = nn.Parameter(torch.empty(agents, hidden[0]).uniform_(-0.1, 0.1))
        self.body = nn.Sequential(activation(nonlinearity))
        if len(hidden) > 1:
            self.body.extend(mlp(hidden, nonlinearity, stack)).append(activation(nonlinearity))
        self.recurrent = None if memory == "none" else Recurrent(memory, hidden[-1], stack)
        self.memory_size = self.recurrent.memory_size if self.recurrent else 0
        self.head = Linear(hidden[-1], outputs, stack)

    def encode(self, x: Tensor) -> Tensor:
        """The layers before memory."""
        x = self.first(x if self.encoder is None else self.encoder(x))
        if self.identity is not None:
            x = x.add_(self.per_row(self.identity))
        encoded: Tensor = self.body(x)
        return encoded

    def step(self, x: Tensor, memory: Tensor, advance: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs [E, N, outputs] for one frame x [E, 1, N, inputs], and the next memory."""
        x = self.encode(x)[:, 0]
        if self.recurrent is not None:
            x, memory = self.recurrent.step(x, memory, advance)
        return self.head(x), memory

    def features(
        self,
        x: Tensor,
        memory: Tensor,
        advance: Tensor,
        frames: slice = slice(None),
        played: Tensor | None = None,
        wanted: Tensor | None = None,
    ) -> Tensor:
        """What the head sees at `frames`. Without memory, no others are worked out."""
        if self.recurrent is None:
            return self.encode(x[:, frames].contiguous())
        features: Tensor = self.recurrent(self.encode(x), memory, advance, played, wanted)
        return features[:, frames]

    def forward(self, *arguments: Any, **named: Any) -> Tensor:
        """The head's outputs, from the arguments of features()."""
        output: Tensor = self.head(self.features(*arguments, **named))
        return output
