"""Mean-field actor-critic (Yang et al., 2018): an actor with MF-Q's critic.

Our actor sees the mean action too, learns from fresh data, and is PPO-clipped. Its baseline is the
mean of Q under the policy.
"""

from typing import Any, ClassVar

from marl_rllib.algorithms.counterfactual import ActionValues, CounterfactualBaseline
from marl_rllib.algorithms.policy_gradient import PolicyGradient, PolicyGradientSettings
from marl_rllib.algorithms.presets import UNCLIPPED, Preset
from marl_rllib.algorithms.settings import Reward, SampledAgents
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.policy.blueprints import Blueprint, MeanFieldBlueprint
from marl_rllib.policy.mean_field import Neighborhood


class MFACSettings(Neighborhood, SampledAgents, ActionValues, Preset, PolicyGradientSettings):
    paper: ClassVar[dict[str, Any]] = UNCLIPPED | {
        "encoder": "mlp",
        "hidden": [256, 512],
        "critic_hidden": [256, 256],
        "gamma": 0.95,
        "td_lambda": 1.0,
        "entropy_bonus": 0.08,
        "lr": 1e-4,
        "critic_lr": 1e-4,
        "optimizer_eps": 1e-8,
        "grad_clip": None,
        "batch_agents": None,
        "batch_steps": lambda episode, _: episode,
    }

    reward: Reward = "own"
    agent_id: bool = False  # so that no weight depends on the population


class MFAC(PolicyGradient[MFACSettings]):
    """The others' actions reach the critic only as the mean among the policy's inputs."""

    Settings = MFACSettings
    summary = "An actor with a critic of the neighbours' mean action, for large populations"
    baseline_class = CounterfactualBaseline

    @classmethod
    def blueprint(cls, settings: Any, spec: EnvSpec) -> Blueprint:
        head = super().blueprint(settings, spec).head
        return MeanFieldBlueprint(spec, settings, head, neighborhood=settings)
