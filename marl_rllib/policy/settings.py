"""The settings that acting needs. A saved policy holds them."""

from typing import Annotated, Any

from pydantic import Field

from marl_rllib.envs.places import MOST_NEIGHBORS
from marl_rllib.networks.encoders import EncoderSettings
from marl_rllib.networks.layers import MemoryKind
from marl_rllib.settings import Count, Widths, choice_or_reference


class PolicySettings(EncoderSettings):
    hidden: Widths = (64, 64)
    """Widths of the agent network's layers."""
    memory: MemoryKind = "none"
    """A recurrent layer after the others, as wide as the last."""
    share_weights: bool = True
    """One network for the team, instead of one for each agent."""
    agent_id: bool = True
    """Tell a shared network which agent it acts for."""
    last_action: bool = False
    """Give each agent its previous action."""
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
