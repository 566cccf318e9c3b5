"""Positions and neighbour lists, from `infos` to dense arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marl_rllib.errors import InputError

MOST_NEIGHBORS = 1_024


class Places:
    """Each agent's latest `position` and `neighbors`. An info without them changes nothing."""

    def __init__(self, copies: int, agents: int, index: Callable[[Any], int]) -> None:
        self._shape, self._index = (copies, agents), index
        self._position: NDArray[np.float32] | None = None  # NaN where none was ever given
        self._neighbors: NDArray[np.int64] | None = None

    def write(self, copy: int, agent: Any, info: Any) -> None:
        if isinstance(info, dict | Mapping):
            if (position := info.get("position")) is not None:
                self.write_position(copy, agent, position)
            if (neighbors := info.get("neighbors", info.get("neighbours"))) is not None:
                self._write_neighbors(copy, agent, neighbors)

    def write_position(self, copy: int, agent: Any, position: Any) -> None:
        index = self._index(agent)
        try:
            values = np.asarray(position, np.float32).reshape(-1)
            if self._position is None:
                self._position = np.full((*self._shape, values.size), np.nan, np.float32)
            self._position[copy, index] = values.reshape(self._position.shape[2])
        except (TypeError, ValueError):
            raise InputError(
                f"infos[{agent!r}]['position'] should be as many numbers for every agent at every "
                f"step (got {position!r:.80})"
            ) from None

    def _write_neighbors(self, copy: int, agent: Any, neighbors: Any) -> None:
        where = f"infos[{agent!r}]['neighbors']"
        try:
            indices = sorted(set(map(self._index, neighbors)))
        except (InputError, TypeError) as error:
            raise InputError(f"{where} should list agents' ids: {error}") from None
        if len(indices) > MOST_NEIGHBORS:
            raise InputError(f"{where} lists more than {MOST_NEIGHBORS:,} agents")
        if self._neighbors is None:
            self._neighbors = np.full((*self._shape, 1), -1)
        if (extra := len(indices) - self._neighbors.shape[2]) > 0:
            self._neighbors = np.dstack([self._neighbors, np.full((*self._shape, extra), -1)])
        row = self._neighbors[copy, self._index(agent)]
        row[:] = -1
        row[: len(indices)] = indices

    def forget(self, copies: NDArray[np.bool_]) -> None:
        if copies.all():
            self._position = self._neighbors = None
        for array, blank in ((self._position, np.nan), (self._neighbors, -1)):
            if array is not None:
                array[copies] = blank

    def read(self) -> dict[str, NDArray[Any]]:
        arrays = {"position": self._position, "neighbors": self._neighbors}
        return {name: each.copy() for name, each in arrays.items() if each is not None}
