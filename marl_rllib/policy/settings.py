"""The settings that acting needs. A saved policy holds them."""

from typing import Annotated, Any

from pydantic import Field
from torch import nn

from marl_rllib.envs.python.places import MOST_NEIGHBORS
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.networks.communication import Broadcast, Graph
from marl_rllib.networks.encoders import EncoderSettings
from marl_rllib.networks.entities import Pointer
from marl_rllib.networks.layers import MemoryKind
from marl_rllib.networks.own import OwnCommunication
from marl_rllib.settings import Count, Widths, choice_or_reference


class PolicySettings(EncoderSettings):
    hidden: Widths = (64, 64)
    """Widths of the agent network's layers."""
    layer_norm: bool = False
    """Normalise each dense layer's outputs before its activation, in critics too."""
    memory: MemoryKind = "none"
    """A recurrent layer after the others, as wide as the last."""
    share_weights: bool = True
    """One network for the team, instead of one for each agent."""
    agent_id: bool = True
    """Tell a shared network which agent it acts for."""
    last_action: bool = False
    """Give each agent its previous action."""
    action_parts: bool = False
    """Learn each part of an action that has several, such as a row of switches. Otherwise each
    combination is an action of its own, or a choice beside a Box is learnt as continuous scores."""
    window: Annotated[Count, Field(le=256)] = 1
    """How many of its latest observations each agent sees."""
    communication: Annotated[str, choice_or_reference("none", "attention", "graph")] = "none"
    """A layer in which each agent hears its whole team, or its neighbours. The agents then need
    each other's messages when deployed. Or your own torch module, as `path/to/file.py:Class`."""
    communication_kwargs: dict[str, Any] = {}
    """Keyword arguments for your own communication."""
    max_neighbors: Annotated[Count, Field(le=MOST_NEIGHBORS)] = 8
    """With `communication: graph`, the most neighbours that the environment may list for an agent.
    If it gives positions instead, so many of the nearest are taken."""

    def attending_widths(self) -> dict[str, int]:
        built_in = self.communication in ("attention", "graph")
        return super().attending_widths() | ({"hidden[0]": self.hidden[0]} if built_in else {})

    def communication_layer(self, stack: int | None) -> nn.Module | None:
        name, width = self.communication, self.hidden[0]
        if ":" in name:
            return OwnCommunication(name, self.communication_kwargs, width)
        kind = {"attention": Broadcast, "graph": Graph}.get(name)
        return kind(width, self.attention_heads, self.activation, stack) if kind else None

    def pointer(self, spec: EnvSpec, stack: int | None) -> Pointer | None:
        if self.encoder != "attention" or not (spec.entities and spec.entities.targets):
            return None
        latest = (self.window - 1) * spec.entities.size
        return Pointer(spec.entities, latest, self.attention_width, self.activation, stack)
