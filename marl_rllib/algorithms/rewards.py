"""From the rewards that an environment paid to the transitions that returns are made of."""

from dataclasses import dataclass

import torch
from torch import Tensor

from marl_rllib.algorithms.settings import MethodSettings
from marl_rllib.data.batch import Batch
from marl_rllib.data.returns import Transitions, by_turns
from marl_rllib.networks.normalizers import RewardRange, RewardScaler


@dataclass(frozen=True)
class RewardSignal:
    """What a team maximises. Its Method saves `scaler` and `seen` among its weights."""

    settings: MethodSettings
    agents: int
    scaler: RewardScaler
    seen: RewardRange

    def observe(self, batch: Batch) -> None:
        paid = batch.valid[..., None]
        if self.settings.reward == "own":
            paid = paid & batch.in_play[:, :-1]
        self.scaler.update(reward := self._unscaled(batch), paid)
        self.seen.update(reward, paid)

    def observe_turns(self, steps: Transitions) -> None:
        """In turn-based play, a decision earns all that is paid until the next."""
        self.seen.update(steps.reward / self.scaler.factor, steps.mask)

    @property
    def horizon(self) -> float:
        return 1 / max(1 - (self.settings.gamma or 0), 1e-9)

    def possible_values(self) -> tuple[Tensor, Tensor]:
        low, high = self.scaler(self.seen.extremes) * self.horizon
        return low, high

    def bounded(self, values: Tensor, steps: Transitions, low: Tensor, high: Tensor) -> Tensor:
        least, most = (torch.where(steps.mask, steps.reward, 0) * self.horizon).aminmax()
        return values.clamp(low.minimum(least), high.maximum(most))

    def _unscaled(self, batch: Batch) -> Tensor:
        if self.settings.reward == "own":
            return batch.reward
        total = batch.reward.sum(-1) if batch.team_reward is None else batch.team_reward
        total = total.unsqueeze(-1)
        return total if self.settings.reward == "team_sum" else total / self.agents

    def _own(self, batch: Batch) -> Tensor:
        """Each agent's reward, scaled so that their mean is the team's."""
        own: Tensor = self.scaler(batch.reward)
        return own * self.agents if self.settings.reward == "team_sum" else own

    def _steps(self, batch: Batch) -> Transitions:
        assert self.settings.gamma is not None  # by chosen_for()
        over = batch.terminated
        if self.settings.time_limit == "end":
            over = over | batch.truncated
        reward = self.scaler(self._unscaled(batch))
        return Transitions(reward, self.settings.gamma * ~over[..., None], batch.valid[..., None])

    def team_transitions(
        self, batch: Batch, for_each_agent: bool, own_share: Tensor | None = None
    ) -> Transitions:
        steps, waiting = self._steps(batch), batch.waiting
        if for_each_agent:
            shape = batch.reward.shape
            steps = Transitions(*(each.expand(shape) for each in steps[:3]))
        if own_share is not None:
            steps = steps._replace(reward=steps.reward.lerp(self._own(batch), own_share))
        if waiting is None:
            return steps
        if not for_each_agent:
            waiting = (waiting.any(-1) & ~batch.acting.any(-1)).unsqueeze(-1)
        return by_turns(steps, ~waiting[:, :-1], _waits(waiting, batch))

    def agent_transitions(self, batch: Batch, own_reward: bool = False) -> Transitions:
        steps = self._steps(batch)
        if own_reward:
            steps = steps._replace(reward=self._own(batch))
        goes_on = batch.acting if self.settings.time_limit == "end" else batch.alive
        discount = steps.discount * goes_on[:, 1:]
        steps = Transitions(steps.reward.expand_as(discount), discount, steps.mask)
        if batch.waiting is None:
            return steps._replace(mask=batch.acted)
        return by_turns(steps, batch.acting[:, :-1], _waits(batch.waiting, batch))


def _waits(waiting: Tensor, batch: Batch) -> Tensor:
    """[B, T, K] the steps after which a decision is still open. A time limit closes all."""
    return waiting[:, 1:] & (batch.played & ~batch.truncated).unsqueeze(-1)
