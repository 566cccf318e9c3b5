"""TD3+BC (Fujimoto and Gu, 2021), with MATD3's central critics.

The actors climb Q over its mean size, and keep close to the data's actions. The setting
`imitation` is 1/α in the paper's terms.
"""

from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor

from marl_rllib.algorithms import guided_defaults
from marl_rllib.algorithms.matd3 import MATD3, MATD3Settings
from marl_rllib.algorithms.situation import Rule
from marl_rllib.data.batch import Batch
from marl_rllib.data.masked import masked_mean
from marl_rllib.settings import Count, LearningRate, NonNegative


class TD3BCSettings(MATD3Settings):
    rules: ClassVar[Mapping[str, Rule]] = {"imitation": guided_defaults.imitation(8.0)}

    lr: LearningRate = 2e-3
    actor_period: Count = 1
    logit_penalty: NonNegative = 0


class TD3BC(MATD3):
    Settings = TD3BCSettings
    summary = "MATD3 from a dataset, whose actors keep close to its actions"
    discrete = False

    def redrawn(self, batch: Batch) -> tuple[Tensor, Tensor]:
        q, penalty = super().redrawn(batch)
        size = masked_mean(q.detach().abs(), batch.acted)
        return q / size.clamp(min=1), penalty
