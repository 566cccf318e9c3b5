"""Multi-agent transformer (Wen et al., 2022): an encoder attends over all observations, and a
decoder picks the agents' actions one after another. It learns by PPO, with a ratio for each agent.

Acting is centralised, and the agents' order is fixed. We take fewer epochs than the paper.
"""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from marl_rllib.algorithms.actor_critic import ValueBaseline
from marl_rllib.algorithms.policy_gradient import PolicyGradient, PolicyGradientSettings
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.networks.encoders import Part
from marl_rllib.policy.blueprints import Blueprint, TransformerBlueprint
from marl_rllib.policy.transformer import MOST_BLOCKS, TransformerPolicy
from marl_rllib.settings import Count, LearningRate, Positive, Width, Widths


class MATSettings(PolicyGradientSettings):
    share_trunk: ClassVar[bool] = True

    blocks: Annotated[Count, Field(le=MOST_BLOCKS)] = 1
    """Blocks in the encoder, and in the decoder."""
    hidden: Widths = (64,)
    """Widths of the layers that embed an agent's inputs. The last is the transformer's too."""
    critic: Literal["dense"] = "dense"
    """The critic reads the encoder's features, which already attend to the other agents."""
    attention_heads: Width = 1
    critic_hidden: Widths = (64,)
    lr: LearningRate = 2e-3
    critic_lr: LearningRate = 2e-3
    clip: Positive | None = 0.1  # with 0.2, a policy that has learned can collapse

    def attending_widths(self) -> dict[str, int]:
        return super().attending_widths() | {"the last of hidden": self.hidden[-1]}


class MAT(PolicyGradient[MATSettings]):
    Settings = MATSettings
    Policy = TransformerPolicy
    summary = "A transformer that picks the agents' actions in turn, also when deployed"
    continuous = True
    baseline_class = ValueBaseline

    @classmethod
    def blueprint(cls, settings: Any, spec: EnvSpec) -> Blueprint:
        head = super().blueprint(settings, spec).head
        return TransformerBlueprint(spec, settings, head, blocks=settings.blocks)

    def critic_parts(self) -> list[Part]:
        return [Part(self.settings.hidden[-1] + 1)]
