"""The Q-learning family: the loss that independent and mixed Q-learners share."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from marl_rllib.algorithms.method import Loss, Method, Phase
from marl_rllib.algorithms.settings import ReplaySettings, Reward, TeamReward
from marl_rllib.data.batch import Batch
from marl_rllib.data.losses import double_q
from marl_rllib.data.masked import chosen
from marl_rllib.data.returns import lambda_returns
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.policy.heads import EpsilonGreedy
from marl_rllib.policy.team import Blueprint
from marl_rllib.settings import Fraction, Probability


class QSettings(ReplaySettings):
    epsilon: Probability = Probability()
    """Chance that an agent takes a random legal action."""
    double_q: bool = True
    """Choose the next action with the online network, and value it with the target."""
    td_lambda: Fraction = 0.6
    """λ of the TD(λ) targets; 0 for one-step targets."""

    @property
    def needs_sequences(self) -> bool:
        return super().needs_sequences or self.td_lambda > 0


class IndependentQSettings(QSettings):
    reward: Reward = "own"
    td_lambda: Fraction = 0  # as in IQL


class MixedQSettings(QSettings):
    reward: TeamReward = "team_mean"
    """What the team maximises: the mean or the sum of its agents' rewards."""


Q = TypeVar("Q", bound=QSettings)


class QLearning(Method[Q]):
    """Each agent fits its own Q, unless a mixer joins their utilities into the team's."""

    def __init__(self, settings: Q, spec: EnvSpec, others: Sequence[EnvSpec] = ()) -> None:
        super().__init__(settings, spec, others)
        self.add_target("agents", self.policy.network)
        self.mixer = self.make_mixer()
        if self.mixer is not None:
            self.add_target("mixer", self.mixer)

    def make_mixer(self) -> nn.Module | None:
        """A module from utilities [B, T, N] and state [B, T, S] to the team's value [B, T, 1]."""
        return None

    def mixer_state(self, batch: Batch) -> Tensor:
        if self.settings.attends_for_state:
            present = batch.alive.unsqueeze(-1)
            return torch.cat([self.policy.inputs(batch) * present, present], -1)
        state: Tensor = self.state_normalizer(batch.state)
        return state

    @classmethod
    def blueprint(cls, settings: Any, spec: EnvSpec) -> Blueprint:
        return Blueprint(spec, settings, EpsilonGreedy.name)

    def phases(self) -> Sequence[Phase]:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [Phase("q", self.loss, trained, self.settings.lr)]

    def exploration(self, env_steps: int, run_steps: int) -> float:
        return self.settings.epsilon.at(env_steps, run_steps)

    def utilities(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """[B, T, N] each: Q of the actions taken, and the target's value of what follows."""
        unroll = partial(self.policy.unroll, batch, self.policy.inputs(batch), dead=False)
        # With single steps, half the frames need no gradient, which is worth a pass of their own.
        apart = batch.steps == 1
        q = unroll(frames=slice(1 if apart else None))  # [B, T or T+1, N, A]
        with torch.no_grad():
            ranking = target_q = unroll(self.target["agents"], slice(1, None))
            if self.settings.double_q:
                ranking = unroll(frames=slice(1, None)) if apart else q[:, 1:]
            next_q = self.next_value(target_q, ranking, batch.legal[:, 1:])
        return chosen(q[:, : batch.steps], batch.action), next_q

    def next_value(self, target_q: Tensor, ranking: Tensor, legal: Tensor) -> Tensor:
        return double_q(target_q, ranking, legal)

    def loss(self, batch: Batch) -> Loss:
        """TD(λ) error of each agent's value, or of the team's (Rashid et al., 2018, eq. 6)."""
        values, next_values = q, next_q = self.utilities(batch)
        if self.mixer is None:
            steps = self.agent_transitions(batch)
        else:
            steps, state = self.team_transitions(batch), self.mixer_state(batch)
            values = self.mixer(q * batch.acting[:, :-1], state[:, :-1].contiguous())
            next_q = next_q * batch.choosing(jointly=True)[:, 1:]
            next_values = self.target["mixer"](next_q, state[:, 1:].contiguous())
        targets = lambda_returns(steps, next_values, self.settings.td_lambda)
        return self.value_loss(values, targets, steps.mask, agent_values=q)
