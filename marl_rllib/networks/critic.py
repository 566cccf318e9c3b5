"""Critics, local or central, with or without actions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from marl_rllib.networks.agent import AgentNetwork
from marl_rllib.networks.layers import Activation, MemoryKind


class Critic(nn.Module):
    """Values [B, T, K, outputs] from what K agents see and, optionally, from actions.

    Memory runs over what is seen, and actions join after it. So one pass of recall() serves any
    number of actions, and asking about another action never rewrites the history.
    """

    def __init__(
        self,
        seen: int,
        actions: int,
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
        """With an `encoder`, `seen` is the size of what that gives."""
        super().__init__()
        self.encoder, self._shared = encoder, shared

        def network(
            inputs: int, outputs: int, widths: Sequence[int], kind: MemoryKind
        ) -> AgentNetwork:
            return AgentNetwork(
                inputs,
                outputs,
                agents=agents,
                hidden=widths,
                nonlinearity=nonlinearity,
                memory=kind,
                shared=shared,
                agent_id=agent_id,
            )

        self.history = None if memory == "none" else network(seen, hidden[0], hidden[:1], memory)
        recalled = seen if self.history is None else hidden[0]
        self.network = network(recalled + actions, outputs, hidden, "none")

    def recall(
        self, seen: Tensor, advance: Tensor, played: Tensor | None, wanted: Tensor | None
    ) -> Tensor:
        """Memory starts blank in each row, and warms up over the row's burn-in prefix.

        `advance` is [B, T, K], and `seen` may have one entry for all K.
        """
        columns = (-1, -1, advance.shape[2], -1)
        if self.encoder is not None:
            seen = self.encoder(seen if self._shared else seen.expand(columns))
        seen = seen.expand(columns)
        if self.history is None:
            return seen
        blank = seen.new_zeros(seen.shape[0], seen.shape[2], self.history.memory_size)
        recalled: Tensor = self.history(seen, blank, advance, played=played, wanted=wanted)
        return recalled

    def forward(
        self, recalled: Tensor, actions: Tensor | None = None, wanted: Tensor | None = None
    ) -> Tensor:
        """Either input may have one entry where the other has one for each agent."""
        if actions is not None:
            agents = max(recalled.shape[2], actions.shape[2])
            parts = [part.expand(-1, -1, agents, -1) for part in (recalled, actions)]
            recalled = torch.cat(parts, -1)
        return self.network.encode(recalled, wanted, head=True)
