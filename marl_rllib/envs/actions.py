"""Any action space as a number of choices, or as a vector."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marl_rllib.envs.spaces import Space, leaves

MOST_COMBINATIONS = 1_024


class ActionCodec:
    """One agent's actions as `size` choices or, if `continuous`, as `size` dimensions.

    Several discrete parts make one choice among their combinations. Beside a Box, or with too many
    combinations, each option has a dimension instead, and each part takes its highest.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        parts = list(leaves(space))
        self._options = [count for part in parts for count in _options(part)]
        boxes = [part for part in parts if isinstance(part, spaces.Box)]
        too_many = len(self._options) > 1 and math.prod(self._options) > MOST_COMBINATIONS
        self.continuous = bool(boxes) or too_many
        # The vector holds the Boxes' dimensions, and then the discrete parts' options.
        self._free = sum(box.low.size for box in boxes)
        self._groups = self._options if self.continuous else [math.prod(self._options)]
        self.size = self._free + sum(self._groups)
        self.takes_mask = bool(self._options)
        self._boxes = boxes
        self.start = int(space.start) if isinstance(space, spaces.Discrete) else None

    def bounds(self) -> tuple[NDArray[Any], NDArray[Any]]:
        scores = np.ones(self.size - self._free)
        return (
            np.concatenate([*(box.low.ravel() for box in self._boxes), -scores]),
            np.concatenate([*(box.high.ravel() for box in self._boxes), scores]),
        )

    def legal(self, mask: Any) -> NDArray[np.bool_]:
        """[size] from a mask of each part's options, nested or end to end, or of the choices."""
        flat = np.concatenate([np.zeros(0, bool), *_flat(mask)])
        if flat.size == sum(self._options) and not self.continuous and len(self._options) > 1:
            parts = np.split(flat, np.cumsum(self._options)[:-1])
            flat = reduce(np.logical_and.outer, parts).ravel()
        if flat.size != self.size - self._free:
            raise ValueError(f"has {flat.size} entries, and {self.space} has {sum(self._options)}")
        return np.concatenate([np.ones(self._free, bool), flat]) if self._free else flat

    def decode(self, action: Any, legal: Any = True) -> Any:
        """A choice's index, or a padded vector in the environment's units, as a space's value."""
        space = self.space
        if (
            type(space) is spaces.Box
            and space.shape
            and space.low.dtype.kind == "f"
            and np.ndim(action)
        ):
            values = np.asarray(action)[: self.size].reshape(space.shape)  # the usual vector
            if math.isfinite(values.sum()):
                return np.minimum(np.maximum(values, space.low), space.high).astype(space.dtype)
        free, picks = np.zeros(0), [action]
        if np.ndim(action):
            vector = np.nan_to_num(action)
            free, scores = vector[: self._free], np.where(legal, vector, -np.inf)
            ends = self._free + np.cumsum(self._groups, dtype=int)
            picks = [
                scores[end - n : end].argmax() for end, n in zip(ends, self._groups, strict=True)
            ]
        if not self.continuous and len(self._options) != 1:
            picks = list(np.unravel_index(picks[0], self._options))
        return _value(self.space, iter(free), iter(picks))


def _options(part: Space) -> list[int]:
    match part:
        case spaces.Discrete():
            return [int(part.n)]
        case spaces.MultiDiscrete():
            return [int(count) for count in part.nvec.flat]
        case spaces.MultiBinary():
            return [2] * math.prod(part.shape)
    return []


def _flat(mask: Any) -> Iterator[NDArray[np.bool_]]:
    if isinstance(mask, dict):
        mask = [mask[key] for key in sorted(mask, key=str)]
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        for part in mask:
            yield from _flat(part)
    elif mask is not None:
        yield np.asarray(mask, bool).reshape(-1)


def _value(space: Any, free: Iterator[Any], picks: Iterator[Any]) -> Any:
    """Builds a value from the numbers that come next, in the order of leaves()."""
    if isinstance(space, spaces.Discrete):
        return int(space.start) + int(next(picks))
    if isinstance(space, spaces.Dict):
        parts = {key: _value(space[key], free, picks) for key in sorted(space.spaces, key=str)}
        return {key: parts[key] for key in space.spaces}
    if isinstance(space, spaces.Tuple):
        return tuple(_value(part, free, picks) for part in space)
    source = free if isinstance(space, spaces.Box) else picks
    values = np.fromiter(source, np.float64, math.prod(space.shape)).reshape(space.shape)
    if isinstance(space, spaces.Box):
        values = (values if space.low.dtype.kind == "f" else values.round()).clip(
            space.low, space.high
        )
    return np.asarray(values + getattr(space, "start", 0), space.dtype)
