"""The baseline of COMA and MF-AC, and its settings."""

from typing import Any, Literal

from torch import Tensor

from marl_rllib.algorithms.policy_gradient import Baseline
from marl_rllib.algorithms.settings import TargetSettings
from marl_rllib.data.batch import Batch
from marl_rllib.data.losses import counterfactual_advantage
from marl_rllib.data.masked import chosen
from marl_rllib.settings import Rate


class ActionValues(TargetSettings):
    advantage: Literal["return", "q"] = "return"
    """What the baseline is subtracted from: the λ-return, or the critic's Q of the action taken."""
    tau: Rate = 0.5


class CounterfactualBaseline(Baseline):
    """The critic gives Q for all of an agent's actions, with the others' held fixed."""

    for_each_action = True

    def action_values(self, critic: Any, batch: Batch, actions: Tensor) -> Tensor:
        """Q [B, T', N, A] for the first T' frames, given everyone's `actions` [B, T', N, A]."""
        frames, parts = slice(actions.shape[1]), self.method.policy.parts
        recalled = critic.recall(self.method.critic_inputs(batch), batch)[:, frames]
        seen = self.method.critic_actions(parts.options(actions))
        return parts.scores(critic(recalled, seen, batch.alive[:, frames]))

    def values(self, batch: Batch) -> Tensor:
        taken = self.method.policy.taken(batch)
        return chosen(self.action_values(self.method.critic, batch, taken), batch.action)

    def estimate(self, batch: Batch, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        method, restore = self.method, self.method.value_scaler.restore
        policy = method.policy.head.probabilities(output, batch.legal)
        actions = method.joint_actions(batch, output)
        q = restore(self.action_values(method.critic, batch, actions[:, :-1]))
        target_q = restore(self.action_values(method.target["critic"], batch, actions))
        returns = method.returns(batch, (policy * target_q).sum(-1)[:, 1:])
        taken = chosen(q, batch.action)
        value = taken if method.settings.advantage == "q" else returns
        return taken, returns, counterfactual_advantage(value, q, policy[:, :-1])
