"""QMIX (Rashid et al., 2018): the team's value rises with each agent's, as the state dictates.

Our defaults differ from the paper's: Adam, TD(λ), soft targets, and no memory.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from torch import nn

from marl_rllib.algorithms.q_learning import QLearning, QSettings
from marl_rllib.algorithms.settings import TeamReward
from marl_rllib.networks.encoders import Encoder
from marl_rllib.networks.mixers import AttentionMixer, MonotonicMixer
from marl_rllib.networks.own import OwnMixer
from marl_rllib.settings import Width, choice_or_reference


class QMIXSettings(QSettings):
    reward: TeamReward = "team_mean"
    """What the team maximises: the mean or the sum of its agents' rewards."""
    mixer: Annotated[str, choice_or_reference("paper", "damped", "attention")] = "paper"
    """damped swaps the mixer's ELU for a leaky ReLU and its sum for a mean. It learns more slowly,
    and holds up where large negative returns make the paper's diverge. attention reads the agents'
    observations in place of the state, and takes any number of them. Or your own torch module, as
    `path/to/file.py:Class`."""
    mixer_kwargs: dict[str, Any] = {}
    """Keyword arguments for your own mixer."""
    mixer_width: Width = 32
    """Width of the mixer's hidden layer."""
    hypernet_layers: Literal[1, 2] = 2
    """Layers in the hypernetworks that make the mixer's weights."""
    hypernet_width: Width = 64
    """Width of a two-layer hypernetwork's hidden layer."""

    @property
    def attends_for_state(self) -> bool:
        return self.mixer == "attention"

    def attending_widths(self) -> dict[str, int]:
        own = {"hypernet_width": self.hypernet_width} if self.attends_for_state else {}
        return super().attending_widths() | own

    def doubts(self, steps: int) -> Iterator[str]:
        yield from super().doubts(steps)
        if self.attends_for_state and self.hypernet_layers == 1:
            yield "hypernet_layers has no effect on a mixer with attention."


class QMIX(QLearning[QMIXSettings]):
    Settings = QMIXSettings
    summary = "The team's Q is a monotonic, state-dependent mix of the agents' utilities"
    uses_state = True

    def make_mixer(self) -> nn.Module:
        settings = self.settings
        if settings.attends_for_state:
            encoder = Encoder(self.policy.input_parts, settings)
            widths = settings.mixer_width, settings.hypernet_width, settings.attention_heads
            return AttentionMixer(encoder.size, *widths, encoder.if_needed())
        hidden = [settings.hypernet_width] * (settings.hypernet_layers - 1)
        encoder = Encoder([self.state_part], settings)
        if ":" in settings.mixer:
            sizes = (self.spec.size, encoder.size)
            return OwnMixer(settings.mixer, settings.mixer_kwargs, *sizes, encoder.if_needed())
        return MonotonicMixer(
            self.spec.size,
            encoder.size,
            settings.mixer_width,
            hidden,
            settings.mixer == "damped",
            encoder.if_needed(),
        )
