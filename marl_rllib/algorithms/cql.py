"""Conservative Q-learning (Kumar et al., 2020): actions that the data lacks get lower values.

Under a mixer, each agent is penalised for its own other actions while its team-mates keep the
data's, as in CFCQL (Shao et al., 2023). The setting `imitation` is the papers' α.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from marl_rllib.algorithms import defaults
from marl_rllib.algorithms.mixing import MixerSettings, monotonic_mixer
from marl_rllib.algorithms.q_learning import QLearning, QSettings
from marl_rllib.algorithms.settings import Reward
from marl_rllib.algorithms.situation import Choice, Rule, Situation
from marl_rllib.data.batch import Batch
from marl_rllib.data.losses import cross_entropy
from marl_rllib.data.masked import chosen
from marl_rllib.settings import Rate


def _mixer(at: Situation, settings: Any) -> Choice:
    are_few = 1 < at.spec.size <= defaults.SMALL_TEAM
    if at.shared_rewards and are_few and settings.reward.startswith("team"):
        return defaults.mixer(at, settings) or Choice("paper", "a few agents share their reward")
    return Choice("none", "the agents are alone or many, or have rewards of their own")


def _reward(at: Situation, settings: Any) -> Choice | None:
    return Choice("own", "no mixer joins the agents' values") if settings.mixer == "none" else None


class CQLSettings(MixerSettings, QSettings):
    rules: ClassVar[Mapping[str, Rule]] = {"mixer": _mixer, "reward": _reward}

    reward: Reward = "team_mean"  # type: ignore[assignment]
    """What each agent maximises. With a mixer, it is the mean or the sum over its team."""
    mixer: Literal["none", "paper", "damped", "attention"] = "none"
    """With none, each agent learns its own Q. The others are QMIX's."""
    bound_targets: bool = True
    tau: Rate = 0.01  # with no play to correct them, errors grow with each round of bootstrapping

    @model_validator(mode="after")
    def _mixes_a_teams_reward(self) -> Self:
        if self.mixer != "none" and self.reward not in ("team_mean", "team_sum"):
            raise ValueError("a mixer needs the reward team_mean or team_sum")
        return self


class CQL(QLearning[CQLSettings]):
    Settings = CQLSettings
    summary = "Q-learning from a dataset, which distrusts the actions that it lacks"
    branches = False

    @classmethod
    def reads_state(cls, settings: Any) -> bool:
        """While its mixer is still to be chosen, it may."""
        return settings.mixer in ("paper", "damped") or settings.is_open("mixer")

    def make_mixer(self) -> nn.Module | None:
        return None if self.settings.mixer == "none" else monotonic_mixer(self)

    def mismatch(self, batch: Batch, shown: Tensor) -> Tensor:
        if self.mixer is None:
            return super().mismatch(batch, shown)
        acting = batch.acting[:, :-1]
        q = self.policy.unroll(batch, frames=slice(-1), dead=False) * acting.unsqueeze(-1)
        is_varied = torch.eye(self.spec.size, dtype=torch.bool, device=q.device)[
            :, None, None, None
        ]
        # [N, A, B, T, N]: the utilities, if one agent alone took each of its actions.
        varied = torch.where(is_varied, q.permute(2, 3, 0, 1).unsqueeze(-1), chosen(q, shown))
        values = self.mixer(varied, self.mixer_state(batch)[:, :-1].contiguous())[..., 0]
        return cross_entropy(values.permute(2, 3, 0, 1), batch.legal[:, :-1], shown)
