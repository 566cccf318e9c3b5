"""A2C with a central critic of the state, as in Papoudakis et al. (2021).

We use λ-returns and standardised advantages by default, and no target critic.
"""

from marl_rllib.algorithms.actor_critic import A2CSettings, ValueBaseline
from marl_rllib.algorithms.policy_gradient import PolicyGradient


class MAA2C(PolicyGradient[A2CSettings]):
    Settings = A2CSettings
    summary = "A2C with a central critic of the state"
    continuous = central = uses_state = True
    baseline_class = ValueBaseline
