"""The settings that acting needs. A saved policy holds them."""

from typing import Annotated

from pydantic import Field

from marl_rllib.networks.encoders import EncoderSettings
from marl_rllib.networks.layers import MemoryKind
from marl_rllib.settings import Count, Widths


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
