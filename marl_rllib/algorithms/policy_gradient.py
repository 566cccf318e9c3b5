"""The on-policy family: the actor's loss, plain or clipped, and the critic's."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from marl_rllib.algorithms.critics import CriticSettings, WithCritic
from marl_rllib.algorithms.method import Loss, Phase
from marl_rllib.algorithms.settings import FreshSettings
from marl_rllib.data.batch import Batch
from marl_rllib.data.masked import masked_moments
from marl_rllib.data.returns import Transitions, lambda_returns, n_step_returns
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.networks.normalizers import ValueScaler
from marl_rllib.policy.heads import StochasticHead
from marl_rllib.settings import Count, Fraction, NonNegative, Positive, Probability


class PolicyGradientSettings(CriticSettings, FreshSettings):
    lr: Positive = 3e-3
    td_lambda: Fraction = 0.5
    """λ of the critic's TD(λ) targets, and so of generalised advantage estimation."""
    n_step: Count | None = None
    """Use n-step returns, with this n, instead of λ-returns."""
    clip: Positive | None = 0.2
    """PPO's limit on the probability ratio; null for the plain policy gradient."""
    entropy_bonus: NonNegative | None = None
    """Weight of the policy's entropy; null for 0.05, or 0.005 with continuous actions."""
    normalize_advantages: bool = True
    """Standardise the advantages of each fresh batch."""
    normalize_values: bool = True
    """The critic learns standardised returns."""
    value_clip: Positive | None = None
    """Limit on how far a value gains from moving within one batch; null for none."""
    epsilon: Probability = Probability(start=0, end=0)
    """Chance of a uniform legal action, mixed into the softmax. For discrete actions."""


P = TypeVar("P", bound=PolicyGradientSettings)


class PolicyGradient(WithCritic[P]):
    critic: nn.Module

    def __init__(self, settings: P, spec: EnvSpec, others: Sequence[EnvSpec] = ()) -> None:
        super().__init__(settings, spec, others)
        self.value_scaler = ValueScaler(settings.normalize_values)
        # Unlike a softmax's, a Gaussian's entropy has no ceiling, so it takes a lighter push.
        usual = 0.005 if spec.continuous else 0.05
        self.entropy_bonus = usual if settings.entropy_bonus is None else settings.entropy_bonus

    def exploration(self, env_steps: int, run_steps: int) -> float:
        return self.settings.epsilon.at(env_steps, run_steps)

    def phases(self) -> Sequence[Phase]:
        settings = self.settings
        return [
            Phase("critic", self.critic_loss, self.critic_parameters(), settings.critic_lr),
            Phase("actor", self.actor_loss, list(self.policy.parameters()), settings.lr),
        ]

    def critic_parameters(self) -> list[nn.Parameter]:
        return list(self.critic.parameters())

    def outputs(self, batch: Batch, frames: slice = slice(None)) -> Tensor:
        """The actor's, at `frames` of the rows."""
        return self.policy.unroll(batch, frames=frames, dead=False)

    @abstractmethod
    def values(self, batch: Batch) -> Tensor:
        """[B, T, K] what the critic's loss fits, in the critic's own units."""

    @abstractmethod
    def estimate(self, batch: Batch, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, T, K] values, returns and advantages, given the actor's `output` [B, T+1, N, A]."""

    def returns(self, steps: Transitions, next_value: Tensor) -> Tensor:
        if self.settings.n_step:
            return n_step_returns(steps, next_value, self.settings.n_step)
        return lambda_returns(steps, next_value, self.settings.td_lambda)

    def joint_actions(self, batch: Batch, output: Tensor) -> Tensor:
        """[B, T+1, N, A] the actions taken and, in frames where none was, ones the policy draws."""
        drawn = self.policy.head.sample(output, batch.legal, self.generator)
        taken = torch.cat([batch.action, drawn[:, -1:]], 1)
        known = torch.nn.functional.pad(batch.played, (0, 1))[..., None, None]
        choosing = batch.choosing(self.central).unsqueeze(-1)
        encode = self.policy.encode
        return torch.where(known, encode(taken), encode(drawn)) * choosing

    def _assess(self, batch: Batch, output: Tensor) -> tuple[Tensor, Tensor]:
        assert isinstance(self.policy.head, StochasticHead)
        return self.policy.head.assess(output, batch.legal[:, :-1], batch.action)

    def prepare(self, batch: Batch) -> Batch:
        """Fixes targets, advantages and the old policy for all the epochs on this batch."""
        output, mask = self.outputs(batch), self.transitions(batch).mask
        values, returns, advantage = self.estimate(batch, output)
        if self.settings.normalize_advantages:
            mean, variance = masked_moments(advantage, batch.acting[:, :-1] & mask)
            advantage = (advantage - mean) / (variance.sqrt() + 1e-8)
        unexplained = masked_moments(returns - values, mask)[1] / (
            masked_moments(returns, mask)[1] + 1e-8
        )
        old_value = self.value_scaler(values)
        self.value_scaler.update(returns, mask)
        return batch.with_prepared(
            advantage=advantage,
            old_log_prob=self._assess(batch, output[:, :-1])[0],
            old_value=old_value,
            target=self.value_scaler(returns),
            counted=mask,
            explained_variance=(1 - unexplained).expand(batch.rows, batch.steps, 1),
        )

    def critic_loss(self, batch: Batch) -> Loss:
        fixed, values = batch.prepared, self.values(batch)
        loss = self.value_loss(values, fixed["target"], fixed["counted"])
        if (limit := self.settings.value_clip) is not None:
            held = values.clamp(fixed["old_value"] - limit, fixed["old_value"] + limit)
            loss.entries = loss.entries.maximum(self.value_error(held, fixed["target"]))
        loss.metrics["explained_variance"] = fixed["explained_variance"]
        return loss

    def actor_loss(self, batch: Batch) -> Loss:
        """The policy gradient, or its clipped surrogate (Schulman et al., 2017, eq. 7)."""
        advantage, clip = batch.prepared["advantage"], self.settings.clip
        log_prob, entropy = self._assess(batch, self.outputs(batch, slice(-1)))
        log_ratio = (log_prob - batch.prepared["old_log_prob"]).clamp(-20, 20)
        ratio = log_ratio.exp()
        if clip is None:
            gain = log_prob * advantage
        else:
            gain = torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
        excess = ratio.detach() - 1
        metrics = {
            "entropy": entropy.detach(),
            "kl": excess - log_ratio.detach(),
            "clip_fraction": (excess.abs() > (clip or torch.inf)).float(),
        }
        entries = -(gain + self.entropy_bonus * entropy)
        decided = batch.acting[:, :-1] & batch.prepared["counted"]
        return Loss(entries=entries, mask=decided, metrics=metrics)
