"""Any action space as a number of choices, or as a vector."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from marl_rllib.envs.spaces.gymnasium_spaces import Space, leaves
from marl_rllib.envs.spaces.masks import MaskReader, options_of

MOST_COMBINATIONS = 1_024
NO_BOUND = 1e18  # one this large stands for no limit, as does the largest number of a wide type
WIDE_BOUND = 1e9  # and one this large may


class ActionCodec:
    """One agent's actions as `size` choices or, if `continuous`, as `size` dimensions.

    Several discrete parts make one choice among their combinations. Beside a Box, or with too many
    combinations, each option has a dimension instead, and each part takes its highest.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        parts = list(leaves(space))
        self.options = [count for part in parts for count in options_of(part)]  # of each part
        boxes = [part for part in parts if isinstance(part, spaces.Box)]
        too_many = len(self.options) > 1 and math.prod(self.options) > MOST_COMBINATIONS
        self.continuous = bool(boxes) or too_many
        # The vector holds the Boxes' dimensions, and then the discrete parts' options.
        self.dimensions = sum(box.low.size for box in boxes)
        self.choices = self.options if self.continuous else [math.prod(self.options)]
        self.size = self.dimensions + sum(self.choices)
        self.takes_mask = bool(self.options)
        self._boxes = boxes
        self.start = int(space.start) if isinstance(space, spaces.Discrete) else None

    def bounds(self) -> tuple[NDArray[Any], NDArray[Any]]:
        scores = np.ones(self.size - self.dimensions)
        return (
            np.concatenate([*(_limit(box.low) for box in self._boxes), -scores]),
            np.concatenate([*(_limit(box.high) for box in self._boxes), scores]),
        )

    def mask_reader(self, how: tuple[str, ...] = ()) -> MaskReader:
        """It fills the last of the `size` entries. `how` is `env.masks`."""
        return MaskReader(self.space, not self.continuous, how)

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
            free, scores = vector[: self.dimensions], np.where(legal, vector, -np.inf)
            ends = self.dimensions + np.cumsum(self.choices, dtype=int)
            picks = [
                scores[end - n : end].argmax() for end, n in zip(ends, self.choices, strict=True)
            ]
        if not self.continuous and len(self.options) != 1:
            picks = list(np.unravel_index(picks[0], self.options))
        return _value(self.space, iter(free), iter(picks))


def has_stand_in_bound(space: Space) -> bool:
    """Whether a finite bound of it counts as infinite."""
    boxes = (part for part in leaves(space) if isinstance(part, spaces.Box))
    return any((_limit(it) != it.ravel()).any() for box in boxes for it in (box.low, box.high))


def _limit(bound: NDArray[Any]) -> NDArray[np.float64]:
    kind, values = bound.dtype, bound.ravel().astype(np.float64)
    largest = NO_BOUND
    if kind.kind == "f" or kind.itemsize >= 4:
        largest = min(float((np.finfo(kind) if kind.kind == "f" else np.iinfo(kind)).max), largest)
    return np.where(abs(values) >= largest, np.copysign(np.inf, values), values)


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
