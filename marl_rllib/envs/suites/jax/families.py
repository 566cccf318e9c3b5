"""The rules of each family of jaxmarl's environments, which share little beyond their methods."""

from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxmarl import environments
from jaxmarl.environments.smax.heuristic_enemy_smax_env import EnemySMAX
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from marl_rllib.envs.pictures.jaxmarl import (
    draw_battle,
    draw_coins,
    draw_hanabi,
    draw_particles,
    draw_prison,
)
from marl_rllib.envs.suites.jax.rules import Rules


class Battle(Rules):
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

    def picture(self, state: Any) -> Any:
        return draw_battle(self.env, self.units(state))

    def _sides_alive(self, state: Any) -> tuple[Array, Array]:
        alive, allies = self.units(state).unit_alive, self.env.num_allies
        return alive[:allies].any(), alive[allies:].any()


class Timed(Rules):
    """Only the time limit ends an episode."""

    def terminal(self, before: Any, actions: list[Array], after: Any) -> Array:
        return jnp.array(False)


class Particles(Timed):
    def picture(self, state: Any) -> Any:
        return draw_particles(self.env, state)


class ScriptedPrey(Particles):
    """FACMAC's predators. jaxmarl lists the prey as agents too, and ignores their actions."""

    def __init__(self, env: Any) -> None:
        self.env, self.agents = env, list(env.adversaries)

    def step(self, key: Array, state: Any, actions: list[Array]) -> tuple[Any, ...]:
        idle = dict.fromkeys(self.env.good_agents, jnp.zeros_like(actions[0]))
        chosen = dict(zip(self.agents, actions, strict=True))
        return tuple(self.env.step_env(key, state, idle | chosen))

    def world_state(self, state: Any, obs: Array) -> Array:
        views = jax.tree.leaves(self.env.get_world_state(state))
        return jnp.concatenate([view.ravel() for view in views])


class Kitchen(Timed):
    def picture(self, state: Any) -> Any:
        drawing = import_module("jaxmarl.viz.overcooked_visualizer").OvercookedVisualizer
        wall = self.env.agent_view_size - 2
        grid = state.maze_map[wall:-wall, wall:-wall]
        return drawing._render_grid(
            grid, 64, agent_dir_idx=state.agent_dir_idx, agent_inv=state.agent_inv
        )


class KitchenV2(Timed):
    _drawing: Any = None  # kept, with what it has compiled

    def picture(self, state: Any) -> Any:
        module = import_module("jaxmarl.viz.overcooked_v2_visualizer")
        self._drawing = self._drawing or module.OvercookedV2Visualizer(64)
        return np.asarray(self._drawing._render_state(state, self.env.agent_view_size))


class Coins(Timed):
    def picture(self, state: Any) -> Any:
        coins = [[state.red_coin_pos], [state.blue_coin_pos]]
        return draw_coins(state, 3, [state.red_pos, state.blue_pos], coins)


class Storm(Timed):
    """Its agents are numbers, and its values come as sequences."""

    def step(self, key: Array, state: Any, actions: list[Array]) -> tuple[Any, ...]:
        return tuple(self.env.step_env(key, state, jnp.stack(actions)))

    def players(self, state: Any) -> list[Any]:
        return list(state.agent_locs)

    def picture(self, state: Any) -> Any:
        items = import_module(type(self.env).__module__).Items
        coins = [np.argwhere(state.grid == item) for item in items if "coin" in item.name]
        return draw_coins(state, len(state.grid), self.players(state), coins)


class StormOfTwo(Storm):
    def players(self, state: Any) -> list[Any]:
        return [state.red_pos, state.blue_pos]


class StormOfMany(Storm):
    """Its observations come by part, with the agents along another axis in each."""

    def by_agent(self, values: Any) -> list[Any]:
        if not isinstance(values, dict):
            return super().by_agent(values)
        views, inventories = values["observations"], values["inventory"]
        return [{"observation": views[it], "inventory": inventories[:, it]} for it in self.agents]

    def players(self, state: Any) -> list[Any]:
        return list(state.agent_positions)


class Hanabi(Rules):
    turn_based = True

    def masks(self, state: Any) -> list[Array]:
        return self.by_agent(self.env.get_legal_moves(state))

    def world_state(self, state: Any, obs: Array) -> Array:
        """What all players see, those who wait included, which shows every hand."""
        return obs.ravel()

    def in_turn(self, state: Any) -> Array:
        agent = state.seat_order[state.cur_player_idx.argmax()]
        return jnp.asarray(jnp.arange(len(self.agents)) == agent)

    def terminal(self, before: Any, actions: list[Array], after: Any) -> Array:
        return jnp.array(True)

    def picture(self, state: Any) -> Any:
        return draw_hanabi(self.env, state)


class Riddle(Rules):
    def terminal(self, before: Any, actions: list[Array], after: Any) -> Array:
        told = jnp.stack(actions)[before.agent_in_room] == self.env.game_actions["TELL"]
        return jnp.asarray(told)

    def picture(self, state: Any) -> Any:
        return draw_prison(self.env, state)


class Navigation(Rules):
    """JaxNav's robots stop at their goals or in a crash. They then leave, if `evaporating`."""

    def world_state(self, state: Any, obs: Array) -> Array:
        """jaxmarl gives each robot a row: its id, what all share, and its observation."""
        rows = self.env.get_world_state(state)
        return jnp.concatenate([rows[0, len(self.agents) : -obs.shape[1]], obs.ravel()])

    def living(self, state: Any) -> Array:
        return ~self._stopped(state) if self.env.evaporating else super().living(state)

    def terminal(self, before: Any, actions: list[Array], after: Any) -> Array:
        return self._stopped(after).all()

    def picture(self, state: Any) -> Any:
        canvas = FigureCanvasAgg(figure := Figure((4, 4), layout="tight"))
        self.env.init_render(figure.add_subplot(), state, lidar=False, ticks_off=True)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())

    def _stopped(self, state: Any) -> Array:
        stopped = state.move_term | state.goal_reached
        return jnp.asarray(stopped | state.term if self.env.evaporating else stopped, bool)


_FAMILIES: dict[type, type[Rules]] = {
    environments.SMAX: Battle,
    EnemySMAX: Battle,
    environments.SimpleMPE: Particles,
    environments.SimpleFacmacMPE: ScriptedPrey,
    environments.Overcooked: Kitchen,
    environments.OvercookedV2: KitchenV2,
    environments.CoinGame: Coins,
    environments.InTheGrid: StormOfMany,
    environments.InTheGrid_2p: StormOfTwo,
    environments.InTheMatrix: Storm,
    environments.Hanabi: Hanabi,
    environments.SwitchRiddle: Riddle,
    environments.JaxNav: Navigation,
}


def family_of(env: Any) -> type[Rules] | None:
    return next((_FAMILIES[kind] for kind in type(env).__mro__ if kind in _FAMILIES), None)
