"""Counterfactual multi-agent policy gradients (Foerster et al., 2018).

By default the baseline is subtracted from the λ-return and the actor is PPO-clipped, which learns
far better; experiments/mpe/spread_coma_paper.yaml has the paper's choices. Targets bootstrap from
the expectation over the agent's own next action, where the paper uses the one taken.
"""

import torch
from torch import Tensor

from marl_rllib.algorithms.counterfactual import CounterfactualBaseline, CounterfactualSettings
from marl_rllib.algorithms.policy_gradient import PolicyGradient
from marl_rllib.data.batch import Batch
from marl_rllib.networks.encoders import Part


class COMA(PolicyGradient[CounterfactualSettings]):
    Settings = CounterfactualSettings
    summary = "A central critic gives each agent a counterfactual baseline"
    central = uses_state = True
    baseline_class = CounterfactualBaseline

    def critic_parts(self) -> list[Part]:
        return [*self.policy.input_parts, self.state_part]

    def critic_inputs(self, batch: Batch) -> Tensor:
        return self.with_state(self.policy.inputs(batch), batch)

    def critic_actions(self, actions: Tensor) -> Tensor:
        """The others', and never the agent's own."""
        if self.attends:
            return actions
        not_own = 1 - torch.eye(self.spec.size, device=actions.device).unsqueeze(-1)  # [N, N, 1]
        return (actions.unsqueeze(2) * not_own).flatten(3)
