"""Multi-agent PPO (Yu et al., 2022): PPO with a central critic of the state.

We take fewer epochs than the paper, at a higher rate, and value clipping is off by default.
"""

from marl_rllib.algorithms.actor_critic import ActorCritic, PPOSettings


class MAPPO(ActorCritic[PPOSettings]):
    Settings = PPOSettings
    summary = "PPO with a central critic of the state"
    central = uses_state = True
