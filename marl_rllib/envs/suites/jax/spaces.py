"""jaxmarl's spaces as Gymnasium's, and their values as vectors."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from marl_rllib.envs.spaces.gymnasium_spaces import Space, keyed_leaves
from marl_rllib.envs.spaces.masks import options_of
from marl_rllib.errors import InputError


def action_space(declared: Any) -> Space:
    if isinstance(declared, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        return declared
    if hasattr(declared, "num_categories"):
        return spaces.MultiDiscrete(np.asarray(declared.num_categories))
    if hasattr(declared, "n"):
        return spaces.Discrete(int(declared.n))
    if hasattr(declared, "low"):
        return _box(declared.low, declared.high, tuple(declared.shape))
    kind = type(declared).__name__
    raise InputError(f"its actions are a {kind}, and not Discrete, MultiDiscrete or Box")


def action_value(space: Any, action: Array) -> Array:
    """As an ActionCodec decodes a choice's index, or a padded vector."""
    if isinstance(space, spaces.Box):
        return action[: space.low.size].reshape(space.shape)
    picks = action
    if space.shape:
        picks = jnp.stack(jnp.unravel_index(action, options_of(space))).reshape(space.shape)
    return picks + np.int32(getattr(space, "start", 0))


def observation_space(declared: Any, example: Any) -> Space:
    """The shapes are the example's, since several environments declare wrong ones."""
    if isinstance(example, Mapping):
        parts = getattr(declared, "spaces", declared)
        return spaces.Dict({key: observation_space(parts[key], example[key]) for key in example})
    if isinstance(example, tuple):
        pairs = zip(getattr(declared, "spaces", declared), example, strict=True)
        return spaces.Tuple([observation_space(*pair) for pair in pairs])
    if np.size(counts := getattr(declared, "num_categories", ())) == example.size:
        return spaces.MultiDiscrete(np.asarray(counts))
    if hasattr(declared, "n") and example.size == 1:
        return spaces.Discrete(int(declared.n))
    # Overcooked declares 0 to 255 for its flags, which would be scaled as if they were pixels.
    if example.ndim > 1 or not hasattr(declared, "low"):
        return _box(-np.inf, np.inf, example.shape)
    return _box(np.min(declared.low), np.max(declared.high), example.shape)


def _box(low: Any, high: Any, shape: tuple[int, ...]) -> Space:
    low, high = (np.broadcast_to(np.asarray(end, np.float32), shape) for end in (low, high))
    return spaces.Box(low, high, shape)


def flattened(space: Space, value: Any) -> Array:
    """As an ObservationCodec writes it."""
    parts = []
    for keys, leaf in keyed_leaves(space):
        part = value
        for key in keys:
            part = part[key]
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            counts = options_of(leaf)
            parts += [jax.nn.one_hot(jnp.ravel(part)[i], n) for i, n in enumerate(counts)]
        else:
            parts.append(jnp.ravel(part).astype(jnp.float32))
    return jnp.concatenate(parts)


def padded(vectors: list[Array], size: int) -> Array:
    """[N, size]"""
    return jnp.stack([jnp.pad(vector, (0, size - len(vector))) for vector in vectors])
