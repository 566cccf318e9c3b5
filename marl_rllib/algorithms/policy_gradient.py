"""The on-policy family: the actor's loss, plain or clipped, and the critic's.

An algorithm says what its critic reads, and picks a Baseline, which makes advantages of that.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from marl_rllib.algorithms import defaults
from marl_rllib.algorithms.attention_critic import AttentionCritic, attends
from marl_rllib.algorithms.costs import Cost
from marl_rllib.algorithms.critics import Critic, CriticSettings
from marl_rllib.algorithms.method import Method
from marl_rllib.algorithms.phases import Loss, Phase, Steps
from marl_rllib.algorithms.settings import FreshSettings, OwnRewardShare
from marl_rllib.algorithms.situation import Rule
from marl_rllib.data.batch import LOG_PROB, Batch
from marl_rllib.data.losses import (
    clipped_surrogate,
    explained_variance,
    importance_weights,
    standardized,
)
from marl_rllib.data.returns import Transitions, lambda_returns, n_step_returns
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.networks.encoders import Part
from marl_rllib.networks.normalizers import ValueScaler
from marl_rllib.networks.own import OwnNetwork
from marl_rllib.settings import (
    Count,
    Fraction,
    LearningRate,
    NonNegative,
    Positive,
    Probability,
    Rate,
    Weight,
    at,
)

MAGNET = "magnet"  # in Batch.prepared: the actions that the reference policy drew


class PolicyGradientSettings(OwnRewardShare, CriticSettings, FreshSettings):
    rules: ClassVar[Mapping[str, Rule]] = {
        "td_lambda": defaults.trace,
        "entropy_bonus": defaults.entropy_bonus,
        "magnet": defaults.magnet,
        "advantage_floor": defaults.advantage_floor,
    }

    lr: LearningRate = 2e-3
    td_lambda: Fraction = 0.5
    """λ of the critic's TD(λ) targets, and so of generalised advantage estimation."""
    n_step: Count | None = None
    """Use n-step returns, with this n, instead of λ-returns."""
    clip: Positive | None = 0.2
    """PPO's limit on the probability ratio. With null, the loss is the plain policy gradient."""
    entropy_bonus: Weight | None = None
    """Weight of the policy's entropy, or a schedule for it."""
    magnet: NonNegative = 0
    """Weight of imitating a reference policy, which keeps opponents that learn from cycling."""
    magnet_lag: Rate = 0.05
    """The share of the run by which that reference trails the policy, as a moving average."""
    normalize_advantages: bool = True
    """Standardise the advantages of each fresh batch."""
    advantage_floor: NonNegative = 0
    """Standardising divides them by at least this, times reward_scale, to keep noise faint."""
    normalize_values: bool = True
    """The critic learns standardised returns."""
    value_clip: Positive | None = None
    """PPO's value clipping range. By default, values are not clipped."""
    epsilon: Probability = Probability(start=0, end=0)
    """Chance of a uniform legal action, mixed into the softmax. For discrete actions."""


@dataclass
class Baseline(ABC):
    method: "PolicyGradient[Any]"
    for_each_action: ClassVar[bool]  # the critic gives a value for each of an agent's actions

    @abstractmethod
    def values(self, batch: Batch) -> Tensor:
        """[B, T, K] what the critic's loss fits, in the critic's own units."""

    @abstractmethod
    def estimate(self, batch: Batch, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, T, K] values, returns and advantages, given the actor's `output` [B, T+1, N, A]."""


P = TypeVar("P", bound=PolicyGradientSettings)


class PolicyGradient(Method[P]):
    baseline_class: ClassVar[type[Baseline]]
    branches = weighs_old_rows = keeps_limits = True
    entropy_bonus: Tensor

    def __init__(self, settings: P, spec: EnvSpec, others: Sequence[EnvSpec] = ()) -> None:
        super().__init__(settings, spec, others)
        self.policy.shrink_outputs()
        if settings.magnet:
            self.reference.add("policy", self.policy)
        self.value_scaler = ValueScaler(settings.normalize_values)
        self.register_buffer("entropy_bonus", torch.tensor(self._bonus(0, 1)), persistent=False)
        self.baseline = self.baseline_class(self)
        each_action = self.baseline.for_each_action
        self._share_trunk: bool = getattr(settings, "share_trunk", False)
        if self._share_trunk and isinstance(self.policy.network, OwnNetwork):
            raise InputError("algorithm.share_trunk: a network of your own has no trunk to share.")
        if each_action or self._share_trunk or settings.own_share:
            self.columns = spec.size
        self.attends = attends(settings, self.central)
        options = self.policy.parts.size
        actions = self.critic_actions(torch.zeros(1, 1, spec.size, options))
        self.critic = self._new_critic(
            0 if actions is None else actions.shape[-1], options if each_action else 1
        )
        if each_action:
            self.add_target("critic", self.critic)

    def _new_critic(self, actions: int, outputs: int) -> Critic:
        settings, seen, sizes = self.settings, self.critic_parts(), (outputs, self.columns)
        if self.attends:
            told = min(actions, self.policy.parts.size)
            return AttentionCritic(settings, seen, actions, told, *sizes, self.make_critic)
        return Critic(settings, seen, actions, *sizes, self.central, self.make_critic)

    def cost_critic(self) -> Critic:
        return self._new_critic(actions=0, outputs=1)

    def cost_values(self, cost: Cost, batch: Batch, frames: slice = slice(-1)) -> Tensor:
        critic: Any = cost.critic
        recalled = critic.recall(self.critic_inputs(batch).detach(), batch)
        values: Tensor = critic(recalled, None, batch.alive)[:, frames, :, 0]
        return values

    def critic_parts(self) -> list[Part]:
        """What critic_inputs() is made of."""
        if self._share_trunk:
            return [Part(self.settings.hidden[-1]), self.state_part]
        return [self.state_part] if self.central and not self.attends else self.policy.input_parts

    def critic_inputs(self, batch: Batch) -> Tensor:
        """[B, T+1, 1 or N, F] what the critic observes."""
        if self._share_trunk:
            trunk = self._with_trunk(batch).prepared["trunk"]
            return self.with_state(trunk, batch) if self.central else trunk
        if self.central and not self.attends:
            state: Tensor = self.state_normalizer(batch.state)
            return state.unsqueeze(2)
        return self.policy.inputs(batch)

    def critic_actions(self, actions: Tensor) -> Tensor | None:
        """[B, T, 1 or N, F] what the critic sees of the team's `actions` [B, T, N, O], if any."""
        if getattr(self.settings, "critic_input", "") != "state_action":
            return None
        if self.attends:
            return torch.cat([actions, actions], -1)
        return actions.flatten(2).unsqueeze(2) if self.central else actions

    def with_state(self, features: Tensor, batch: Batch) -> Tensor:
        state = self.state_normalizer(batch.state).unsqueeze(2)
        return torch.cat([features, state.expand(-1, -1, features.shape[2], -1)], -1)

    def exploration(self, env_steps: int, run_steps: int) -> float:
        return self.settings.epsilon.at(env_steps, run_steps)

    def follow_schedules(self, env_steps: int, run_steps: int) -> None:
        super().follow_schedules(env_steps, run_steps)
        self.entropy_bonus.fill_(self._bonus(env_steps, run_steps))

    def after_steps(self, share: float) -> None:
        self.reference.follow(min(share / self.settings.magnet_lag, 1))

    def transitions(self, batch: Batch, jointly: bool = False) -> Transitions:
        if jointly or not self.settings.own_share:
            return super().transitions(batch, jointly)
        return self.reward_signal.team_transitions(batch, True, self.own_share)

    def _bonus(self, env_steps: int, run_steps: int) -> float:
        return at(self.settings.entropy_bonus or 0, env_steps, run_steps)

    def possible_values(self) -> tuple[Tensor, Tensor]:
        low, high = map(self.value_scaler, super().possible_values())
        return low, high

    def phases(self) -> Sequence[Phase]:
        settings, shared = self.settings, self._with_trunk if self._share_trunk else None
        critic, actor = list(self.critic.parameters()), list(self.policy.parameters())
        return [
            Phase("critic", self.critic_loss, critic, settings.critic_lr, shared_pass=shared),
            Phase("actor", self.actor_loss, actor, settings.lr, shared_pass=shared),
        ]

    def _with_trunk(self, batch: Batch) -> Batch:
        if not self._share_trunk or "trunk" in batch.prepared:
            return batch
        trunk = self.policy.unroll(batch, dead=self.critic.values_the_dead, head=False)
        return batch.with_prepared(trunk=trunk)

    def outputs(self, batch: Batch, frames: slice = slice(None)) -> Tensor:
        """The actor's, at `frames` of the rows."""
        if self._share_trunk:
            trunk = self._with_trunk(batch).prepared["trunk"]
            return self.policy.from_trunk(trunk, batch)[:, frames]
        # Where a value is a mean under the policy, a dead agent's needs its policy too.
        dead = self.baseline.for_each_action and self.critic.values_the_dead
        return self.policy.unroll(batch, frames=frames, dead=dead)

    def returns(self, batch: Batch, next_value: Tensor) -> Tensor:
        if self.settings.n_step:
            return n_step_returns(self.transitions(batch), next_value, self.settings.n_step)
        return lambda_returns(self.transitions(batch), next_value, self.settings.td_lambda)

    def joint_actions(self, batch: Batch, output: Tensor) -> Tensor:
        """[B, T+1, N, A] the actions taken and, in frames where none was, ones the policy draws."""
        drawn = self.policy.head.sample(output, batch.legal, self.generator)
        taken = torch.cat([batch.action, drawn[:, -1:]], 1)
        known = torch.nn.functional.pad(batch.played, (0, 1))[..., None, None]
        choosing = batch.choosing(self.central).unsqueeze(-1)
        encode = self.policy.encode
        return torch.where(known, encode(taken), encode(drawn)) * choosing

    def assess(self, batch: Batch, output: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """[B, T, N] each: the log-probability of the actions taken, and the policy's entropy."""
        output = self.outputs(batch, slice(-1)) if output is None else output
        return self.policy.head.assess(output, batch.legal[:, :-1], batch.action)

    def prepare(self, batch: Batch) -> Batch:
        """Fixes targets, advantages and the old policy for all the epochs on this batch."""
        passed, mask = self._with_trunk(batch), self.transitions(batch).mask
        output = self.outputs(passed)
        values, returns, advantage = self.baseline.estimate(passed, output)
        targets = {MAGNET: self._as_the_reference_would(batch)} if self.reference else {}
        advantage = self.less_costs(advantage, lambda it: self._cost_advantage(it, passed, targets))
        if self.settings.normalize_advantages:
            floor = self.settings.advantage_floor * self.settings.reward_scale
            advantage = standardized(advantage, batch.acting[:, :-1] & mask, floor)
        old_log_prob = self.assess(batch, output[:, :-1])[0]
        if LOG_PROB in batch.extras:
            advantage = advantage * importance_weights(old_log_prob, batch.extras[LOG_PROB])
        explained, old_value = explained_variance(values, returns, mask), self.value_scaler(values)
        self.value_scaler.update(returns, mask)
        return batch.with_prepared(
            **targets,
            advantage=advantage,
            old_log_prob=old_log_prob,
            old_value=old_value,
            target=self.value_scaler(returns),
            counted=mask,
            explained_variance=explained.expand(batch.rows, batch.steps, 1),
        )

    def _as_the_reference_would(self, batch: Batch) -> Tensor:
        """Imitating its draws is a pull of KL(reference, policy)."""
        reference: Any = self.reference["policy"]
        output = reference.unroll(batch, frames=slice(-1), dead=False)
        action: Tensor = reference.head.sample(output, batch.legal[:, :-1], self.generator)
        return action

    def _cost_advantage(self, cost: Cost, batch: Batch, targets: dict[str, Tensor]) -> Tensor:
        """It adds the target of the cost's critic to `targets`."""
        values = cost.value_scaler.restore(self.cost_values(cost, batch, slice(None)))
        steps = self.cost_transitions(cost, batch)
        returns = lambda_returns(steps, values[:, 1:], self.settings.td_lambda)
        cost.value_scaler.update(returns, steps.mask)
        targets[cost.target] = cost.value_scaler(returns)
        return returns - values[:, :-1]

    def update_from_data(self, batch: Batch, steps: Steps) -> None:
        """The critic learns what the data's play is worth, and the actor only imitates."""
        steps.step(batch.with_prepared(advantage=torch.zeros_like(batch.prepared["advantage"])))

    def critic_loss(self, batch: Batch) -> Loss:
        fixed, values = batch.prepared, self.baseline.values(batch)
        loss = self.value_loss(values, fixed["target"], fixed["counted"])
        if (limit := self.settings.value_clip) is not None:
            held = values.clamp(fixed["old_value"] - limit, fixed["old_value"] + limit)
            loss.entries = loss.entries.maximum(self.value_error(held, fixed["target"]))
        loss.metrics["explained_variance"] = fixed["explained_variance"]
        return loss

    def actor_loss(self, batch: Batch) -> Loss:
        """The policy gradient, or its clipped surrogate."""
        advantage, clip = batch.prepared["advantage"], self.settings.clip
        output = self.outputs(batch, slice(-1))
        log_prob, entropy = self.assess(batch, output)
        log_ratio = (log_prob - batch.prepared["old_log_prob"]).clamp(-20, 20)
        ratio = log_ratio.exp()
        gain = log_prob * advantage if clip is None else clipped_surrogate(ratio, advantage, clip)
        excess = ratio.detach() - 1
        metrics = {
            "entropy": entropy.detach(),
            "kl": excess - log_ratio.detach(),
            "clip_fraction": (excess.abs() > (clip or torch.inf)).float(),
        }
        entries = -(gain + self.entropy_bonus * entropy)
        if MAGNET in batch.prepared:
            pull = self.policy.head.mismatch(output, batch.legal[:, :-1], batch.prepared[MAGNET])
            entries = entries + self.settings.magnet * pull
        decided = batch.acting[:, :-1] & batch.prepared["counted"]
        return Loss(entries=entries, mask=decided, metrics=metrics)
