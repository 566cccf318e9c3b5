"""The network that every policy and critic is made of."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor, nn

from marl_rllib.networks import dense
from marl_rllib.networks.layers import Activation, Linear, MemoryKind, Recurrent, activation, mlp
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
        memory: MemoryKind,
        shared: bool,
        agent_id: bool,
        encoder: nn.Module | None = None,
    ) -> None:
        """With an `encoder`, `inputs` is the size of what that gives."""
        super().__init__()
        self.encoder, self._name = encoder, nonlinearity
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
        self._depth = len(self.body)
        self.recurrent = None if memory == "none" else Recurrent(memory, hidden[-1], stack)
        self.memory_size = self.recurrent.memory_size if self.recurrent else 0
        self.head = Linear(hidden[-1], outputs, stack)

    def encode(self, x: Tensor, wanted: Tensor | None = None, head: bool = False) -> Tensor:
        """The layers before memory, and with `head` the last one too.

        Entries that are not `wanted` [B, T, N] may be left out, and mean nothing.
        """
        x = x if self.encoder is None else self.encoder(x)
        layers = [self.first, *[*self.body][1::2], *[self.head] * head]
        usual = len(self.body) == self._depth and all(type(each) is Linear for each in layers)
        weights = [each.weight for each in layers] if usual else []  # a user may have added some
        if usual and self.present is None and dense.repays(x, weights, self._name):
            biases = [each.bias for each in layers]
            if self.identity is not None:
                biases[0] = biases[0] + self.identity
            names = [self._name] * (len(layers) - head) + ["none"] * head
            return dense.dense(x, [*chain(*zip(weights, biases, strict=True))], names, wanted)
        x = self.first(x)
        if self.identity is not None:
            x = x.add_(self.per_row(self.identity))
        encoded: Tensor = self.head(self.body(x)) if head else self.body(x)
        return encoded

    def step(
        self, x: Tensor, memory: Tensor, advance: Tensor, alive: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The outputs [E, N, outputs] for one frame x [E, 1, N, inputs], and the next memory."""
        if self.recurrent is None:
            return self.encode(x, head=True)[:, 0], memory
        x, memory = self.recurrent.step(self.encode(x)[:, 0], memory, advance)
        return self.head(x), memory

    def forward(
        self,
        x: Tensor,
        memory: Tensor,
        advance: Tensor,
        frames: slice = slice(None),
        played: Tensor | None = None,
        wanted: Tensor | None = None,
        head: bool = True,
    ) -> Tensor:
        """The outputs at `frames`, or without `head` what that would see. See Recurrent."""
        if self.recurrent is None:
            wanted = None if wanted is None else wanted[:, frames]
            return self.encode(x[:, frames].contiguous(), wanted, head)
        x = self.encode(x, None if wanted is None else wanted | advance)
        features = self.recurrent(x, memory, advance, played, wanted)
        output: Tensor = self.head(features) if head else features
        return output[:, frames]
