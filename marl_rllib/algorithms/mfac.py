"""Mean-field actor-critic (Yang et al., 2018): an actor with MF-Q's critic.

Our actor sees the mean action too, learns from fresh data, and is PPO-clipped. Its baseline is the
mean of Q under the policy.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from marl_rllib.algorithms.counterfactual import Counterfactual, CounterfactualSettings
from marl_rllib.algorithms.mean_field import MeanFieldSettings
from marl_rllib.data.batch import Batch
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.networks.critic import Critic
from marl_rllib.policy.team import Blueprint
from marl_rllib.settings import Positive


class MFACSettings(MeanFieldSettings, CounterfactualSettings):
    lr: Positive = 3e-3


class MFAC(Counterfactual[MFACSettings]):
    Settings = MFACSettings
    summary = "An actor with a critic of the neighbours' mean action, for large populations"
    central = False

    def __init__(
        self, settings: MFACSettings, spec: EnvSpec, others: Sequence[EnvSpec] = ()
    ) -> None:
        super().__init__(settings, spec, others)
        self.critic = self.make_critic(self.policy.input_parts, 0, spec.action_size)
        self.add_target("critic", self.critic)

    @classmethod
    def blueprint(cls, settings: Any, spec: EnvSpec) -> Blueprint:
        return replace(super().blueprint(settings, spec), neighborhood=settings)

    def action_values(self, critic: Critic, batch: Batch, actions: Tensor) -> Tensor:
        """The others' actions reach it only as the mean among the policy's inputs."""
        recalled = self.recall(critic, self.policy.inputs(batch), batch)
        q: Tensor = critic(recalled[:, : actions.shape[1]])
        return q
