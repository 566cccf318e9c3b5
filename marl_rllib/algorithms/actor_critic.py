"""A2C and PPO for teams. They differ in their settings, and in whether the critic is central."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal, TypeVar

import torch
from torch import Tensor

from marl_rllib.algorithms.method import Phase
from marl_rllib.algorithms.policy_gradient import PolicyGradient, PolicyGradientSettings
from marl_rllib.data.batch import Batch
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.networks.critic import Critic
from marl_rllib.networks.encoders import Part
from marl_rllib.settings import Count, Positive, Widths


class PPOSettings(PolicyGradientSettings):
    share_trunk: bool = False
    """The critic builds on the actor's last hidden layer, which takes one pass for both, and learns
    from the sum of their losses."""

    @property
    def values_actions(self) -> bool:
        return False


class A2CSettings(PPOSettings):
    largest_batch: ClassVar[int] = 640
    fewest_batches: ClassVar[int] = 1_000

    critic_input: Literal["state", "state_action"] = "state"
    """state_action also gives the critic the action: the agent's own, or if central the team's."""
    clip: Positive | None = None
    epochs: Count = 1
    minibatches: Count = 1
    batch_steps: Count | None = None
    """Fresh environment steps per update; null for 640, or a thousandth of a short run."""
    lr: Positive = 2e-3
    critic_lr: Positive = 2e-3
    critic_hidden: Widths = (128, 128)

    @property
    def values_actions(self) -> bool:
        return self.critic_input == "state_action"


A = TypeVar("A", bound=PPOSettings)


class ActorCritic(PolicyGradient[A]):
    continuous = True
    critic: Critic

    def __init__(self, settings: A, spec: EnvSpec, others: Sequence[EnvSpec] = ()) -> None:
        super().__init__(settings, spec, others)
        seen = [self.state_part] if self.central else self.policy.input_parts
        if settings.share_trunk:
            seen = [Part(settings.hidden[-1]), self.state_part]
        actions = spec.action_size * (spec.size if self.central else 1) * settings.values_actions
        self.critic = self.make_critic(seen, actions, outputs=1)

    @property
    def columns(self) -> int:
        return self.spec.size if self.settings.share_trunk else super().columns

    def phases(self) -> Sequence[Phase]:
        trunk = self._with_trunk if self.settings.share_trunk else None
        return [replace(phase, shared_pass=trunk) for phase in super().phases()]

    def _with_trunk(self, batch: Batch) -> Batch:
        if not self.settings.share_trunk or "trunk" in batch.prepared:
            return batch
        trunk = self.policy.unroll(batch, dead=self.values_the_dead, head=False)
        return batch.with_prepared(trunk=trunk)

    def prepare(self, batch: Batch) -> Batch:
        batch = super().prepare(self._with_trunk(batch))
        batch.prepared.pop("trunk", None)  # it changes with every update
        return batch

    def outputs(self, batch: Batch, frames: slice = slice(None)) -> Tensor:
        if not self.settings.share_trunk:
            return super().outputs(batch, frames)
        output: Tensor = self.policy.network.head(self._with_trunk(batch).prepared["trunk"])
        return output[:, frames]

    def _recalled(self, batch: Batch) -> Tensor:
        state = self.state_normalizer(batch.state).unsqueeze(2)  # empty for a local critic
        if not self.settings.share_trunk:
            seen = state if self.central else self.policy.inputs(batch)
        else:
            seen = self._with_trunk(batch).prepared["trunk"]
            if self.central:
                seen = torch.cat([seen, state.expand(-1, -1, seen.shape[2], -1)], -1)
        return self.recall(self.critic, seen, batch)

    def _judge(self, batch: Batch, recalled: Tensor, actions: Tensor | None) -> Tensor:
        if actions is not None and self.central:
            actions = actions.flatten(2).unsqueeze(2)
        wanted = None if self.values_the_dead else batch.alive[:, : recalled.shape[1]]
        values: Tensor = self.critic(recalled, actions, wanted).squeeze(-1)
        return values

    def values(self, batch: Batch) -> Tensor:
        recalled = self._recalled(batch)
        if self.settings.share_trunk and not self.settings.values_actions:
            return self._judge(batch, recalled, None)[
                :, :-1
            ]  # cutting the trunk would copy it, twice
        actions = self.policy.taken(batch) if self.settings.values_actions else None
        return self._judge(batch, recalled[:, :-1].contiguous(), actions)

    def estimate(self, batch: Batch, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        recalled, restore = self._recalled(batch), self.value_scaler.restore
        actions = self.joint_actions(batch, output) if self.settings.values_actions else None
        values = restore(self._judge(batch, recalled, actions))
        returns = self.returns(self.transitions(batch), values[:, 1:])
        if actions is None:
            return values[:, :-1], returns, returns - values[:, :-1]
        # A baseline must not depend on the action taken, so it is Q of a fresh draw.
        drawn = self.policy.encode(self.policy.head.sample(output, batch.legal, self.generator))
        baseline = restore(self._judge(batch, recalled, drawn * batch.acting[..., None]))
        return values[:, :-1], returns, (values - baseline)[:, :-1]
