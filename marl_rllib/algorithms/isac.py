"""Independent soft actor-critic: each agent's critics see its own observation and action."""

from marl_rllib.algorithms.sac import SAC, SACSettings
from marl_rllib.algorithms.settings import Reward, SampledAgents


class ISACSettings(SampledAgents, SACSettings):
    reward: Reward = "own"


class ISAC(SAC[ISACSettings]):
    Settings = ISACSettings
    summary = "Soft actor-critic with critics of each agent's own observation and action"
