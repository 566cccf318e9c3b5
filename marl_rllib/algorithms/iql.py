"""Independent Q-learning (Tan, 1993), with deep Q-networks (Tampuu et al., 2017).

We add double Q and TD(λ) targets, and share weights by default.
"""

from marl_rllib.algorithms.q_learning import QLearning, QSettings
from marl_rllib.algorithms.settings import Reward, SampledAgents


class IQLSettings(SampledAgents, QSettings):
    reward: Reward = "own"


class IQL(QLearning[IQLSettings]):
    Settings = IQLSettings
    summary = "Independent DQN: each agent learns from its own observation"
