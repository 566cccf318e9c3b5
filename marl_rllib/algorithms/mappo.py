"""Multi-agent PPO (Yu et al., 2022): PPO with a central critic of the state.

We take fewer epochs than the paper, at a higher rate, and value clipping is off by default.
"""

from typing import Any, ClassVar

from marl_rllib.algorithms.actor_critic import PPOSettings, StateCritic, ValueBaseline
from marl_rllib.algorithms.policy_gradient import PolicyGradient
from marl_rllib.algorithms.presets import Preset


class MAPPOSettings(StateCritic, Preset, PPOSettings):
    paper: ClassVar[dict[str, Any]] = {
        "hidden": [64, 64],
        "critic_hidden": [64, 64],
        "memory": "gru",
        "critic_memory": "gru",
        "layer_norm": True,
        "normalize_rewards": False,
        "gamma": 0.99,
        "td_lambda": 0.95,
        "entropy_bonus": 0.01,
        "value_clip": 0.2,
        "lr": 5e-4,
        "critic_lr": 5e-4,
        "lr_final_fraction": 1.0,
        "batch_steps": 3_200,
        "epochs": 15,
        "minibatches": 1,
    }


class MAPPO(PolicyGradient[MAPPOSettings]):
    Settings = MAPPOSettings
    summary = "PPO with a central critic of the state"
    continuous = central = uses_state = True
    baseline_class = ValueBaseline
