"""What the methods with an actor and a critic have in common."""

from collections.abc import Sequence
from typing import ClassVar, TypeVar

import torch
from torch import Tensor

from marl_rllib.algorithms.method import Method
from marl_rllib.algorithms.settings import MethodSettings
from marl_rllib.data.batch import Batch
from marl_rllib.data.returns import Transitions
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.networks.critic import Critic
from marl_rllib.networks.encoders import Encoder, Part
from marl_rllib.networks.layers import MemoryKind
from marl_rllib.settings import Positive, Widths


class CriticSettings(MethodSettings):
    lr: Positive = 2e-3
    """The actor's learning rate at the start."""
    critic_lr: Positive = 3e-3
    """The critic's learning rate at the start."""
    critic_hidden: Widths = (64, 64)
    """Widths of the critic's layers."""
    critic_memory: MemoryKind = "none"
    """A recurrent layer in the critic, over what it observes."""
    critic_share_weights: bool = True
    """One critic for the team, instead of one for each agent."""

    @property
    def memories(self) -> set[MemoryKind]:
        return {self.memory, self.critic_memory} - {"none"}

    @property
    def shares_all_weights(self) -> bool:
        return self.share_weights and self.critic_share_weights


C = TypeVar("C", bound=CriticSettings)


class WithCritic(Method[C]):
    central: ClassVar[bool]  # whether the critic sees more than its own agent does

    def __init__(self, settings: C, spec: EnvSpec, others: Sequence[EnvSpec] = ()) -> None:
        super().__init__(settings, spec, others)
        with torch.no_grad():  # start close to uniform, or to the middle of the range
            for parameter in self.policy.network.head.parameters():
                parameter.mul_(0.1)

    @property
    def columns(self) -> int:
        """K: 1 where every agent's value would be the same, so that it is worked out once."""
        common = self.settings.reward != "own" and self.settings.critic_share_weights
        return 1 if self.central and common else self.spec.size

    @property
    def values_the_dead(self) -> bool:
        """Whether an agent's return goes on after its death, as the team's does."""
        return self.settings.reward != "own"

    def make_critic(self, seen: Sequence[Part], actions: int, outputs: int) -> Critic:
        settings = self.settings
        encoder = Encoder(seen, settings, None if settings.critic_share_weights else self.columns)
        return Critic(
            encoder.size,
            actions,
            outputs,
            agents=self.columns,
            hidden=settings.critic_hidden,
            nonlinearity=settings.activation,
            memory=settings.critic_memory,
            shared=settings.critic_share_weights,
            agent_id=settings.agent_id or self.central,  # a central view may not tell them apart
            encoder=encoder.if_needed(),
        )

    def recall(self, critic: Critic, seen: Tensor, batch: Batch) -> Tensor:
        """The critic's features [B, T+1, K, F] of `seen` [B, T+1, 1 or K, F]."""
        advance, wanted = batch.acting, None if self.values_the_dead else batch.alive
        if self.central:
            advance, wanted = advance.new_ones(*seen.shape[:2], self.columns), None
        return critic.recall(seen, advance, batch.played, wanted)

    def transitions(self, batch: Batch) -> Transitions:
        """[B, T, K]. An agent's own return ends with it; the team's goes on without it."""
        if self.settings.reward == "own":
            return self.agent_transitions(batch)
        return self.team_transitions(batch, for_each_agent=self.columns > 1)
