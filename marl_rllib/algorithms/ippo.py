"""Independent PPO (de Witt et al., 2020): each agent's critic sees only what its actor sees.

Value clipping is off by default.
"""

from marl_rllib.algorithms.actor_critic import ActorCritic, PPOSettings
from marl_rllib.algorithms.settings import Reward, SampledAgents


class IPPOSettings(SampledAgents, PPOSettings):
    reward: Reward = "own"


class IPPO(ActorCritic[IPPOSettings]):
    Settings = IPPOSettings
    summary = "PPO with a critic of each agent's own observation"
    central = False
