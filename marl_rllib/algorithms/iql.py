"""Independent Q-learning (Tan, 1993), with deep Q-networks (Tampuu et al., 2017).

We add double Q, and share weights by default.
"""

from marl_rllib.algorithms.q_learning import IndependentQSettings, QLearning
from marl_rllib.algorithms.settings import SampledAgents


class IQLSettings(SampledAgents, IndependentQSettings):
    pass


class IQL(QLearning[IQLSettings]):
    Settings = IQLSettings
    summary = "Independent DQN: each agent learns from its own observation"
