"""Independent PPO (de Witt et al., 2020): each agent's critic sees only what its actor sees.

Value clipping is off by default.
"""

from marl_rllib.algorithms.actor_critic import SharedTrunk, ValueBaseline
from marl_rllib.algorithms.policy_gradient import PolicyGradient, PolicyGradientSettings
from marl_rllib.algorithms.settings import Reward, SampledAgents


class IPPOSettings(SampledAgents, SharedTrunk, PolicyGradientSettings):
    reward: Reward = "own"


class IPPO(PolicyGradient[IPPOSettings]):
    Settings = IPPOSettings
    summary = "PPO with a critic of each agent's own observation"
    continuous = True
    baseline_class = ValueBaseline
