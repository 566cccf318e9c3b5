"""The experiment file's `wandb` section."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from marl_rllib.settings import Natural, OneOrMore, Settings

_NOT_IN_A_PROJECT = "/\\#?%:"
Name = Annotated[str, Field(min_length=1, max_length=100, coerce_numbers_to_str=True)]
Tag = Annotated[str, Field(min_length=1, max_length=64, coerce_numbers_to_str=True)]


class WandbSettings(Settings):
    project: Name = "marl-rllib"
    """The project that runs go to."""
    entity: Name | None = None
    """The user or team that owns it. By default, W&B chooses."""
    group: Name | None = None
    """W&B averages a group's runs. By default, it is the experiment's name. A sweep adds the
    setting."""
    tags: Annotated[tuple[Tag, ...], OneOrMore] = ()
    """Labels for every run."""
    mode: Literal["auto", "online", "offline"] = "auto"
    """offline keeps everything for `wandb sync`; auto follows WANDB_MODE and `wandb offline`."""
    videos: Natural = 5
    """The most videos of a trial, spread evenly over its steps; 0 for none."""

    @field_validator("project")
    @classmethod
    def _is_allowed(cls, name: str) -> str:
        if set(name) & set(_NOT_IN_A_PROJECT):
            raise ValueError(
                f"cannot hold any of {' '.join(_NOT_IN_A_PROJECT)}. A team goes in wandb.entity"
            )
        return name
