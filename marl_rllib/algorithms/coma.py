"""Counterfactual multi-agent policy gradients (Foerster et al., 2018).

By default the baseline is subtracted from the λ-return and the actor is PPO-clipped, which learns
far better; experiments/mpe/spread_coma_paper.yaml has the paper's choices. Targets bootstrap from
the expectation over the agent's own next action, where the paper uses the one taken.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from marl_rllib.algorithms.counterfactual import Counterfactual, CounterfactualSettings
from marl_rllib.data.batch import Batch
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.networks.critic import Critic


class COMA(Counterfactual[CounterfactualSettings]):
    Settings = CounterfactualSettings
    summary = "A central critic gives each agent a counterfactual baseline"
    central = uses_state = True

    def __init__(
        self, settings: CounterfactualSettings, spec: EnvSpec, others: Sequence[EnvSpec] = ()
    ) -> None:
        super().__init__(settings, spec, others)
        seen = [*self.policy.input_parts, self.state_part]
        self.critic = self.make_critic(seen, spec.size * spec.action_size, spec.action_size)
        self.add_target("critic", self.critic)

    def action_values(self, critic: Critic, batch: Batch, actions: Tensor) -> Tensor:
        """From own observation, state, id and the others' actions; never the agent's own."""
        agents = self.spec.size
        state = self.state_normalizer(batch.state).unsqueeze(2).expand(-1, -1, agents, -1)
        recalled = self.recall(critic, torch.cat([self.policy.inputs(batch), state], -1), batch)
        not_own = 1 - torch.eye(agents, device=actions.device).unsqueeze(-1)  # [N, N, 1]
        others = (actions.unsqueeze(2) * not_own).flatten(3)
        q: Tensor = critic(recalled[:, : actions.shape[1]], others)
        return q
