"""Independent advantage actor-critic: A2C (Mnih et al., 2016) with each agent on its own.

We use λ-returns and standardised advantages by default, and share weights.
"""

from marl_rllib.algorithms.actor_critic import A2CDefaults, ValueBaseline
from marl_rllib.algorithms.policy_gradient import PolicyGradient, PolicyGradientSettings
from marl_rllib.algorithms.settings import Reward, SampledAgents


class IA2CSettings(SampledAgents, A2CDefaults, PolicyGradientSettings):
    reward: Reward = "own"


class IA2C(PolicyGradient[IA2CSettings]):
    Settings = IA2CSettings
    summary = "A2C with a critic of each agent's own observation"
    continuous = True
    baseline_class = ValueBaseline
