"""A user's own VMAS scenario."""

from typing import Any

import torch

from marl_rllib.envs.loading.factory import construct, own_arguments
from marl_rllib.envs.loading.values import own_copy
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.suites.vmas.env import Vmas, make_vmas
from marl_rllib.torch_defaults import as_the_user_left_them


def make(settings: EnvSettings, copies: int, device: torch.device) -> Vmas:
    """The class or function gets the arguments that it takes, and VMAS the others."""
    taken = own_arguments(settings)
    # A function may return one object each time, and a scenario holds its simulator's world.
    with as_the_user_left_them():
        scenario = own_copy(construct(settings.model_copy(update={"kwargs": taken})))
    others: dict[str, Any] = {
        key: own_copy(value)
        for key, value in settings.kwargs.items()
        if key not in taken or key in ("continuous_actions", "max_steps")
    }
    return make_vmas(scenario, settings.name, copies, device, **others)
