"""smax/MAP: jaxmarl's SMAX against its scripted enemy."""

from typing import Any

import torch
from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

from marl_rllib.envs.suites.jax import registry
from marl_rllib.envs.suites.jax.env import JaxEnv
from marl_rllib.errors import InputError

# As JaxMARL's and Mava's baselines have them.
_USUAL = {"see_enemy_actions": True, "walls_cause_death": True, "attack_mode": "closest"}


def names() -> list[str]:
    return list(MAP_NAME_TO_SCENARIO)


def make(name: str, /, copies: int, device: torch.device, **kwargs: Any) -> JaxEnv:
    if "scenario" in kwargs:
        raise InputError(f"env.kwargs.scenario: the id smax/{name} already names the map")
    return registry.make("HeuristicEnemySMAX", copies, device, **_USUAL | kwargs, scenario=name)
