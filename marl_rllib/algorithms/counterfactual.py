"""Actor-critics whose critic gives Q for all of an agent's actions, the others' held fixed."""

from abc import abstractmethod
from typing import Literal, TypeVar

from torch import Tensor

from marl_rllib.algorithms.policy_gradient import PolicyGradient, PolicyGradientSettings
from marl_rllib.algorithms.settings import TargetSettings
from marl_rllib.data.batch import Batch
from marl_rllib.data.masked import chosen
from marl_rllib.networks.critic import Critic
from marl_rllib.policy.heads import Categorical
from marl_rllib.settings import Rate


class CounterfactualSettings(PolicyGradientSettings, TargetSettings):
    advantage: Literal["return", "q"] = "return"
    """What the baseline is subtracted from: the λ-return, or the critic's Q of the action taken."""
    tau: Rate = 0.5


F = TypeVar("F", bound=CounterfactualSettings)


class Counterfactual(PolicyGradient[F]):
    """A subclass builds `critic`, and adds a target for it under that name."""

    critic: Critic

    @property
    def columns(self) -> int:
        return self.spec.size

    @abstractmethod
    def action_values(self, critic: Critic, batch: Batch, actions: Tensor) -> Tensor:
        """Q [B, T', N, A] for the first T' frames, given everyone's `actions` [B, T', N, A]."""

    def outputs(self, batch: Batch, frames: slice = slice(None)) -> Tensor:
        """A value is a mean under the policy, so a dead agent's needs its policy too."""
        return self.policy.unroll(batch, frames=frames, dead=self.values_the_dead)

    def values(self, batch: Batch) -> Tensor:
        return chosen(
            self.action_values(self.critic, batch, self.policy.taken(batch)), batch.action
        )

    def estimate(self, batch: Batch, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The counterfactual advantage (Foerster et al., 2018, eq. 4)."""
        head, target = self.policy.head, self.target["critic"]
        assert isinstance(head, Categorical) and isinstance(target, Critic)
        policy, actions = head.probabilities(output, batch.legal), self.joint_actions(batch, output)
        q = self.value_scaler.restore(self.action_values(self.critic, batch, actions[:, :-1]))
        target_q = self.value_scaler.restore(self.action_values(target, batch, actions))
        returns = self.returns(self.transitions(batch), (policy * target_q).sum(-1)[:, 1:])
        taken, baseline = chosen(q, batch.action), (policy[:, :-1] * q).sum(-1)
        return taken, returns, (taken if self.settings.advantage == "q" else returns) - baseline
