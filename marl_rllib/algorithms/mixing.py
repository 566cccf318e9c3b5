"""The monotonic mixer of QMIX, weighted QMIX and FACMAC: its settings, and making it."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from torch import nn

from marl_rllib.algorithms import defaults
from marl_rllib.algorithms.method import Method
from marl_rllib.algorithms.settings import MethodSettings, TeamReward
from marl_rllib.algorithms.situation import Rule
from marl_rllib.networks.encoders import Encoder
from marl_rllib.networks.mixers import AttentionMixer, MonotonicMixer
from marl_rllib.networks.own import OwnMixer
from marl_rllib.settings import Width, choice_or_reference


class MixerSettings(MethodSettings):
    rules: ClassVar[Mapping[str, Rule]] = {
        "mixer": defaults.mixer,
        "time_limit": defaults.time_limit,
    }

    reward: TeamReward = "team_mean"
    """What the team maximises: the mean or the sum of its agents' rewards."""
    mixer: Annotated[str, choice_or_reference("paper", "damped", "attention")] = "paper"
    """damped swaps the mixer's ELU for a leaky ReLU and its sum for a mean. It is steadier, and
    learns more slowly. attention reads the agents' observations in place of the state, and takes
    any number of them. Or your own torch module, as `path/to/file.py:Class`."""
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

    def warnings_for(self, steps: int) -> Iterator[str]:
        yield from super().warnings_for(steps)
        if self.attends_for_state and self.hypernet_layers == 1:
            yield "hypernet_layers has no effect on a mixer with attention."


def monotonic_mixer(method: Method[Any]) -> nn.Module:
    """From utilities [B, T, N] and Method.mixer_state to the team's value [B, T, 1]."""
    settings, agents = method.settings, method.spec.size
    if settings.attends_for_state:
        encoder = Encoder(method.policy.input_parts, settings)
        widths = settings.mixer_width, settings.hypernet_width, settings.attention_heads
        return AttentionMixer(encoder.size, *widths, encoder.if_needed())
    encoder = Encoder([method.state_part], settings)
    if ":" in settings.mixer:
        own = settings.mixer, settings.mixer_kwargs
        return OwnMixer(*own, agents, encoder.size, encoder.if_needed())
    hidden = [settings.hypernet_width] * (settings.hypernet_layers - 1)
    form = settings.mixer_width, hidden, settings.mixer == "damped"
    return MonotonicMixer(agents, encoder.size, *form, encoder.if_needed())
