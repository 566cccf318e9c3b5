"""smax/MAP: jaxmarl's SMAX against its scripted enemy."""

from typing import Any

import jax.numpy as jnp
import torch
from jax import Array
from jaxmarl.environments.smax.heuristic_enemy_smax_env import HeuristicEnemySMAX
from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO

from marl_rllib.envs.calling import call
from marl_rllib.envs.suites.jax.env import JaxEnv
from marl_rllib.envs.suites.jax.rules import Rules
from marl_rllib.envs.suites.jax.simulation import Simulation

_SIMULATIONS = {}


class SmaxRules(Rules):
    """Allies come first among the units, and the agents are either they or all the units."""

    def units(self, state: Any) -> Any:
        return getattr(state, "state", state)  # a scripted enemy wraps it

    def masks(self, state: Any) -> list[Array] | None:
        discrete = self.env.action_type == "discrete"
        return self.by_agent(self.env.get_avail_actions(state)) if discrete else None

    def world_state(self, state: Any, obs: Array) -> Array:
        return jnp.asarray(self.env.get_world_state(state))

    def living(self, state: Any) -> Array:
        return jnp.asarray(self.units(state).unit_alive[: len(self.agents)])

    def terminal(self, before: Any, actions: list[Array], after: Any) -> Array:
        allies, enemies = self._sides_alive(after)
        return ~(allies & enemies)

    def numbers(self, state: Any, infos: Any) -> dict[str, Array]:
        allies, enemies = self._sides_alive(state)
        return {"won": allies & ~enemies}

    def _sides_alive(self, state: Any) -> tuple[Array, Array]:
        alive, allies = self.units(state).unit_alive, self.env.num_allies
        return alive[:allies].any(), alive[allies:].any()


def names() -> list[str]:
    return list(MAP_NAME_TO_SCENARIO)


def make(name: str, /, copies: int, device: torch.device, **kwargs: Any) -> JaxEnv:
    key = repr((name, kwargs))
    if key not in _SIMULATIONS:
        usual = {"see_enemy_actions": True, "walls_cause_death": True, "attack_mode": "closest"}
        env = call(
            HeuristicEnemySMAX, usual | kwargs, "env.kwargs", scenario=MAP_NAME_TO_SCENARIO[name]
        )
        _SIMULATIONS[key] = Simulation(SmaxRules(env))
    return JaxEnv(_SIMULATIONS[key], copies, device)
