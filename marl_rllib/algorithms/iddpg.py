"""Independent DDPG (Lillicrap et al., 2016): a critic of each agent's own observation and action.

Discrete actions go through a straight-through Gumbel-softmax, and weights are shared by default.
"""

from marl_rllib.algorithms.ddpg import DDPG, DDPGSettings
from marl_rllib.algorithms.settings import Reward, SampledAgents


class IDDPGSettings(SampledAgents, DDPGSettings):
    reward: Reward = "own"


class IDDPG(DDPG[IDDPGSettings]):
    Settings = IDDPGSettings
    summary = "DDPG with a critic of each agent's own observation and action"
