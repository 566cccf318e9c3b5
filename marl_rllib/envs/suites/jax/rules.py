"""How one copy of a jaxmarl environment is read. JAX traces these methods."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class Rules(ABC):
    """For agents that all act at every step."""

    turn_based = False

    def __init__(self, env: Any) -> None:
        self.env, self.agents = env, list(env.agents)

    def by_agent(self, values: Any) -> list[Any]:
        return [values[agent] for agent in self.agents]

    def reset(self, key: Array) -> tuple[Any, Any]:
        obs, state = self.env.reset(key)
        return obs, state

    def step(self, key: Array, state: Any, actions: list[Array]) -> tuple[Any, ...]:
        """Unlike jaxmarl's `step`, it does not reset, so the final observation survives."""
        return tuple(self.env.step_env(key, state, dict(zip(self.agents, actions, strict=True))))

    def masks(self, state: Any) -> list[Array] | None:
        """Each agent's legal actions, if any can be illegal."""
        return None

    def world_state(self, state: Any, obs: Array) -> Array | None:
        """[S], if there is one. `obs` is [N, O]."""
        return None

    def living(self, state: Any) -> Array:
        """[N] who is still in play, whether or not the episode is over."""
        return jnp.ones(len(self.agents), bool)

    def in_turn(self, state: Any) -> Array:
        """[N] whose action counts."""
        return jnp.ones(len(self.agents), bool)

    @abstractmethod
    def terminal(self, before: Any, actions: list[Array], after: Any) -> Array:
        """For a step that ends an episode: whether it would have with no time limit."""

    @abstractmethod
    def picture(self, state: Any) -> Any:
        """An image or an array [H, W, 3], from a state of NumPy's arrays. It is not traced."""

    def numbers(self, state: Any, infos: Any) -> dict[str, Array]:
        """What every run reports."""
        return {}

    def infos(self, infos: Any, prefix: str = "") -> Iterator[tuple[str, Array]]:
        """The numbers that env.metrics may name: [N] each, or [1] for all agents."""
        for key, value in infos.items():
            if isinstance(value, Mapping) and set(value) != set(self.agents):
                yield from self.infos(value, f"{prefix}{key}.")
                continue
            parts = jax.tree.leaves(self.by_agent(value) if isinstance(value, Mapping) else value)
            if parts and all(np.size(part) in (1, len(self.agents)) for part in parts):
                each = jnp.concatenate([jnp.ravel(it).astype(jnp.float32) for it in parts])
                yield f"{prefix}{key}", each if len(each) == len(self.agents) else each.mean()[None]
