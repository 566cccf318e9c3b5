"""MAT's policy (Wen et al., 2022): an encoder across the team, and a decoder of its actions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor, nn

from marl_rllib.data.batch import Batch, TeamObservation
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.networks.attention import AcrossAgents
from marl_rllib.networks.layers import Linear, mlp
from marl_rllib.networks.own import MakeNetwork
from marl_rllib.policy.blueprints import TransformerBlueprint
from marl_rllib.policy.composite import make_head, usual_name
from marl_rllib.policy.heads import Head
from marl_rllib.policy.network import NetworkPolicy
from marl_rllib.policy.parts import ActionParts, parts_of
from marl_rllib.policy.team import Memory

MOST_BLOCKS = 8


class Attend(nn.Module):
    """Attention, a residual sum and a layer norm; and with `dense`, the same for a dense layer."""

    def __init__(self, width: int, heads: int, dense: bool = True) -> None:
        super().__init__()
        self.attention, self.out = AcrossAgents(width, heads), Linear(width, width)
        self.dense = mlp([width] * 3, "gelu") if dense else None
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(1 + dense))

    def forward(self, asking: Tensor, told: Tensor, seen: Tensor) -> Tensor:
        x: Tensor = self.norms[0](asking + self.out(self.attention(asking, told, seen)))
        return x if self.dense is None else self.norms[1](x + self.dense(x))


class Autoregressive(Head):
    """Agents choose in their order, each knowing the actions of those before it.

    It takes each agent's encoded observation [..., N, W], and after that a 1 if the agent acts.
    """

    def __init__(
        self, spec: EnvSpec, choice: Head, parts: ActionParts, width: int, heads: int, blocks: int
    ) -> None:
        """`choice` picks one agent's action from the decoder's outputs."""
        super().__init__(spec)
        self.outputs, self.choice, self._continuous = width, choice, spec.continuous
        choice.register_buffer("exploration", self.exploration, persistent=False)
        self.parts, outputs = parts, choice.outputs - spec.action_size + parts.size
        self.embedding = nn.Sequential(
            Linear(1 + parts.size, width), nn.GELU(), nn.LayerNorm(width)
        )
        self.among_actions = nn.ModuleList(Attend(width, heads, False) for _ in range(blocks))
        self.from_agents = nn.ModuleList(Attend(width, heads) for _ in range(blocks))
        self.last = nn.Sequential(
            Linear(width, width), nn.GELU(), nn.LayerNorm(width), Linear(width, outputs)
        )

    def decode(self, encoded: Tensor, action: Tensor) -> Tensor:
        """Outputs [..., M, A] for the first M agents, from the `action`s of all but the last."""
        count, device = encoded.shape[-2], encoded.device
        self.choice.exploration = self.exploration  # moving to a device unties the two
        if not self._continuous:
            one_hot = action.unsqueeze(-1) == torch.arange(self.choice.outputs, device=device)
            action = self.parts.options(one_hot.float())
        acted = encoded[..., :-1, -1:]
        start = nn.functional.pad(torch.ones_like(encoded[..., :1, :1]), (0, action.shape[-1]))
        tokens = torch.cat([start, nn.functional.pad(action * acted, (1, 0))], -2)
        known = nn.functional.pad(acted[..., 0], (1, 0), value=1) > 0
        order = torch.arange(count, device=device)
        seen, x = known.unsqueeze(-2) & (order <= order.unsqueeze(1)), self.embedding(tokens)
        asking = encoded[..., :-1].contiguous()
        for among, across in zip(self.among_actions, self.from_agents, strict=True):
            x = across(asking, among(x, x, seen), seen)
        return self.parts.scores(self.last(x))

    def _in_turn(self, encoded: Tensor, legal: Tensor, pick: Callable[..., Tensor]) -> Tensor:
        axis = legal.ndim - 2
        action = (legal.float() if self._continuous else legal[..., 0].long()).narrow(axis, 0, 0)
        for agent in range(legal.shape[-2]):
            output = self.decode(encoded[..., : agent + 1, :], action)[..., -1:, :]
            picked = pick(output, legal[..., agent : agent + 1, :])
            action = torch.cat([action, picked], axis) if agent else picked
        return action

    def best(self, output: Tensor, legal: Tensor) -> Tensor:
        return self._in_turn(output, legal, self.choice.best)

    def sample(self, output: Tensor, legal: Tensor, generator: Generator) -> Tensor:
        return self._in_turn(output, legal, partial(self.choice.sample, generator=generator))

    def _given(self, encoded: Tensor, legal: Tensor, action: Tensor) -> Tensor:
        return self.decode(encoded, action.narrow(legal.ndim - 2, 0, legal.shape[-2] - 1))

    def assess(self, output: Tensor, legal: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        return self.choice.assess(self._given(output, legal, action), legal, action)

    def mismatch(self, output: Tensor, legal: Tensor, action: Tensor) -> Tensor:
        return self.choice.mismatch(self._given(output, legal, action), legal, action)

    def probabilities(self, output: Tensor, legal: Tensor) -> Tensor:
        raise InputError("In mat, an agent's probabilities depend on what those before it draw.")


def _any_agent(spec: EnvSpec, by_part: bool) -> EnvSpec:
    """The decoder has one head, which serves each agent in turn."""
    if not (by_part and spec.has_parts):
        return spec
    if len({(it.dimensions, *it.options) for it in spec.action_codecs}) > 1:
        raise InputError(
            "algorithm.action_parts: mat needs the same parts in all its agents' actions. Put "
            "unlike agents in teams of their own, or set it to false."
        )
    return spec.subset(spec.agents[:1])


class TransformerPolicy(NetworkPolicy):
    """The usual network embeds each agent's inputs, and holds any memory."""

    acts_in_one_pass = False

    def __init__(
        self,
        blueprint: TransformerBlueprint,
        head: Head | None = None,
        make_own: MakeNetwork | None = None,
    ) -> None:
        spec, settings, blocks = blueprint.spec, blueprint.settings, blueprint.blocks
        if not 1 <= blocks <= MOST_BLOCKS:
            raise InputError(f"A transformer has 1 to {MOST_BLOCKS} blocks (got {blocks}).")
        sizes = settings.hidden[-1], settings.attention_heads
        if sizes[0] % sizes[1]:
            raise InputError("attention_heads should divide the last of hidden.")
        parts = ActionParts(spec)
        if head is None or usual_name(head):
            one = _any_agent(spec, settings.action_parts)
            head = make_head(blueprint.head, one, True, settings.action_parts)
            parts = parts_of(one, settings.action_parts)
        super().__init__(blueprint, Autoregressive(spec, head, parts, *sizes, blocks), make_own)
        self.norm = nn.LayerNorm(sizes[0])
        self.blocks = nn.ModuleList(Attend(*sizes) for _ in range(blocks))

    @torch.no_grad()
    def shrink_outputs(self) -> None:
        head: Any = self.head
        for parameter in head.last[-1].parameters():
            parameter.mul_(0.1)

    def _encoded(self, embedded: Tensor, alive: Tensor, acting: Tensor) -> Tensor:
        x = self.norm(torch.where(alive.unsqueeze(-1), embedded, 0))
        for block in self.blocks:
            x = block(x, x, acting.unsqueeze(-2))
        return torch.cat([x, acting.unsqueeze(-1)], -1)

    def unroll(
        self,
        batch: Batch,
        inputs: Tensor | None = None,
        network: nn.Module | None = None,
        frames: slice = slice(None),
        **options: bool,
    ) -> Tensor:
        """What the decoder takes, which is also the trunk that a critic builds on."""
        embedded = super().unroll(batch, inputs, network, frames)
        return self._encoded(embedded, batch.alive[:, frames], batch.acting[:, frames])

    def from_trunk(self, trunk: Tensor, batch: Batch) -> Tensor:
        return trunk

    def outputs(self, observation: TeamObservation, memory: Memory) -> tuple[Tensor, Tensor]:
        embedded, hidden = super().outputs(observation, memory)
        return self._encoded(embedded, observation.alive, observation.acting), hidden
