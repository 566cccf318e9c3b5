"""Sections of an experiment that hold for all of its teams."""

from typing import Annotated

from pydantic import Field

from marl_rllib.settings import Count, Natural, Settings

Copies = Annotated[Count, Field(le=1_000_000)]


class RolloutSettings(Settings):
    steps: Annotated[Count, Field(le=10_000)] | None = None
    """Steps that each copy takes per collection, and so the longest row; null for the episode's
    length if that is at most 64, else 32."""
    burn_in: Natural = 8
    """Earlier steps that a row cut from mid-episode repeats, to warm up recurrent networks."""


class EvaluationSettings(Settings):
    every: Count | None = None
    """Environment steps between greedy evaluations; null for a twentieth of the run."""
    episodes: Annotated[Natural, Field(le=1_000_000)] | None = None
    """Episodes per evaluation; 0 for none; null for about 5% of the training steps, 8 to 512."""
    max_episode_steps: Count = 10_000
    """Where evaluation cuts an episode that has not ended."""
