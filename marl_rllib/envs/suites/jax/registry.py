"""jaxmarl/NAME: an environment in jaxmarl's registry."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax.numpy as jnp
import jaxmarl
import torch
from jaxmarl.environments import SimpleMPE, overcooked_layouts, overcooked_v2_layouts
from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

from marl_rllib.envs.batched.base import whole
from marl_rllib.envs.loading.arguments import blaming_kwargs, call, makers_in, parameters
from marl_rllib.envs.suites.jax.env import JaxEnv
from marl_rllib.envs.suites.jax.families import family_of
from marl_rllib.envs.suites.jax.gpu import JaxEnvOnGpu
from marl_rllib.envs.suites.jax.own import Own
from marl_rllib.envs.suites.jax.simulation import Simulation
from marl_rllib.errors import InputError, unknown

_BRAX = ("ant_4x2", "halfcheetah_6x1", "hopper_3x1", "humanoid_9|8", "walker2d_2x3")
# Arguments that jaxmarl takes as objects, and a file gives by name.
_BY_NAME = {
    ("overcooked", "layout"): overcooked_layouts,
    ("overcooked_v2", "layout"): overcooked_v2_layouts,
    ("SMAX", "scenario"): MAP_NAME_TO_SCENARIO,
    ("HeuristicEnemySMAX", "scenario"): MAP_NAME_TO_SCENARIO,
    ("HeuristicEnemySMAX", "attack_mode"): {"closest": "closest", "random": "random"},
}
_SET_BY_A_MAP = (
    *("num_allies", "num_enemies"),
    *("smacv2_position_generation", "smacv2_unit_type_generation"),
)
# What the particle environments read from **kwargs. They drop any other key unread.
_PARTICLE_KEYS = (
    *("rad", "moveable", "silent", "collide", "mass", "accel", "max_speed", "u_noise", "c_noise"),
    *("damping", "contact_force", "contact_margin"),
)
_simulations: dict[str, Simulation] = {}


def names() -> list[str]:
    return list(jaxmarl.registered_envs)


def make(name: str, /, copies: int, device: torch.device, **kwargs: Any) -> JaxEnv:
    if cause := _refusal(name):
        raise InputError(f"env.id: jaxmarl/{name} is not supported: {cause}")
    if (key := repr((name, kwargs))) not in _simulations:
        with blaming_kwargs(name, kwargs), warnings.catch_warnings(action="ignore"):
            env = _build(name, kwargs)
            _simulations[key] = Simulation((family_of(env) or Own)(env))
    kind = JaxEnv if device.type == "cpu" else JaxEnvOnGpu
    return kind(_simulations[key], copies, device)


def _refusal(name: str) -> str:
    if name in _BRAX:
        return "jaxmarl has deprecated its Brax robots. Use mamujoco/, as in mamujoco/Ant-4x2."
    if name.startswith("JaxRobotarium"):
        return "it lives in the package jaxrobotarium, which is not part of jaxmarl's release."
    if name == "LearnedPolicyEnemySMAX":
        return (
            "its enemy is a Flax network. Use jaxmarl/SMAX, with a frozen team for the enemy_ "
            "agents."
        )
    return ""


def _build(name: str, kwargs: Mapping[str, Any]) -> Any:
    if "max_steps" in kwargs:
        whole("max_steps", kwargs["max_steps"], 1, 10**9)
    for key in _SET_BY_A_MAP:
        if key in kwargs and kwargs.get("scenario"):
            raise InputError(f"env.kwargs.{key}: the map {kwargs['scenario']} sets this itself")
    read = {key: _argument(name, key, value) for key, value in kwargs.items()}
    makers = makers_in(jaxmarl.registration)
    env = call(partial(jaxmarl.make, name), read, "env.kwargs", makers=makers)
    if isinstance(env, SimpleMPE):
        taken = (each for kind in type(env).__mro__[:-1] for each in parameters(kind).values())
        valid = [*(each.name for each in taken if each.kind < each.VAR_KEYWORD), *_PARTICLE_KEYS]
        if invalid := kwargs.keys() - valid:
            raise unknown("argument", min(invalid), valid, "env.kwargs")
    return env


def _argument(name: str, key: str, value: Any) -> Any:
    if isinstance(value, str) and (known := _BY_NAME.get((name, key))):
        if value not in known:
            raise unknown(key, value, known, f"env.kwargs.{key}")
        return known[value]
    numbers = isinstance(value, list) and all(isinstance(each, int | float) for each in value)
    if numbers and key.startswith("unit_type_"):
        return jnp.array(value, jnp.float32)
    return jnp.array(value) if numbers and key in _PARTICLE_KEYS else value
