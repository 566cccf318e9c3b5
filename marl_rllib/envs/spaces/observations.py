"""Observations and states as flat vectors."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marl_rllib.envs.spaces.gymnasium_spaces import Padded, Space, at, keyed_leaves
from marl_rllib.envs.spaces.masks import options_of
from marl_rllib.errors import InputError

MASK_KEY = "action_mask"


class ObservationCodec:
    """Flattens one space's values: discrete ones one-hot, and without any action mask."""

    def __init__(self, space: Space) -> None:
        if isinstance(space, spaces.Dict) and MASK_KEY in space.spaces and len(space.spaces) > 1:
            space = spaces.Dict([(key, part) for key, part in space.items() if key != MASK_KEY])
        self.space, self.size, self._parts = space, 0, []
        for keys, leaf in keyed_leaves(space):
            span = slice(self.size, self.size + spaces.flatdim(leaf))
            self._parts.append((keys, leaf, span))
            self.size = int(span.stop)
        self._items = {
            keys: ObservationCodec(leaf.item)
            for keys, leaf, _ in self._parts
            if isinstance(leaf, Padded)
        }
        self.vector = (
            space.shape if isinstance(space, spaces.Box) and len(space.shape) == 1 else None
        )

    @cached_property
    def layout(self) -> list[Any]:
        """What each entry means. Bounds do not count, bar whether a picture is in bytes."""
        return [(keys, _form(leaf)) for keys, leaf, _ in self._parts]

    def write(self, value: Any, out: NDArray[Any], what: str) -> None:
        """Copies `value` into the start of `out`. `what` names it in an error."""
        if type(value) is np.ndarray and value.shape == self.vector and value.dtype.kind == "f":
            out[: self.size] = value  # the usual case
            return
        for keys, leaf, span in self._parts:
            part = value
            try:
                for key in keys:
                    part = part[key]
            except (LookupError, TypeError):
                raise InputError(f"{what} has nothing{at(keys)}, though its space does") from None
            if keys in self._items:
                self._items[keys].write_items(part, out[span], f"{what}{at(keys)}")
                continue
            if getattr(part, "requires_grad", False):
                part = part.detach()
            try:
                _write(leaf, np.asarray(part), out[span])
            except (ValueError, TypeError) as error:
                raise InputError(f"{what}{at(keys)} does not fit its space: {error}") from None

    def write_items(self, items: Any, out: NDArray[Any], what: str) -> None:
        """A Sequence of this space's values, into a flat table."""
        table = out.reshape(-1, 1 + self.size)
        if not isinstance(items, list | tuple | np.ndarray):
            raise InputError(f"{what} should be a sequence (got {items!r:.60})")
        if len(items) > len(table):
            raise InputError(f"{what} has {len(items)} items, and env.max_entities is {len(table)}")
        table[:], table[: len(items), 0] = 0, 1
        for item, row in zip(items, table, strict=False):
            self.write(item, row[1:], f"an item in {what}")

    def key_of(self, entry: int) -> str:
        """Where an entry of the vector came from, in words."""
        return next((at(keys) for keys, _, span in self._parts if entry < span.stop), "")


def _form(leaf: Any) -> Any:
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        return "one-hot", options_of(leaf), np.ravel(leaf.start).tolist()
    shape = [size for size in leaf.shape if size != 1]
    return shape, len(shape) > 1 and isinstance(leaf, spaces.Box) and np.all(leaf.high == 255)


def _write(leaf: Any, value: NDArray[Any], out: NDArray[Any]) -> None:
    if value.dtype.kind not in "biuf":
        raise ValueError(f"it is {value.tolist()!r:.60}, and the space holds numbers")
    if value.shape != leaf.shape and value.squeeze().shape != tuple(
        n for n in leaf.shape if n != 1
    ):
        raise ValueError(f"it has shape {value.shape}, and the space has {leaf.shape}")
    if not isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        out[:] = value.reshape(-1)
        return
    sizes = np.ravel(leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec).astype(np.int64)
    index = value.reshape(-1) - np.ravel(leaf.start).astype(np.float64)
    if not ((index >= 0) & (index < sizes) & (index % 1 == 0)).all():
        raise ValueError(f"{value.tolist()!r:.60} is not in {leaf}")
    out[:] = 0
    out[sizes.cumsum() - sizes + index.astype(np.int64)] = 1


def find_mask(observation: Any, info: Any) -> Any:
    """The legal-action mask in an agent's observation or info, or None."""
    for holder in (observation, info):
        keyed = type(holder) is dict or (
            type(holder) is not np.ndarray and isinstance(holder, Mapping)
        )
        if keyed and holder.get(MASK_KEY) is not None:
            return holder[MASK_KEY]
    return None


def resized(space: Space, value: Any) -> Space:
    """`space`, with as many entities as `value` has."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, resized(part, value[key])) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(resized(part, each) for part, each in zip(space, value, strict=True))
    if isinstance(space, Padded):
        return Padded(space.item, max(space.shape[0], len(value)))
    free = isinstance(space, spaces.Box) and np.ndim(value) == len(space.shape) <= 2
    return spaces.Box(-np.inf, np.inf, np.shape(value)) if free else space


def space_like(value: Any) -> Space:
    """A space for a value that came with none."""
    if isinstance(value, Mapping):
        return spaces.Dict([(key, space_like(part)) for key, part in value.items()])
    try:
        array = np.asarray(value)
    except ValueError:  # parts of unlike shapes
        array = np.empty(0, object)
    if array.dtype == object and isinstance(value, tuple | list):
        return spaces.Tuple(map(space_like, value))
    if array.dtype == np.uint8:
        return spaces.Box(0, 255, array.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, array.shape)
