"""A user's own jaxmarl class, of which only the common interface is known."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array
from jaxmarl.environments.multi_agent_env import MultiAgentEnv

from marl_rllib.envs.faults import described
from marl_rllib.envs.loading.factory import construct
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.suites.jax.env import JaxEnv
from marl_rllib.envs.suites.jax.families import family_of
from marl_rllib.envs.suites.jax.gpu import JaxEnvOnGpu
from marl_rllib.envs.suites.jax.rules import Rules
from marl_rllib.envs.suites.jax.simulation import Simulation
from marl_rllib.errors import InputError
from marl_rllib.torch_defaults import as_the_user_left_them

_MASKS = ("get_avail_actions", "get_legal_moves")


class Own(Rules):
    """Its state is the environment's own, who is living, and whether time has run out."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        # A step() of the user's own also resets, so it leaves nothing to bootstrap from.
        self._resets = _overrides(env, "step")

    def reset(self, key: Array) -> tuple[Any, Any]:
        obs, state = self.env.reset(key)
        return obs, (state, jnp.ones(len(self.agents), bool), jnp.array(False))

    def step(self, key: Array, state: Any, actions: list[Array]) -> tuple[Any, ...]:
        before, living, _ = state
        step = self.env.step if self._resets else self.env.step_env
        chosen = dict(zip(self.agents, actions, strict=True))
        obs, after, rewards, dones, infos = step(key, before, chosen)
        _require_alike(before, after)
        if not (isinstance(dones, Mapping) and "__all__" in dones):
            raise InputError("its dones must be a dict that has the key '__all__'")
        done = jnp.stack([jnp.all(dones.get(agent, False)) for agent in self.agents])
        living = jnp.where(jnp.all(dones["__all__"]), living, ~done)  # the end flags everyone
        infos = infos or {}
        late = jnp.any(jnp.array(jax.tree.leaves(infos.get("truncated", False))))
        return obs, (after, living, late), rewards, dones, infos

    def masks(self, state: Any) -> list[Array] | None:
        spaces = [self.env.action_space(agent) for agent in self.agents]
        if all(hasattr(space, "low") for space in spaces):
            return None
        given = next((it for name in _MASKS if (it := self._ask(name, state)) is not None), None)
        if given is None:
            return None
        masks = [jnp.ravel(jnp.asarray(mask)) for mask in self.by_agent(given)]
        for agent, space, mask in zip(self.agents, spaces, masks, strict=True):
            if mask.size != getattr(space, "n", None):
                raise InputError(
                    f"the mask of agent {agent!r} has {mask.size} entries, and needs one for each "
                    "action of a Discrete space"
                )
        return masks

    def world_state(self, state: Any, obs: Array) -> Array | None:
        parts = jax.tree.leaves(self._ask("get_world_state", state))
        return jnp.concatenate([jnp.ravel(part) for part in parts]) if parts else None

    def living(self, state: Any) -> Array:
        return jnp.asarray(state[1])

    def terminal(self, before: Any, actions: list[Array], after: Any) -> Array:
        return jnp.logical_or(self._resets, ~after[2])

    def picture(self, state: Any) -> Any:
        return self._ask("render", state)

    def _ask(self, name: str, state: Any) -> Any:
        """What a method gives, or None if the class has left it out."""
        method: Callable[[Any], Any] | None = getattr(self.env, name, None)
        try:
            return method(state[0]) if method else None
        except NotImplementedError:
            return None


def _overrides(env: Any, method: str) -> bool:
    owner = next((kind for kind in type(env).__mro__ if method in vars(kind)), MultiAgentEnv)
    return not owner.__module__.startswith("jaxmarl.")


def _require_alike(before: Any, after: Any) -> None:
    """A state is kept in the shapes and types of a reset, and in 32 bits."""
    pairs = zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True)
    for (path, old), value in pairs:
        new, name = jnp.asarray(value), f"state{jax.tree_util.keystr(path)}"
        if jnp.issubdtype(old.dtype, jax.dtypes.prng_key):
            continue
        if old.dtype.itemsize > 4:
            raise InputError(f"{name} is {old.dtype}, and may have at most 32 bits")
        if old.size != new.size or old.dtype != jnp.promote_types(old.dtype, new.dtype):
            raise InputError(
                f"{name} is {old.dtype}{list(old.shape)} after a reset, and "
                f"{new.dtype}{list(new.shape)} after a step. Make them alike."
            )


def _rules_for(env: Any) -> Rules:
    """A family's rules hold for a class derived from it, unless that changes how it is played."""
    if not isinstance(env, MultiAgentEnv):
        raise InputError(
            f"it is a {type(env).__name__}, which does not derive from jaxmarl's MultiAgentEnv. "
            "If it is a wrapper, give the environment inside it."
        )
    changed = any(_overrides(env, name) for name in ("step", "step_env", *_MASKS))
    family = family_of(env)
    return Own(env) if changed or family is None else family(env)


def make(settings: EnvSettings, copies: int, device: torch.device) -> JaxEnv:
    with as_the_user_left_them():
        env = construct(settings)
    try:
        simulation = Simulation(_rules_for(env))
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else described(error)
        raise InputError(f"env.id: {settings.name} cannot run as jaxmarl's do: {cause}") from error
    return (JaxEnv if device.type == "cpu" else JaxEnvOnGpu)(simulation, copies, device)
