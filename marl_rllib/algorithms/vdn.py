"""Value-decomposition networks (Sunehag et al., 2018): the team's value is the sum of its agents'.

We use double Q and TD(λ) targets, and no duelling layer.
"""

from typing import Any, ClassVar

from torch import nn

from marl_rllib.algorithms.presets import PYMARL, Preset
from marl_rllib.algorithms.q_learning import MixedQSettings, QLearning
from marl_rllib.algorithms.settings import OwnRewardShare
from marl_rllib.networks.mixers import SumMixer


class VDNSettings(OwnRewardShare, Preset, MixedQSettings):
    paper: ClassVar[dict[str, Any]] = PYMARL


class VDN(QLearning[VDNSettings]):
    Settings = VDNSettings
    summary = "The team's Q is the sum of the agents' utilities"

    def make_mixer(self) -> nn.Module:
        return SumMixer()
