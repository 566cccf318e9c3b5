"""QMIX (Rashid et al., 2018): the team's value rises with each agent's, as the state dictates.

Our defaults differ from the paper's: Adam, TD(λ), soft and bounded targets, no memory, and a damped
mixer over long horizons.
"""

from typing import Any, ClassVar

from torch import nn

from marl_rllib.algorithms.mixing import MixerSettings, monotonic_mixer
from marl_rllib.algorithms.presets import PYMARL, Preset
from marl_rllib.algorithms.q_learning import QLearning, QSettings
from marl_rllib.algorithms.settings import OwnRewardShare


class QMIXSettings(OwnRewardShare, Preset, MixerSettings, QSettings):
    paper: ClassVar[dict[str, Any]] = PYMARL | {"mixer": "paper", "time_limit": "bootstrap"}

    bound_targets: bool = True


class QMIX(QLearning[QMIXSettings]):
    Settings = QMIXSettings
    summary = "The team's Q is a monotonic, state-dependent mix of the agents' utilities"
    uses_state = True

    def make_mixer(self) -> nn.Module:
        return monotonic_mixer(self)
