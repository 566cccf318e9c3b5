"""The baseline of A2C and PPO, and their settings."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from torch import Tensor

from marl_rllib.algorithms import defaults
from marl_rllib.algorithms.policy_gradient import Baseline, PolicyGradientSettings
from marl_rllib.algorithms.settings import Epochs
from marl_rllib.algorithms.situation import Rule
from marl_rllib.data.batch import Batch
from marl_rllib.settings import Count, LearningRate, Positive, Settings


class SharedTrunk(Settings):
    share_trunk: bool = False
    """The critic builds on the actor's last hidden layer, which takes one pass for both, and learns
    from the sum of their losses."""


class A2CDefaults(SharedTrunk):
    rules: ClassVar[Mapping[str, Rule]] = {"batch_steps": defaults.single_step_batch_steps}

    critic_input: Literal["state", "state_action"] = "state"
    """state_action also gives the critic the action: the agent's own, or if central the team's."""
    clip: Positive | None = None
    epochs: Epochs = 1
    minibatches: Count = 1
    lr: LearningRate = 2e-3
    critic_lr: LearningRate = 2e-3


class StateCritic(Settings):
    rules: ClassVar[Mapping[str, Rule]] = {
        "critic": defaults.critic,
        "critic_hidden": defaults.critic_hidden,
    }


class PPOSettings(SharedTrunk, PolicyGradientSettings):
    pass


class A2CSettings(A2CDefaults, PolicyGradientSettings):
    pass


class ValueBaseline(Baseline):
    """The critic gives one value: V of what it observes, or Q if it also sees actions."""

    for_each_action = False

    def _value_of(self, batch: Batch, recalled: Tensor, actions: Tensor | None = None) -> Tensor:
        method, parts = self.method, self.method.policy.parts
        seen = None if actions is None else method.critic_actions(parts.options(actions))
        values: Tensor = method.critic(recalled, seen, batch.alive[:, : recalled.shape[1]])
        return values.squeeze(-1)

    def values(self, batch: Batch) -> Tensor:
        method = self.method
        recalled = method.critic.recall(method.critic_inputs(batch), batch)
        if recalled.requires_grad and not method.critic.sees_actions:
            return self._value_of(batch, recalled)[:, :-1]  # slicing the inputs would copy them
        actions = method.policy.taken(batch) if method.critic.sees_actions else None
        return self._value_of(batch, recalled[:, :-1].contiguous(), actions)

    def estimate(self, batch: Batch, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        method, policy = self.method, self.method.policy
        recalled = method.critic.recall(method.critic_inputs(batch), batch)
        actions = method.joint_actions(batch, output) if method.critic.sees_actions else None
        values = method.value_scaler.restore(self._value_of(batch, recalled, actions))
        returns = method.returns(batch, values[:, 1:])
        if actions is None:
            return values[:, :-1], returns, returns - values[:, :-1]
        # A baseline must not depend on the action taken, so it is Q of a fresh draw.
        drawn = policy.encode(policy.head.sample(output, batch.legal, method.generator))
        baseline = self._value_of(batch, recalled, drawn * batch.acting[..., None])
        return values[:, :-1], returns, (values - method.value_scaler.restore(baseline))[:, :-1]
