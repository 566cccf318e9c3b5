"""Multi-agent PPO (Yu et al., 2022): PPO with a central critic of the state.

We take fewer epochs than the paper, at a higher rate, and value clipping is off by default.
"""

from marl_rllib.algorithms.actor_critic import PPOSettings, ValueBaseline
from marl_rllib.algorithms.policy_gradient import PolicyGradient


class MAPPO(PolicyGradient[PPOSettings]):
    Settings = PPOSettings
    summary = "PPO with a central critic of the state"
    continuous = central = uses_state = True
    baseline_class = ValueBaseline
