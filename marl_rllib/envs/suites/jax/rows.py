"""A tree of JAX arrays as one row of int32, which torch can select, merge and save."""

import math
from typing import Any

import jax
import jax.numpy as jnp


class RowCodec:
    def __init__(self, like: Any) -> None:
        """`like` is a tree with the shapes and types, none of them wider than 32 bits."""
        self._leaves = jax.tree.leaves(like)
        self._tree: Any = jax.tree.structure(like)

    def pack(self, tree: Any) -> jax.Array:
        parts = []
        for leaf, like in zip(self._tree.flatten_up_to(tree), self._leaves, strict=True):
            flat = jnp.asarray(leaf).astype(like.dtype).ravel()
            if jnp.issubdtype(like.dtype, jnp.floating):
                flat = flat.astype(jnp.float32).view(jnp.int32)
            parts.append(flat.astype(jnp.int32))
        return jnp.concatenate(parts)

    def unpack(self, row: jax.Array) -> Any:
        leaves, start = [], 0
        for like in self._leaves:
            flat = row[start : (start := start + math.prod(like.shape))]
            if jnp.issubdtype(like.dtype, jnp.floating):
                flat = flat.view(jnp.float32)
            leaves.append(flat.astype(like.dtype).reshape(like.shape))
        return self._tree.unflatten(leaves)
