"""Independent Q-learning (Tan, 1993), with deep Q-networks (Tampuu et al., 2017).

We add double Q, and share weights by default.
"""

from marl_rllib.algorithms.q_learning import QLearning, QSettings
from marl_rllib.algorithms.settings import Reward, SampledAgents
from marl_rllib.settings import Fraction


class IQLSettings(SampledAgents, QSettings):
    reward: Reward = "own"
    td_lambda: Fraction = 0  # a longer return brings in the noise of team-mates' unseen choices


class IQL(QLearning[IQLSettings]):
    Settings = IQLSettings
    summary = "Independent DQN: each agent learns from its own observation"
